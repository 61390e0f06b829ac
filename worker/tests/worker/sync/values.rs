//! Values are copied exactly between every pair of databases. A PostgreSQL database has the reference rows.

use serde_json::json;
use testkit::Database;

use super::{SyncFixture, SyncRunner, build_sync_message, query_as_text};
use crate::fixture::{assert_contains_all, with_fields};

test_on_pairs!(
    [postgres_postgres: postgres -> postgres, postgres_mariadb: postgres -> mariadb, postgres_mysql: postgres -> mysql,
     postgres_sqlite: postgres -> sqlite, mariadb_postgres: mariadb -> postgres, mariadb_mariadb: mariadb -> mariadb,
     mariadb_mysql: mariadb -> mysql, mariadb_sqlite: mariadb -> sqlite, mysql_postgres: mysql -> postgres,
     mysql_mariadb: mysql -> mariadb, mysql_mysql: mysql -> mysql, mysql_sqlite: mysql -> sqlite,
     sqlite_postgres: sqlite -> postgres, sqlite_mariadb: sqlite -> mariadb, sqlite_mysql: sqlite -> mysql,
     sqlite_sqlite: sqlite -> sqlite]
    generated_rows_survive_a_round_trip
);

pub const COLUMN_DEFINITIONS: &str = "\
    id int, flag boolean, small smallint, big bigint, wide numeric(38,6), single real, \
    twice float8, words text, short varchar(20), raw bytea, born date, clock time, wall timestamp, \
    instant timestamptz, token uuid, doc jsonb";
const EDGE_CASE_ROWS: &str = r#"(-1, true, -32768, -9223372036854775808, 12345678901234567890123456789012.345678, 3.4028235e38,
    1.7976931348623157e308, E'茶🍵\t\n\r\\N\\''"${x}', '', '\x00ff5c0a', '0001-01-01', '23:59:59.999999',
    '9999-12-31 23:59:59.999999', '2027-10-31 02:30:00.000001+02', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
    '{"a": [1, null, "\"\\"], "茶": 0.5}'),
    (-2, false, 32767, 9223372036854775807, -0.000001, 0.1, 5e-324, '\N', ' ', '', '9999-12-31', '00:00',
    '0001-01-01', '1969-12-31 23:59:59.5Z', '00000000-0000-0000-0000-000000000000', '"text"')"#;

pub fn generate_row(id: u32, random: &mut fastrand::Rng) -> String {
    let pieces =
        ["a", "Z", " ", "\t", "\n", "\r", "\\", "''", "\"", "\\N", "NULL", "茶", "🍵", "é", "%", "\u{1a}", ",", "0"];
    let mut generate_text =
        |max_length| String::from_iter((0..random.usize(..=max_length)).map(|_| pieces[random.usize(..pieces.len())]));
    let (words, short) = (generate_text(40), generate_text(5));
    let generate_digits = |random: &mut fastrand::Rng, max_length| {
        String::from_iter((0..random.usize(1..=max_length)).map(|_| random.digit(10)))
    };
    let generate_timestamp = |random: &mut fastrand::Rng| {
        let instant = jiff::Timestamp::from_microsecond(random.i64(-2_000_000_000_000_000..4_000_000_000_000_000));
        instant.unwrap().strftime("%F %T%.f").to_string()
    };
    let values = [
        random.bool().to_string(),
        random.i16(..).to_string(),
        (random.i64(..) >> random.u32(..64)).to_string(),
        format!(
            "{}{}.{}",
            if random.bool() { "-" } else { "" },
            generate_digits(random, 32),
            generate_digits(random, 6)
        ),
        format!("{:e}", f32::from_bits(random.u32(..0x7f80_0000))),
        format!("{:e}", -f64::from_bits(random.u64(1..0x7ff0 << 48))),
        words,
        short,
        format!("\\x{}", String::from_iter((0..random.usize(..20)).map(|_| format!("{:02x}", random.u8(..))))),
        generate_timestamp(random)[..10].to_owned(),
        generate_timestamp(random)[11..].to_owned(),
        generate_timestamp(random),
        format!("{}+05:30", generate_timestamp(random)),
        format!("{:032x}", random.u128(..)),
        json!({"n": random.i32(..), "s": "a\\\"\n"}).to_string(),
    ];
    let values = values.map(|value| if random.u8(..10) == 0 { "null".into() } else { format!("'{value}'") });
    format!("({id}, {})", values.join(", "))
}

