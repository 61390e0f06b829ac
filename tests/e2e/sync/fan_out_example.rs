//! `examples/fan-out`, with a worker that is killed during a copy.

use redis::Commands;
use serde_json::json;
use testkit::{Database, MockHttpServer};

use crate::support::{create_project, show_run, spawn_with_failpoint};

/// Enough rows for several batches, at 2,000 bytes per row.
const ORDER_COUNT: u64 = 300;

#[test]
#[ignore = "needs MariaDB, Redis, Hive and Oracle"]
fn one_table_is_copied_to_three_targets_before_a_service_is_notified() {
    let (shop, lake, finance) = (Database::mariadb(), Database::hive(), Database::oracle());
    let (report_server, name) = (MockHttpServer::start(), testkit::unique_name("fan"));
    let settings = include_str!("../../../examples/fan-out/sqlstamp.toml")
        .replace("\"fan-out\"", &format!("{name:?}"))
        .replace("\"cache\", table = \"orders\"", &format!("\"cache\", table = {name:?}"));
    let project = create_project(&settings);
    let urls = [shop.url(), &testkit::get_server_url("redis"), lake.url(), finance.url(), report_server.url()]
        .map(str::to_owned);
    for (variable, url) in ["SHOP_URL", "REDIS_URL", "HIVE_URL", "ORACLE_URL", "REPORTS_URL"].into_iter().zip(urls) {
        project.env(variable, &url);
    }
    let trigger_syncs = |at| project.run(&["trigger", "to_redis", "to_oracle", "to_hive", "--at", at]).assert_success();
    let mut cache = redis::Client::open(testkit::get_server_url("redis")).unwrap().get_connection().unwrap();

    shop.execute(&format!(
        "set time_zone = '+00:00';
         create table orders (id int primary key, total decimal(9,2), note varchar(2000), updated_at timestamp null);
         insert into orders select seq, 1, repeat('x', 2000), '2021-01-01 09:10:00' from seq_1_to_{ORDER_COUNT};
         update orders set updated_at = '2021-01-01 09:50:00' where id = 1"
    ));
    trigger_syncs("2021-01-01 10:00");
    spawn_with_failpoint(&project, "sync.mid_copy:2", &["worker"]).wait().assert_exit_code(137);
    assert_eq!((cache.hlen(&name), report_server.take_requests().len()), (Ok(0), 0));
    project.run(&["up", "--until-idle"]).assert_success();
    assert_eq!(
        (cache.hlen(&name), finance.count_rows("orders"), lake.count_rows("order_changes")),
        (Ok(ORDER_COUNT), ORDER_COUNT, ORDER_COUNT)
    );

    shop.execute("update orders set total = 2.5, updated_at = '2021-01-01 10:30:00' where id = 7");
    trigger_syncs("2021-01-01 11:00");
    project.run(&["up", "--until-idle"]).assert_success();
    let run = show_run(&project, "to_oracle@2021-01-01T11:00:00Z");
    assert_eq!(run["rows_affected"], 2, "the changed order, and the one within the lookback");
    assert!(cache.hget::<_, _, String>(&name, 7).unwrap().contains(r#""total":"2.50""#));
    assert_eq!((finance.count_rows("orders"), finance.count_rows("orders where total = 2.5")), (ORDER_COUNT, 1));
    assert_eq!(lake.count_rows("order_changes"), ORDER_COUNT + 1);
    let notifications = Vec::from_iter(report_server.take_requests().into_iter().map(|request| request.body));
    assert_eq!(notifications, ["10", "11"].map(|hour| json!({"up_to": format!("2021-01-01T{hour}:00:00+00:00")})));
    let _: () = cache.del(&name).unwrap();
}
