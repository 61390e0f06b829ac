//! Behaviour specific to ClickHouse.

use serde_json::json;
use shared::protocol::report::MAX_RESULT_ROWS;
use testkit::Database;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

test_on_servers!([clickhouse, clickhouse18]
    result_sets_are_parsed_and_capped,
    a_timeout_kills_the_query,
    a_duplicate_delivery_waits_for_a_slow_statement,
);

async fn result_sets_are_parsed_and_capped(fixture: Fixture) {
    let capped = fixture.run_sql("select number, '' from numbers(100000)").await.unwrap().result_set.unwrap();
    assert_eq!((capped.rows.len(), capped.total_row_count, capped.is_truncated), (MAX_RESULT_ROWS, 100_000, true));
    assert_eq!(fixture.query_value(r"select 'a\\N\n\r\0\'b'").await, "a\\N\n\r\0'b");
    assert_eq!(fixture.query_value("select ''").await, "");
    assert_eq!(
        fixture.query_value("select 'Code: 60. DB::Exception: only text', 2").await,
        "Code: 60. DB::Exception: only text"
    );
    assert_eq!(fixture.query_value("select 1 as a format JSONEachRow").await, r#"{"a":1}"#);
    let totals =
        fixture.run_sql("select number % 2 as k, count() from numbers(4) group by k with totals").await.unwrap();
    assert_eq!(totals.result_set.unwrap().total_row_count, 3);
    let fails_after_rows = "select throwIf(number = 900000) from numbers(1000000)";
    assert_contains_all(&fixture.run_sql(fails_after_rows).await.unwrap_err(), &["Code: 395"]);
    let script = "create temporary table t (n Int8); insert into t values (3); select n from t";
    assert_eq!(fixture.query_value(script).await, "3");
    assert_contains_all(&fixture.run_sql("select n from t").await.unwrap_err(), &["Code: 60"]);
}

async fn a_timeout_kills_the_query(fixture: Fixture) {
    let sql = format!("{} /* {} */, max_threads = 1", fixture.get_long_running_query(), fixture.database.name());
    let running = format!("system.processes where query like '%/* ' || '{}%'", fixture.database.name());
    let (result, ()) = tokio::join!(
        fixture.run_message(with_fields(build_sql_message("r", &sql), json!({"timeout": "3s"}))),
        testkit::wait_until_async("the query", async || fixture.database.count_rows(&running) == 1),
    );
    assert_contains_all(&result.unwrap_err(), &["timed out after 3s"]);
    assert_eq!(fixture.database.count_rows(&running), 0);
}

async fn a_duplicate_delivery_waits_for_a_slow_statement(fixture: Fixture) {
    // The statement outlasts the period after which an inactive receipt log counts as abandoned.
    let run =
        build_sql_message("r", "insert into hits select sum(sleep(1)) from numbers(5) settings max_block_size = 1");
    let (first, duplicate) = tokio::join!(fixture.run_message(run.clone()), fixture.run_message(run));
    assert_eq!((first.unwrap(), fixture.database.count_rows("hits")), (duplicate.unwrap(), 1));
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_read_only_account_can_read_and_a_write_reports_the_required_grant() {
    let mut fixture = Fixture::new(Database::clickhouse18());
    fixture.reconfigure(&fixture.database.url().replace("//default:", "//reader:"), "");
    assert_eq!(fixture.query_value("select count() from hits").await, "0");
    let error = fixture.run_sql("insert into hits values (1)").await.unwrap_err();
    assert_contains_all(&error, &["CREATE TABLE IF NOT EXISTS", "MergeTree", "GRANT SELECT, INSERT"]);
    assert_contains_all(
        &fixture.executor.check_datasource("db", true).await.unwrap_err().to_string(),
        &["GRANT SELECT, INSERT"],
    );
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn url_parameters_configure_tls_and_settings() {
    let mut fixture = Fixture::new(Database::clickhouse());
    let (url, ca_path) = (testkit::get_server_address("clickhouse", "TLS_URL"), testkit::ca_path());
    let https = url.replace("clickhouse:", "https:");
    for url in [format!("{url}?sslmode=verify-full&"), format!("{https}?")] {
        fixture.reconfigure(&format!("{url}sslrootcert={}&max_threads=7", ca_path.display()), "type = 'clickhouse'");
        assert_eq!(fixture.query_value("select getSetting('max_threads')").await, "7");
        fixture.reconfigure(&url, "type = 'clickhouse'");
        assert_contains_all(&fixture.run_sql("select 1").await.unwrap_err(), &["cannot connect", "certificate"]);
    }
    fixture.add_settings("");
    assert_eq!(fixture.run_sql("insert into hits values (1), (2)").await.unwrap().rows_affected, 2);
}

/// Responds to the connection check, and then to one query with status 200, `headers` and `body`. Returns the URL.
async fn start_mock_server(headers: &'static str, body: &'static str) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("clickhouse://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for body in ["1\nUInt8\n1\n", body] {
            let (mut socket, mut request) = (listener.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"SELECT 1") && !request.ends_with(b"')") {
                socket.read_buf(&mut request).await.unwrap();
            }
            let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n{body}");
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    url
}

#[tokio::test]
async fn an_error_after_rows_and_status_200_fails_the_run() {
    let mut fixture = Fixture::new(Database::sqlite());
    for (headers, body) in [
        ("", "a\nUInt8\n1\nCode: 241, e.displayText() = DB::Exception: Memory limit, e.what() = DB::Exception\n"),
        ("", "a\tb\nUInt8\tUInt8\n1\t2\nCode: 241. DB::Exception: Memory limit\n"),
        ("", "a\tb\tc\nUInt8\tUInt8\tUInt8\n1\t2Code: 241. DB::Exception: Memory limit\n"),
        (
            "X-ClickHouse-Exception-Tag: tag\r\n",
            "a\nString\nx\n\r\n__exception__\r\ntag\r\nCode: 241. DB::Exception: Memory limit\n39 tag\r\n__exception__\r\n",
        ),
    ] {
        fixture.reconfigure(&start_mock_server(headers, body).await, "");
        assert_contains_all(&fixture.run_sql("SELECT 1").await.unwrap_err(), &["Code: 241", "Memory limit"]);
    }
}
