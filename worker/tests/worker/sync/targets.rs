//! The contract of every sync target that has transactions.

use serde_json::json;

use super::{
    SyncFixture, SyncRunner, build_number_query, build_run_context, build_sync_message, query_as_text,
    with_scheduled_day,
};
use crate::fixture::{assert_contains_all, with_fields};

test_on_pairs!(
    [postgres: sqlite -> postgres, mariadb: sqlite -> mariadb, mysql: postgres -> mysql, sqlite: postgres -> sqlite,
     sqlite_from_sqlite: sqlite -> sqlite, pgbouncer: pgbouncer -> pgbouncer]
    columns_match_by_name,
    a_run_takes_effect_once,
    upsert_keeps_the_last_row_of_each_key,
    upsert_matches_on_its_key_only,
    a_failed_copy_leaves_the_target_unchanged,
    readers_see_old_rows_until_a_replace_commits,
    a_narrower_column_is_an_error,
    a_superseded_replace_has_no_effect,
    a_replace_affects_only_rows_that_match_its_filter,
    a_superseded_upsert_keeps_newer_rows
);

const SELECT_ALL: &str = "select * from copy order by 1";

async fn columns_match_by_name(fixture: SyncFixture) {
    fixture.target.execute("create table copy (id int, extra int default 7, title varchar(9))");
    let sql = "select 'a' as name, 1 as \"ID\", 'x' as secret";
    let error = fixture.run_sync(sql, json!({"rename": {"name": "title"}})).await.unwrap_err();
    assert_contains_all(&error, &["no column `secret`", "into.exclude"]);
    let error = fixture.run_sync(sql, json!({"exclude": ["secert"]})).await.unwrap_err();
    assert_contains_all(&error, &["into.exclude", "`secert`", "secret"]);
    assert_contains_all(
        &fixture.run_sync("select 1 as id, 2 as id", json!({})).await.unwrap_err(),
        &["several columns named"],
    );
    fixture.run_sync(sql, json!({"rename": {"NAME": "Title"}, "exclude": ["Secret"]})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "1 7 a");

    fixture.run_sync("select 1 as \"茶 `x` \"\"y\"\"\"", json!({"table": "订单 1"})).await.unwrap();
    assert_eq!(
        fixture
            .target
            .count_rows(&fixture.target.dialect().parse::<shared::sql::Dialect>().unwrap().quote_identifier("订单 1")),
        1
    );
}

async fn a_run_takes_effect_once(fixture: SyncFixture) {
    let message = with_fields(build_sync_message(&build_number_query(4), json!({})), json!({"watermark": ["n"]}));
    let (first, duplicate) = tokio::join!(fixture.runner.run_message(&message), fixture.runner.run_message(&message));
    let first = first.unwrap();
    assert_eq!((first.rows_affected, &*first.watermark.as_ref().unwrap().value), (10_000, "10000"));
    assert_eq!([duplicate.unwrap(), fixture.runner.run_message(&message).await.unwrap()], [first.clone(), first]);

    let next = build_sync_message(&build_number_query(4), json!({}));
    let (next_first, next_duplicate) =
        tokio::join!(fixture.runner.run_message(&next), fixture.runner.run_message(&next));
    assert_eq!(next_first.unwrap(), next_duplicate.unwrap());
    assert_eq!(query_as_text(&fixture.target, "select count(*), count(distinct n) from copy"), "20000 10000");

    let same_id_other_table = with_fields(
        build_sync_message(&build_number_query(4), json!({"table": "other"})),
        json!({"id": message["id"]}),
    );
    assert_contains_all(&fixture.runner.run_message(&same_id_other_table).await.unwrap_err(), &["an id of its own"]);
}

