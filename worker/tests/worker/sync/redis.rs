//! Redis as a target.

use std::collections::BTreeMap;

use redis::Commands;
use serde_json::{Value, json};
use testkit::Database;

use super::{SyncRunner, build_number_query, build_sync_message, with_scheduled_day};
use crate::fixture::{assert_contains_all, with_fields};

/// A source database, and a uniquely named target hash.
struct RedisFixture {
    runner: SyncRunner,
    hash: String,
    _source: Database,
}

fn connect_redis() -> redis::Connection {
    redis::Client::open(testkit::get_server_url("redis")).unwrap().get_connection().unwrap()
}

impl RedisFixture {
    fn new(source: Database) -> Self {
        let runner = SyncRunner::new(&[("source", source.url()), ("target", &testkit::get_server_url("redis"))], "");
        Self { runner, hash: testkit::unique_name("hash"), _source: source }
    }

    fn build_sync_message(&self, sql: &str, into: Value) -> Value {
        build_sync_message(sql, with_fields(json!({"table": self.hash}), into))
    }

    async fn run_sync(&self, sql: &str, into: Value) -> Result<u64, String> {
        self.runner.run_message(&self.build_sync_message(sql, into)).await.map(|result| result.rows_affected)
    }

    fn read_fields(&self) -> BTreeMap<String, String> {
        connect_redis().hgetall(&self.hash).unwrap()
    }
}

impl Drop for RedisFixture {
    fn drop(&mut self) {
        let _: redis::RedisResult<()> = connect_redis().del(&self.hash);
    }
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL"]
async fn a_row_is_stored_as_json_in_the_field_for_its_key() {
    let fixture = RedisFixture::new(Database::postgres());
    let sql = r#"select 'a:b' as k, timestamptz '2020-01-01 08:00+08' as at, 1.10 as amount, true as flag, null as nothing,
        'NaN'::float8 as nan, E'茶\n"' as words, '\x00ff'::bytea as raw, '{"n": 1e400}'::json as doc"#;
    fixture.run_sync(sql, json!({"key": ["k", "at"]})).await.unwrap();
    let row = r#"{"k":"a:b","at":"2020-01-01 00:00:00+00:00","amount":"1.10","flag":true,"nothing":null,"nan":"NaN","words":"茶\n\"","raw":"AP8=","doc":{"n": 1e400}}"#;
    assert_eq!(fixture.read_fields(), BTreeMap::from([(r"a\:b:2020-01-01 00:00:00+00:00".into(), row.into())]));
    assert_eq!(connect_redis().ttl(&fixture.hash), Ok(-1));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_run_takes_effect_once() {
    let fixture = RedisFixture::new(Database::sqlite());
    let message = with_fields(
        fixture.build_sync_message("select 5 as n union all select 6", json!({})),
        json!({"watermark": ["n"]}),
    );
    let first = fixture.runner.run_message(&message).await.unwrap();
    let id = message["id"].as_str().unwrap();
    assert_eq!(Vec::from_iter(fixture.read_fields().into_keys()), [format!("{id}:1"), format!("{id}:2")]);
    let _: () = connect_redis().del(&fixture.hash).unwrap();
    assert_eq!((fixture.runner.run_message(&message).await.unwrap(), fixture.read_fields().len()), (first, 0));
    let other = with_fields(message, json!({"sql": "select 7 as n"}));
    assert_contains_all(&fixture.runner.run_message(&other).await.unwrap_err(), &["an id of its own"]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn upsert_merges_and_replace_swaps_and_a_failure_does_neither() {
    let fixture = RedisFixture::new(Database::sqlite());
    fixture.run_sync("select 0 as n union all select 1", json!({"key": ["n"]})).await.unwrap();
    let large_query = format!("select n, 'new' as s from ({}) where n <= 25000", build_number_query(5));
    for mode in ["upsert", "replace"] {
        let error = fixture
            .run_sync(&format!("{large_query} union all select null, ''"), json!({"key": ["n"], "mode": mode}))
            .await;
        assert_contains_all(&error.unwrap_err(), &["row 25001, column `n`"]);
        assert_eq!(fixture.read_fields().len(), 2);
    }
    fixture.run_sync(&format!("{large_query} union all select 2, 'last'"), json!({"key": ["n"]})).await.unwrap();
    let fields = fixture.read_fields();
    assert_eq!((fields.len(), &*fields["1"], &*fields["2"]), (25_001, r#"{"n":1,"s":"new"}"#, r#"{"n":2,"s":"last"}"#));

    fixture.run_sync("select 7 as n", json!({"key": ["n"], "mode": "replace"})).await.unwrap();
    assert_eq!(Vec::from_iter(fixture.read_fields().into_keys()), ["7"]);
    fixture.run_sync("select 7 as n where 0", json!({"mode": "replace"})).await.unwrap();
    assert_eq!(fixture.read_fields().len(), 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_superseded_run_restores_no_stale_row() {
    let fixture = RedisFixture::new(Database::sqlite());
    super::targets::run_upserts_out_of_order(&fixture.runner, &fixture.hash).await;
    let old = with_scheduled_day(1, fixture.build_sync_message("select 9 as id", json!({"mode": "replace"})));
    fixture.runner.redrive(&old).await.unwrap();
    assert_eq!(
        Vec::from_iter(fixture.read_fields().into_values()),
        [r#"{"id":1,"v":3}"#, r#"{"id":2,"v":2}"#, r#"{"id":3,"v":2}"#]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_key_of_another_type_is_rejected() {
    let fixture = RedisFixture::new(Database::sqlite());
    let _: () = connect_redis().set(&fixture.hash, "existing value").unwrap();
    assert_contains_all(
        &fixture.run_sync("select 1 as n", json!({"mode": "replace"})).await.unwrap_err(),
        &["holds a string"],
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn check_connects_and_does_not_reveal_the_password() {
    let check_url =
        async |url: &str| SyncRunner::new(&[("cache", url)], "").executor.check_datasource("cache", true).await;
    let (plain, tls) = (testkit::get_server_url("redis"), testkit::get_server_address("redis", "TLS_URL"));
    check_url(&plain).await.unwrap();
    check_url(&format!("{tls}?sslrootcert={}", testkit::ca_path().display())).await.unwrap();
    check_url(&tls).await.unwrap_err();
    // The system's roots do not include the test CA.
    let error = format!("{:#}", check_url(&format!("{tls}?sslrootcert=system")).await.unwrap_err());
    assert!(error.contains("certificate") && !error.contains("cannot read"), "{error}");
    check_url(&format!("{plain}?sslrootcert=system")).await.unwrap_err();
    let error = format!("{:#}", check_url(&plain.replace("://:", "://:wrong-")).await.unwrap_err());
    assert!(error.contains("datasource `cache`") && !error.contains("wrong-"), "{error}");
}
