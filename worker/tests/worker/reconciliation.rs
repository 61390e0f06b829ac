//! Finding the succeeded runs whose receipt is gone.

use serde_json::{Value, json};
use shared::protocol::message::Message;
use sqlstamp_worker::SucceededRun;

use crate::fixture::{Fixture, build_replacement, build_sql_message, with_fields};

test_on_every_database!(only_writes_without_a_completed_receipt_are_missing);

mod warehouses {
    use super::only_writes_without_a_completed_receipt_are_missing;

    test_on_servers!([oracle, clickhouse, hive] only_writes_without_a_completed_receipt_are_missing);
}

pub fn to_succeeded_run(message: &Value) -> SucceededRun {
    SucceededRun { message: Message::decode(message.to_string().as_bytes()).unwrap(), committed_at: None }
}

async fn only_writes_without_a_completed_receipt_are_missing(fixture: Fixture) {
    let build_insert = |id: &str| build_sql_message(id, "insert into hits values (1)");
    let query = build_sql_message("query", "select count(*) from hits");
    let messages = [
        build_insert("it's\\茶"),
        build_replacement(1, &build_insert("replaced")),
        query.clone(),
        with_fields(build_insert("expired"), json!({"expires_at": "2020-01-01T00:00:00Z"})),
        with_fields(build_insert("elsewhere"), json!({"datasource": "other"})),
    ];
    let mut runs: Vec<_> = messages.iter().map(to_succeeded_run).collect();
    runs.push(SucceededRun { committed_at: Some(shared::clock::now()), ..to_succeeded_run(&query) });
    runs.splice(0..0, (0..600).map(|number| to_succeeded_run(&build_insert(&format!("lost{number}")))));
    let find_missing = async || fixture.executor.find_missing_receipts("db", &runs).await.unwrap();

    assert_eq!(find_missing().await, Vec::from_iter((0..602).chain([605])));
    assert!(fixture.database.try_query_rows("select count(*) from sqlstamp_receipts").is_err());
    for message in &messages[..2] {
        fixture.run_message(message.clone()).await.unwrap();
    }
    assert_eq!(find_missing().await, Vec::from_iter((0..600).chain([605])));
}