async fn upsert_keeps_the_last_row_of_each_key(fixture: SyncFixture) {
    let sql = format!("select n % 3 as id, n from ({}) q order by n", build_number_query(4));
    fixture.run_sync(&sql, json!({"key": ["id"]})).await.unwrap();
    fixture.run_sync("select 1 as id, -1 as n union all select 5, 5", json!({"key": ["ID"]})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "0 9999, 1 -1, 2 9998, 5 5");

    let error = fixture.run_sync("select 1 as id, 1 as n union all select null, 2", json!({"key": ["id"]})).await;
    assert_contains_all(&error.unwrap_err(), &["row 2"]);
    let words = "select 'a' as k union all select 'A' union all select 'a ' union all select 'a'";
    fixture.run_sync(words, json!({"table": "words", "key": ["k"]})).await.unwrap();
    assert_eq!(fixture.target.count_rows("words"), 3);
}

async fn upsert_matches_on_its_key_only(fixture: SyncFixture) {
    fixture.target.execute("create table copy (id int, n int unique, note int); insert into copy values (1, 10, 7)");
    let sql = "select 1 as id, 11 as n union all select 2, 20 union all select 2, 21";
    fixture.run_sync(sql, json!({"key": ["id"]})).await.unwrap();
    fixture.run_sync("select 3 as id, 11 as n", json!({"key": ["id"]})).await.unwrap_err();
    assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "1 11 7, 2 21 NULL");
}

async fn a_failed_copy_leaves_the_target_unchanged(fixture: SyncFixture) {
    fixture.target.execute("create table copy (n int primary key); insert into copy values (-1)");
    let rows_with_duplicate = format!("select * from ({}) q union all select 5", build_number_query(5));
    for mode in ["append", "replace"] {
        fixture.run_sync(&rows_with_duplicate, json!({"mode": mode})).await.unwrap_err();
        assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "-1");
    }
    fixture
        .run_sync(&rows_with_duplicate, json!({"table": "fresh", "mode": "replace", "key": ["n"]}))
        .await
        .unwrap_err();
    assert!(fixture.target.try_query_rows("select * from fresh").is_err());
    if fixture.target.dialect() == "mysql" {
        assert_eq!(query_as_text(&fixture.target, "show tables"), "copy, sqlstamp_receipts");
    }
    fixture.run_sync("select 1 as n where 1 = 0", json!({"mode": "replace"})).await.unwrap();
    assert_eq!(fixture.target.count_rows("copy"), 0);
}

async fn readers_see_old_rows_until_a_replace_commits(fixture: SyncFixture) {
    fixture.run_sync("select 0 as n", json!({"mode": "replace"})).await.unwrap();
    let run = build_run_context(&build_sync_message(&build_number_query(5), json!({"mode": "replace"})), 0);
    let url = fixture.target.url().to_owned();
    let reader = tokio::task::spawn_blocking(move || {
        let mut session = testkit::Session::connect(&url);
        testkit::wait_until("the new rows", || {
            let count = session.query_rows("select count(*) from copy")[0][0].clone().unwrap();
            assert!(count == "1" || count == "100000", "a reader saw {count} rows");
            count != "1"
        });
    });
    fixture.runner.run_attempt(&run).await.unwrap();
    reader.await.unwrap();
    assert_eq!(run.copied_row_count(), 100_000);
}

async fn a_narrower_column_is_an_error(fixture: SyncFixture) {
    fixture.target.execute(
        "create table copy (id int, amount decimal(5,2), name varchar(3), small smallint, single float(24), \
         seen timestamp(3) null, born date, code char(3), needed int not null default 0)",
    );
    let mut invalid_values = vec![("amount", "'1.00000000000000000001'"), ("single", "'0.1234567890123456789'")];
    if fixture.target.dialect() != "sqlite" {
        invalid_values.extend([("amount", "'1.005'"), ("amount", "'1000'"), ("name", "'abcd'"), ("name", "'abc '")]);
        invalid_values.extend([
            ("small", "'32768'"),
            ("small", "'1.5'"),
            ("single", "'0.123456789'"),
            ("code", "'a '"),
        ]);
        invalid_values.extend([
            ("seen", "'2020-01-01 00:00:00.0005'"),
            ("born", "'2020-01-01 00:00:01'"),
            ("born", "'soon'"),
        ]);
    }
    for (column, value) in invalid_values {
        let sql = format!("select 1 as id, null as {column} union all select 2, {value}");
        assert_contains_all(
            &fixture.run_sync(&sql, json!({})).await.unwrap_err(),
            &[&format!("row 2, column `{column}`")],
        );
    }
    let sql = "select 1 as id, '1' as needed union all select 2, null";
    assert_contains_all(
        &fixture.run_sync(sql, json!({"unfit": "null"})).await.unwrap_err(),
        &["row 2, column `needed`"],
    );
    assert_eq!(fixture.target.count_rows("copy"), 0);

    let sql = "select '1.00000000000000000001' as amount, '茶🍵茶' as name, '-32768.0' as small";
    fixture.run_sync(sql, json!({"unfit": "null"})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, "select amount, name, small from copy"), "NULL 茶🍵茶 -32768");
}

