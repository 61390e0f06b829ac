//! Integration tests of the worker against real databases, with the embedded broker.

/// Generates a test for each listed `async fn(Fixture)` on every transactional database, and through PgBouncer.
macro_rules! test_on_every_database {
    ($($case:ident),+ $(,)?) => {
        test_on_direct_connections!($($case),+);
        test_on_servers!([pgbouncer] $($case),+);
    };
}

/// Generates a test for each listed `async fn(Fixture)` on PostgreSQL, MariaDB, MySQL and SQLite.
macro_rules! test_on_direct_connections {
    ($($case:ident),+ $(,)?) => {
        test_on_servers!([postgres, mariadb, mysql] $($case),+);
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                super::$case(crate::fixture::Fixture::new(testkit::Database::sqlite())).await;
            })+
        }
    };
}

/// Generates an ignored test for each listed `async fn(Fixture)` on each listed `testkit::Database` constructor.
macro_rules! test_on_servers {
    ([] $($case:ident),+) => {};
    ([$server:ident $(, $other_servers:ident)*] $($case:ident),+ $(,)?) => {
        mod $server {
            $(#[tokio::test]
            #[ignore = "needs a database server"]
            async fn $case() {
                super::$case(crate::fixture::Fixture::new(testkit::Database::$server())).await;
            })+
        }
        test_on_servers!([$($other_servers),*] $($case),+);
    };
}

mod append_log;
mod concurrency;
mod consumer;
mod drivers;
mod engines;
mod fixture;
mod in_doubt;
mod pooler;
mod reconciliation;
mod scripts;
mod shared_receipts;
mod sync;
mod time_zones;
