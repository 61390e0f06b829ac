//! A run fails, becomes a dead letter, and is redriven later; it still computes its scheduled hour.

use serde_json::json;
use testkit::Database;

use crate::support::{create_project, list_dead_letters, show_run};

const SQL_WITH_MACROS: &str =
    "select count(*) from tb_cinfo where create_time>={@date_hour_timestamp-1} and create_time<{@date_hour_timestamp}";
const SQL_WITH_NOW: &str = "select count(*) from tb_cinfo \
    where create_time>=UNIX_TIMESTAMP(DATE_FORMAT(date_sub(now(), interval 1 HOUR), '%Y-%m-%d %H')) \
    and create_time<UNIX_TIMESTAMP(DATE_FORMAT(now(), '%Y-%m-%d %H'))";

#[test]
#[ignore = "needs RabbitMQ and MariaDB"]
fn a_redrive_counts_the_hour_that_the_run_was_scheduled_for() {
    for (broker, sql) in [("rabbitmq3", SQL_WITH_MACROS), ("rabbitmq3", SQL_WITH_NOW), ("rabbitmq4", SQL_WITH_MACROS)] {
        let database = Database::mariadb();
        let project = create_project(&format!(
            "name = '{}'\ntimezone = 'Asia/Shanghai'\nbroker = '{}'\n[datasources.shop]\nurl = '{}'\n\
             [tasks.hourly]\ncron = '5 * * * *'\ndatasource = 'shop'\nsql = {sql:?}",
            testkit::unique_name("job"),
            testkit::get_server_url(broker),
            database.url(),
        ));
        let id = "hourly@2020-08-31T09:05:00Z";
        let drain_and_get_dead_letter = || {
            project.run(&["up", "--until-idle"]).assert_success();
            list_dead_letters(&project).pop()
        };
        project.run(&["trigger", "hourly", "--at", "2020-08-31 17:05"]).assert_success();
        let first_dead_letter = drain_and_get_dead_letter().unwrap();
        assert!(
            first_dead_letter["id"] == id && first_dead_letter["error"].as_str().unwrap().contains("tb_cinfo"),
            "{first_dead_letter}"
        );
        project.run(&["dlq", "redrive", id]).assert_success();
        assert_eq!(drain_and_get_dead_letter().unwrap()["body"], first_dead_letter["body"]);

        database.execute("create table tb_cinfo (create_time int)");
        database.execute(
            "insert into tb_cinfo values (1598860799), (1598860800), (1598862000), (1598864399), (1598864400)",
        );
        database.execute("insert into tb_cinfo values (unix_timestamp() - 3600)");
        project.run(&["dlq", "redrive", "--all"]).assert_success();
        assert_eq!(drain_and_get_dead_letter(), None);
        let run = show_run(&project, id);
        assert_eq!((&run["state"], &run["attempts"], &run["rows"]), (&json!("succeeded"), &json!(3), &json!([["3"]])));
        assert_eq!(run["body"], first_dead_letter["body"]);
    }
}