async fn a_superseded_replace_has_no_effect(fixture: SyncFixture) {
    let replace = |day: u8| {
        with_scheduled_day(day, build_sync_message(&format!("select {day} as n"), json!({"mode": "replace"})))
    };
    let with_current_resolved_at = |message| with_fields(message, json!({"resolved_at": shared::clock::now()}));
    let old = with_current_resolved_at(replace(1));
    fixture.runner.run_message(&replace(2)).await.unwrap();
    let result = fixture.runner.redrive(&old).await.unwrap();
    assert_eq!(result.result_set.unwrap().rows, [[Some("2020-01-02T00:00:00Z".to_owned())]]);
    assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "2");

    fixture.runner.run_message(&with_current_resolved_at(replace(1))).await.unwrap();
    assert_eq!(
        query_as_text(&fixture.target, SELECT_ALL),
        "1",
        "a run whose `resolved_at` follows the last write is not superseded"
    );
}

async fn a_superseded_upsert_keeps_newer_rows(fixture: SyncFixture) {
    run_upserts_out_of_order(&fixture.runner, "copy").await;
    assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "1 3, 2 2, 3 2");
}

/// Upserts for days 1 and 3, and then for day 2. Afterwards, `id` 1 must be from day 3, and ids 2 and 3 from day 2.
pub async fn run_upserts_out_of_order(runner: &SyncRunner, table: &str) {
    let upsert = |day: u8, ids: &[u8], version: &str| {
        let rows = Vec::from_iter(ids.iter().map(|id| format!("select {id} as id, {day} as v")));
        with_scheduled_day(
            day,
            build_sync_message(&rows.join(" union all "), json!({"table": table, "key": ["id"], "version": [version]})),
        )
    };
    runner.run_message(&upsert(1, &[1, 2], "v")).await.unwrap();
    runner.run_message(&upsert(3, &[1], "v")).await.unwrap();
    assert_contains_all(&runner.redrive(&upsert(2, &[1, 2, 3], "absent")).await.unwrap_err(), &["which row is newer"]);
    runner.redrive(&upsert(2, &[1, 2, 3], "v")).await.unwrap();
}

async fn a_replace_affects_only_rows_that_match_its_filter(fixture: SyncFixture) {
    fixture.target.execute("create table copy (d int, n int); insert into copy values (1, 0), (3, 0)");
    let replace = |day: u8, sql| {
        with_scheduled_day(
            day,
            build_sync_message(sql, json!({"mode": "replace", "where": format!("d = {day} -- day")})),
        )
    };
    // The earlier day is not superseded by the later one, since their filters select different rows.
    for run in [replace(2, "select 2 as d, 5 as n"), replace(1, "select 1 as d, 6 as n")] {
        fixture.runner.run_message(&run).await.unwrap();
    }
    let error =
        fixture.runner.run_message(&replace(3, "select 3 as d, 7 as n union all select 4, 7")).await.unwrap_err();
    assert_contains_all(&error, &["only 1 of the 2 rows"]);
    let replace_all_days = |day: u8| {
        with_scheduled_day(
            day,
            build_sync_message("select 9 as d, 9 as n", json!({"mode": "replace", "where": "d >= 1"})),
        )
    };
    assert_contains_all(
        &fixture.runner.run_message(&replace_all_days(1)).await.unwrap_err(),
        &["a run for a later time"],
    );
    assert_eq!(query_as_text(&fixture.target, SELECT_ALL), "1 6, 2 5, 3 0");
}
