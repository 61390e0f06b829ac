//! Behaviour specific to MySQL and MariaDB.

use serde_json::json;
use testkit::{Database, Server};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_servers!([mariadb, mysql]
    each_run_starts_with_the_server_default_session_state,
    a_redrive_completes_a_script_that_failed_after_truncate,
    ddl_that_fails_before_any_change_is_retryable,
    a_procedure_runs_once_or_reports_partial_application,
    a_write_to_a_non_transactional_table_is_not_repeated,
    a_table_with_a_trigger_is_excluded_from_group_commit,
    a_timeout_kills_the_query_on_the_server,
    a_missing_create_privilege_reports_the_ddl_and_grant,
    a_misspelled_keyword_rolls_back_the_script
);

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn receipts_are_committed_when_autocommit_is_off() {
    let server = Server::start("mariadb");
    let fixture = Fixture::new(Database::create_on(&server.url()));
    fixture.database.execute("create table old (n int) engine = MyISAM; set global autocommit = 0");
    for _ in 0..2 {
        fixture.run_message(build_sql_message("ddl", "create table made (n int)")).await.unwrap();
        fixture.run_message(build_sql_message("write", "insert into old values (1)")).await.unwrap();
    }
    assert_eq!(fixture.database.count_rows("old"), 1);
}

async fn each_run_starts_with_the_server_default_session_state(fixture: Fixture) {
    let state = "select concat_ws(' ', @@time_zone = @@global.time_zone, @@sql_mode = @@global.sql_mode, \
                 coalesce(@a, 'unset'), count(*), char_length('茶🍵')) from hits";
    for change in ["select @a := 1", "set time_zone = '+03:00', sql_mode = ''; use information_schema; select 1"] {
        fixture.run_sql(change).await.unwrap();
        assert_eq!(fixture.query_value(state).await, "1 1 unset 0 2");
    }
}

async fn a_redrive_completes_a_script_that_failed_after_truncate(fixture: Fixture) {
    let run = build_sql_message("r", "TRUNCATE hits; INSERT INTO hits SELECT n FROM later");
    fixture.publish([run.clone()]).await;
    fixture.drain().await;
    assert_contains_all(
        &fixture.list_dead_letters().await[0].1,
        &["statement 1 took effect", "statement 2 of 2", "1146"],
    );
    fixture.database.execute("create table later (n int); insert into later values (1), (2)");
    fixture.redrive(&run).await;
    fixture.drain().await;
    assert_eq!((fixture.database.count_rows("hits"), fixture.list_dead_letters().await.len()), (2, 1));
}

async fn ddl_that_fails_before_any_change_is_retryable(fixture: Fixture) {
    let run = build_sql_message("r", "set @a = 1; truncate later; insert into hits values (@a)");
    assert!(!fixture.run_message(run.clone()).await.unwrap_err().contains("part-way"));
    fixture.database.execute("create table later (n int)");
    for _ in 0..2 {
        fixture.run_message(run.clone()).await.unwrap();
    }
    assert_eq!(fixture.database.count_rows("hits where n = 1"), 1);
}

async fn a_procedure_runs_once_or_reports_partial_application(fixture: Fixture) {
    fixture
        .run_sql(
            "DELIMITER $$\n\
         create procedure plain() begin insert into hits values (1); insert into later values (1); end$$\n\
         create procedure commits() begin insert into hits values (2); commit; insert into never values (1); end$$\n\
         DELIMITER ;\n\
         create procedure swallows() begin declare exit handler for sqlexception begin end; \
         start transaction; insert into hits values (3); commit; end;",
        )
        .await
        .unwrap();
    assert!(!fixture.run_message(build_sql_message("plain", "call plain()")).await.unwrap_err().contains("part-way"));
    fixture.database.execute("create table later (n int)");
    for _ in 0..2 {
        fixture.run_message(build_sql_message("plain", "call plain()")).await.unwrap();
        fixture.run_message(build_sql_message("swallows", "call swallows()")).await.unwrap();
        assert_contains_all(
            &fixture.run_message(build_sql_message("commits", "call commits()")).await.unwrap_err(),
            &["stopped part-way"],
        );
    }
    assert_eq!(fixture.database.query_value("select group_concat(n order by n) from hits"), "1,2,3");
}

async fn a_write_to_a_non_transactional_table_is_not_repeated(fixture: Fixture) {
    fixture.database.execute("create table old (n int) engine = MyISAM");
    let failing = build_sql_message("r", "insert into `old` values (1); insert into missing values (1)");
    for _ in 0..2 {
        assert_contains_all(&fixture.run_message(failing.clone()).await.unwrap_err(), &["statement 1 took effect"]);
    }
    let sql = |n| if n == 20 { "insert into missing values (1)" } else { "insert into old values (2)" };
    fixture.publish((0..40).map(|n| build_sql_message(&n.to_string(), sql(n)))).await;
    fixture.drain().await;
    assert_eq!(fixture.database.count_rows("old"), 40);
}

async fn a_table_with_a_trigger_is_excluded_from_group_commit(fixture: Fixture) {
    fixture
        .database
        .execute("create trigger counts before insert on hits for each row set new.n = (@n := coalesce(@n, 0) + 1)");
    fixture.publish((0..100).map(|n| build_sql_message(&n.to_string(), "insert into hits values (0)"))).await;
    fixture.drain().await;
    assert_eq!(fixture.database.count_rows("hits where n = 1"), 100);
}

async fn a_timeout_kills_the_query_on_the_server(fixture: Fixture) {
    fixture
        .run_message(with_fields(
            build_sql_message("r", "insert into hits select sleep(600)"),
            json!({"timeout": "1s"}),
        ))
        .await
        .unwrap_err();
    assert_eq!(
        fixture.database.count_rows("information_schema.processlist where db = database() and info like 'insert%'"),
        0
    );
    assert_eq!(fixture.database.count_rows("hits"), 0);
}

async fn a_missing_create_privilege_reports_the_ddl_and_grant(mut fixture: Fixture) {
    let user = format!("u{}", fastrand::u32(..));
    fixture.database.execute(&format!("create user {user} identified by 'p'; grant select, insert on hits to {user}"));
    let mut url = url::Url::parse(fixture.database.url()).unwrap();
    url.set_username(&user).and(url.set_password(Some("p"))).unwrap();
    fixture.reconfigure(url.as_str(), "");
    assert_eq!(fixture.query_value("select count(*) from hits").await, "0");
    assert_contains_all(
        &fixture.executor.check_datasource("db", true).await.unwrap_err().to_string(),
        &["CREATE TABLE", "GRANT"],
    );
    let error = fixture.run_sql("insert into hits values (1)").await.unwrap_err();
    fixture.database.execute(error.split_once("run: ").unwrap().1);
    fixture.executor.check_datasource("db", true).await.unwrap();
    fixture.run_sql("insert into hits values (1)").await.unwrap();
}

async fn a_misspelled_keyword_rolls_back_the_script(fixture: Fixture) {
    fixture.database.execute("create table kept (n int); insert into kept values (1)");
    let error =
        fixture.run_message(build_sql_message("typo", "delete from kept;\n--load\nisnert into kept values (2)")).await;
    assert_contains_all(&error.unwrap_err(), &["statement 2 of 2, from line 3", "1064"]);
    assert_eq!(fixture.database.count_rows("kept"), 1);
}