async fn generated_rows_survive_a_round_trip(fixture: SyncFixture) {
    let (reference, mut random) = (Database::postgres(), fastrand::Rng::with_seed(6));
    let rows = Vec::from_iter((0..700).map(|id| generate_row(id, &mut random))).join(",");
    reference.execute(&format!(
        "create table sent ({COLUMN_DEFINITIONS}); insert into sent values {EDGE_CASE_ROWS}, {rows}"
    ));
    reference.execute("create table returned (like sent)");
    let runner = SyncRunner::new(
        &[("reference", reference.url()), ("source", fixture.source.url()), ("target", fixture.target.url())],
        "",
    );
    let hops = [
        ("reference", "sent", json!({"datasource": "source", "table": "first"})),
        ("source", "first", json!({"datasource": "target", "table": "second", "key": ["id"]})),
        ("target", "second", json!({"datasource": "reference", "table": "returned"})),
    ];
    for (from, table, into) in hops {
        let message =
            with_fields(build_sync_message(&format!("select * from {table}"), into), json!({"datasource": from}));
        assert_eq!(runner.run_message(&message).await.unwrap().rows_affected, 702);
    }
    let differences = "(table sent except table returned) union all (table returned except table sent) order by 1";
    assert_eq!(query_as_text(&reference, &format!("{differences} limit 4")), "");
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn postgres_specific_values_are_copied_or_rejected_by_target() {
    let values =
        ["'NaN'::float8", "'NaN'::numeric", "'infinity'::timestamp", "'0044-03-15 BC'::date", "'12345-01-01'::date"];
    for target in [Database::postgres(), Database::mariadb(), Database::mysql(), Database::sqlite()] {
        let fixture = SyncFixture::new(Database::postgres(), target);
        for (index, value) in values.iter().enumerate() {
            // Excluding a column disables raw mode, so the values are decoded.
            let (sql, table) = (format!("select {value} as v, 1 as other"), format!("t{index}"));
            let result = fixture.run_sync(&sql, json!({"table": table, "exclude": ["other"]})).await;
            match (fixture.target.dialect(), index) {
                ("mysql", _) | ("sqlite", 0) => assert_contains_all(&result.unwrap_err(), &["row 1, column `v`"]),
                _ => assert_eq!(
                    fixture.target.query_value(&format!("select v from {table}")),
                    fixture.source.query_value(&sql)
                ),
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs a database server"]
async fn mysql_specific_values_are_copied_or_rejected_by_target() {
    let rows = "create table t (big bigint unsigned, bits bit(64), single float, zero date, nul text, span time);
        insert into t values (18446744073709551615, 18446744073709551615, 1.2345678, '0000-00-00', 'a\\0b', '-838:59:59')";
    for target in [Database::postgres(), Database::mariadb(), Database::sqlite()] {
        let fixture = SyncFixture::new(Database::mariadb(), target);
        fixture.source.execute(rows);
        fixture.run_sync("select big, bits, single from t", json!({})).await.unwrap();
        assert_eq!(
            query_as_text(&fixture.target, "select * from copy"),
            "18446744073709551615 18446744073709551615 1.2345678"
        );
        for column in ["zero", "nul", "span"] {
            let sql = format!("select {column} from t");
            let result = fixture.run_sync(&sql, json!({"table": format!("t_{column}")})).await;
            if fixture.target.dialect() == "postgres" {
                assert_contains_all(&result.unwrap_err(), &[&format!("row 1, column `{column}`")]);
            } else {
                assert_eq!(
                    fixture.target.query_value(&format!("select * from t_{column}")),
                    fixture.source.query_value(&sql)
                );
            }
        }
    }
}

#[tokio::test]
async fn sqlite_keeps_the_storage_class_of_each_value() {
    let fixture = SyncFixture::new(Database::sqlite(), Database::sqlite());
    fixture
        .source
        .execute("create table t (a, b int); insert into t values (1, 'x'), ('1', 1.5), (1.0, x'ff'), (x'31', 2)");
    fixture.run_sync("select * from t", json!({})).await.unwrap();
    let select_quoted = |table| format!("select quote(a), quote(b) from {table}");
    assert_eq!(
        query_as_text(&fixture.target, &select_quoted("copy")),
        query_as_text(&fixture.source, &select_quoted("t"))
    );
}
