//! Behaviour specific to HiveServer2.

use serde_json::json;
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use shared::protocol::report::MAX_RESULT_ROWS;
use sqlstamp_worker::RunContext;
use testkit::Database;

use crate::fixture::{Fixture, assert_contains_all, build_sql_message, with_fields};

#[tokio::test]
#[ignore = "needs Spark"]
async fn results_are_complete_over_sasl_nosasl_and_tls() {
    let mut fixture = Fixture::new(Database::sqlite());
    let tls = format!("{}?sslmode=verify-full", testkit::get_server_address("hive", "TLS_URL"));
    let trusted = format!("{tls}&sslrootcert={}", testkit::ca_path().display());
    for url in [testkit::get_server_url("hive"), testkit::get_server_address("hive", "NOSASL_URL"), trusted] {
        fixture.reconfigure(&url, "");
        let sql =
            "select if(id % 9 = 8, null, id), 1.50, 2.5d, true, x'ff00', date '2020-01-02', array(1) from range(12000)";
        let result_set = fixture.run_sql(sql).await.unwrap().result_set.unwrap();
        assert_eq!((result_set.total_row_count, result_set.rows[8][0].as_deref()), (12_000, None));
        assert!(result_set.is_truncated && result_set.rows.len() <= MAX_RESULT_ROWS);
        let expected = ["9", "1.50", "2.5", "true", "0xFF00", "2020-01-02", "[1]"];
        assert_eq!(result_set.rows[9], expected.map(|text| Some(text.to_owned())));
    }
    fixture.reconfigure(&tls, "");
    assert_contains_all(&fixture.run_sql("select 1").await.unwrap_err(), &["cannot connect", "certificate"]);
}

#[tokio::test]
#[ignore = "needs Spark"]
async fn url_parameters_configure_the_session_or_are_rejected() {
    let (mut fixture, url) = (Fixture::new(Database::sqlite()), testkit::get_server_url("hive"));
    fixture.reconfigure(&format!("{url}?spark.sql.session.timeZone=Asia/Shanghai"), "");
    assert_eq!(fixture.query_value("select from_unixtime(0)").await, "1970-01-01 08:00:00");
    for (url_suffix, expected_error) in [
        ("?auth=nosasl", "`auth` in the URL"),
        ("?auth=kerberos", "Kerberos is not supported"),
        (";auth=noSasl", "not after `;`"),
        ("?colour=red", "unknown parameter `colour`"),
        ("_missing", "default_missing"),
    ] {
        fixture.reconfigure(&format!("{url}{url_suffix}"), "");
        assert_contains_all(&fixture.run_sql("select 1").await.unwrap_err(), &["cannot connect", expected_error]);
    }
}

#[tokio::test]
#[ignore = "needs Spark"]
async fn cancellation_stops_the_job_on_the_server() {
    let fixture = Fixture::new(Database::hive());
    // Each row stores its number in a system property of the server's JVM, which shows whether the job is running.
    let heartbeat = format!("reflect('java.lang.System', 'setProperty', '{}', string(id))", fixture.database.name());
    let sql = format!("select {heartbeat}, reflect('java.lang.Thread', 'sleep', 20L) from range(30000)");
    let read_heartbeat = || {
        fixture
            .database
            .query_value(&format!("select reflect('java.lang.System', 'getProperty', '{}')", fixture.database.name()))
    };
    let cancel_token = tokio_util::sync::CancellationToken::new();
    let run = RunContext::new(
        Message::decode(build_sql_message("r", &sql).to_string().as_bytes()).unwrap(),
        Headers::default(),
    );
    let (result, ()) = tokio::join!(fixture.executor.run_attempt(&run, cancel_token.clone()), async {
        testkit::wait_until_async("the job", async || read_heartbeat() != "null").await;
        cancel_token.cancel();
    });
    assert_contains_all(&result.unwrap_err().to_string(), &["cancelled"]);
    testkit::wait_until("the job to stop", || {
        (0..4).map(|_| read_heartbeat()).collect::<std::collections::HashSet<_>>().len() == 1
    });
    let slow = with_fields(build_sql_message("slow", fixture.get_long_running_query()), json!({"timeout": "2s"}));
    assert_contains_all(&fixture.run_message(slow).await.unwrap_err(), &["timed out after 2s"]);
}
