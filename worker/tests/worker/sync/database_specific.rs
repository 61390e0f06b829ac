//! Sync edge cases that are specific to PostgreSQL or MySQL.

use serde_json::json;
use testkit::{Database, Proxy};

use super::{SyncFixture, SyncRunner, build_number_query, build_sync_message, query_as_text};
use crate::fixture::assert_contains_all;

#[tokio::test]
#[ignore = "needs a database server"]
async fn instants_survive_sessions_in_different_zones() {
    for mysql in [Database::mariadb(), Database::mysql()] {
        let fixture = SyncFixture::new(mysql, Database::postgres());
        fixture.source.execute(
            "set time_zone = '+00:00'; create table t (at timestamp(6) null, wall datetime);
             insert into t values ('2027-01-04 17:00:00.5', '2027-01-05 01:00'), (null, null)",
        );
        fixture.target.execute(&format!("alter database {} set timezone = 'America/New_York'", fixture.target.name()));
        fixture.target.execute("create table copy (n serial, at timestamptz, wall timestamptz, local text)");
        let sql = "set time_zone = '+08:00'; select *, cast(date(at) as char) as local from t order by at";
        fixture.run_sync(sql, json!({"timezone": "Asia/Shanghai"})).await.unwrap();
        let utc = "select at at time zone 'UTC', wall at time zone 'UTC', local from copy order by n";
        assert_eq!(
            query_as_text(&fixture.target, utc),
            "NULL NULL NULL, 2027-01-04 17:00:00.5 2027-01-04 17:00:00 2027-01-05"
        );

        let reverse = SyncRunner::new(&[("source", fixture.target.url()), ("target", fixture.source.url())], "");
        let into = json!({"table": "t", "mode": "replace", "timezone": "Europe/Berlin"});
        reverse.run_message(&build_sync_message("select at, wall from copy where n = 2", into.clone())).await.unwrap();
        assert_eq!(
            query_as_text(&fixture.source, "select unix_timestamp(at), wall from t"),
            "1799082000.500000 2027-01-04 18:00:00"
        );
        let ambiguous_time_sync = build_sync_message("select timestamptz '2027-10-31 00:30Z' as wall", into);
        assert_contains_all(
            &reverse.run_message(&ambiguous_time_sync).await.unwrap_err(),
            &["row 1, column `wall`", "Europe/Berlin"],
        );
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn postgres_specific_types_are_copied_under_any_date_style() {
    let fixture = SyncFixture::new(Database::postgres(), Database::postgres());
    let sql = "select array[date '2020-01-02'] as days, interval '-1 day 2 hours' as span, inet '10.0.0.1/8' as net, \
               12.5::money as cost, 'a'::char(3) as code, 1e-30::numeric as tiny, 1.50 as kept, 1e20 as round, \
               E'a\\tb\\\\N\\n' as words, '\\x5c00'::bytea as raw, 0.1::real as single";
    let sql_with_date_style = format!("set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard; {sql}");
    fixture.run_sync(&sql_with_date_style, json!({})).await.unwrap();
    assert_eq!(query_as_text(&fixture.target, "select * from copy"), query_as_text(&fixture.source, sql));

    fixture.source.execute("create type mood as enum ('calm')");
    for _ in 0..2 {
        fixture.run_sync("select 'calm'::mood, array['calm'::mood]", json!({"table": "moods"})).await.unwrap();
    }
    assert_eq!(query_as_text(&fixture.target, "select * from moods"), "calm {calm}, calm {calm}");
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn postgres_copies_raw_rows_only_if_no_value_can_be_rounded() {
    let fixture = SyncFixture::new(Database::postgres(), Database::postgres());
    fixture.target.execute("create domain cents as numeric(9,2); create table copy (a cents, b int not null)");
    assert_contains_all(
        &fixture.run_sync("select 1.005 as a, 1 as b", json!({})).await.unwrap_err(),
        &["row 1, column `a`"],
    );
    let error = fixture.run_sync("select 1 as b union all select null", json!({})).await.unwrap_err();
    assert_contains_all(&error, &["row 2", "column \"b\""]);
    assert_eq!(fixture.run_sync("select 1 as b where false", json!({"table": "COPY"})).await.unwrap().rows_affected, 0);

    fixture.source.execute("create sequence s");
    assert_contains_all(
        &fixture.run_sync("select nextval('s') as b", json!({})).await.unwrap_err(),
        &["may not write"],
    );
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn mysql_warnings_are_errors() {
    for target in [Database::mariadb(), Database::mysql()] {
        let fixture = SyncFixture::new(Database::sqlite(), target);
        fixture
            .target
            .execute("create table copy (n int auto_increment primary key, s varchar(9) charset latin1, b bit(9))");
        let sql = format!("select n, iif(n = 99999, '茶', 'é') as s from ({}) order by n", build_number_query(5));
        assert_contains_all(
            &fixture.run_sync(&sql, json!({})).await.unwrap_err(),
            &["row 99999", "Incorrect string value"],
        );
        fixture.run_sync("select 0 as n, 'é' as s, 300 as b", json!({})).await.unwrap();
        assert_contains_all(&fixture.run_sync("select 0 as n", json!({})).await.unwrap_err(), &["Duplicate entry"]);
        assert_eq!(query_as_text(&fixture.target, "select n, s, b + 0 from copy"), "0 é 300");

        fixture.target.execute("create table old (n int) engine = MyISAM");
        assert_contains_all(
            &fixture.run_sync("select 1 as n", json!({"table": "old"})).await.unwrap_err(),
            &["ENGINE = InnoDB"],
        );
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn mysql_enum_and_year_values_are_not_coerced() {
    for target in [Database::mariadb(), Database::mysql()] {
        let fixture = SyncFixture::new(Database::sqlite(), target);
        fixture.target.execute("create table copy (e enum('a', 'it''s, (茶)', '7'), y year, odd enum('🍵', 'a\\\\b'))");
        for (column, value) in [("e", "2"), ("e", "'A'"), ("e", "'a '"), ("y", "5"), ("y", "0")] {
            let error = fixture.run_sync(&format!("select {value} as {column}"), json!({})).await.unwrap_err();
            assert_contains_all(&error, &[&format!("row 1, column `{column}`")]);
        }
        let sql = "select 'it''s, (茶)' as e, 2020 as y, '🍵' as odd union all select 7, null, 'a\\b'";
        fixture.run_sync(sql, json!({})).await.unwrap();
        assert_eq!(query_as_text(&fixture.target, "select * from copy"), "it's, (茶) 2020 🍵, 7 NULL a\\b");
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn mysql_upsert_does_not_match_on_an_uncopied_unique_column() {
    for target in [Database::mariadb(), Database::mysql()] {
        let fixture = SyncFixture::new(Database::sqlite(), target);
        fixture.target.execute(
            "create table copy (id int primary key, mail varchar(9), plain varchar(9) as (trim(mail)) stored unique);
             insert into copy (id, mail) values (1, 'a')",
        );
        let error = fixture.run_sync("select 2 as id, ' a' as mail", json!({"key": ["id"]})).await.unwrap_err();
        assert_contains_all(&error, &["Duplicate entry"]);
        assert_eq!(query_as_text(&fixture.target, "select id, mail from copy"), "1 a");
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn postgres_upsert_rewrites_only_changed_rows() {
    let fixture = SyncFixture::new(Database::postgres(), Database::postgres());
    let upsert = async |rows: &str| {
        let sql = format!("select id, n, j::json from (values {rows}) v (id, n, j)");
        fixture.run_sync(&sql, json!({"key": ["id"]})).await.unwrap()
    };
    upsert("(1, null, '[]'), (2, 1.0, '[]'), (3, null, '[]'), (4, 1, '[]')").await;
    let first = fixture.target.query_value("select xmin from copy limit 1");
    upsert("(1, null, '[]'), (2, 1.00, '[]'), (3, 0, '[]'), (4, 1, '[ ]')").await;
    let rows = query_as_text(&fixture.target, &format!("select *, xmin = '{first}' from copy order by id"));
    assert_eq!(rows, "1 NULL [] t, 2 1.00 [] f, 3 0 [] f, 4 1 [ ] f");
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn replace_rejects_a_cascading_delete() {
    for target in [Database::postgres(), Database::mariadb(), Database::mysql()] {
        let fixture = SyncFixture::new(Database::sqlite(), target);
        fixture.target.execute(
            "create table copy (n int primary key);
             create table child (n int, foreign key (n) references copy (n) on delete cascade)",
        );
        assert_contains_all(
            &fixture.run_sync("select 1 as n", json!({"mode": "replace"})).await.unwrap_err(),
            &["child"],
        );
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn a_sync_with_a_lost_commit_response_succeeds_once() {
    for target in [Database::postgres(), Database::mariadb()] {
        let (source, proxy) = (Database::sqlite(), Proxy::start(target.url()));
        let runner =
            SyncRunner::new(&[("source", source.url()), ("target", &format!("{}?sslmode=disable", proxy.url()))], "");
        proxy.drop_reply_to("COMMIT");
        assert_eq!(
            runner.run_message(&build_sync_message(&build_number_query(2), json!({}))).await.unwrap().rows_affected,
            100
        );
        assert_eq!((proxy.dropped_reply_count(), target.count_rows("copy")), (1, 100));
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn mysql_upsert_rejects_keys_that_collide_under_the_collation() {
    for (target, index) in [Database::mariadb, Database::mysql]
        .into_iter()
        .flat_map(|create_database| [(create_database, "primary key"), (create_database, "")])
    {
        let fixture = SyncFixture::new(Database::sqlite(), target());
        fixture.target.execute(&format!("create table copy (k varchar(9) collate utf8mb4_general_ci {index}, v int)"));
        let upsert = async |sql| fixture.run_sync(sql, json!({"key": ["k"]})).await;
        upsert("select 'a' as k, 1 as v union all select 'a', 2").await.unwrap();
        for (sql, conflicting_key) in
            [("select 'b' as k, 1 as v union all select 'B', 2", "\"B\""), ("select 'á' as k, 3 as v", "\"á\"")]
        {
            assert_contains_all(&upsert(sql).await.unwrap_err(), &[conflicting_key, "binary collation"]);
        }
        upsert("select 'a' as k, 4 as v").await.unwrap();
        assert_eq!(query_as_text(&fixture.target, "select * from copy"), "a 4");
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn postgres_folds_schema_case_and_rejects_long_names() {
    let fixture = SyncFixture::new(Database::sqlite(), Database::postgres());
    fixture.run_sync("select 1 as a", json!({"table": "PUBLIC.copy"})).await.unwrap();
    assert_eq!(fixture.target.count_rows("copy"), 1);
    assert_contains_all(
        &fixture.run_sync("select 1 as a", json!({"table": "t".repeat(64)})).await.unwrap_err(),
        &["63 bytes"],
    );
}
