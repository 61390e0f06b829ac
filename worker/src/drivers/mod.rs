//! One implementation of [`Driver`] for each database, and the Redis sink.
//!
//! In each directory, `mod.rs` implements `Driver`, `session.rs` the connection, `source.rs` and `sink.rs` the two
//! sides of a sync, `types.rs` the type mapping, `sql.rs` the internal SQL and `error.rs` the error classification.

mod clickhouse;
mod hive;
mod mysql;
mod oracle;
mod postgres;
pub mod redis;
mod sqlite;

use shared::sql::Dialect;

use crate::driver::Driver;

pub fn get_driver(dialect: Dialect) -> &'static dyn Driver {
    match dialect {
        Dialect::Postgres => &postgres::PostgresDriver,
        Dialect::Mysql => &mysql::MysqlDriver,
        Dialect::Sqlite => &sqlite::SqliteDriver,
        Dialect::Clickhouse => &clickhouse::ClickhouseDriver,
        Dialect::Hive => &hive::HiveDriver,
        Dialect::Oracle => &oracle::OracleDriver,
    }
}

#[cfg(test)]
mod tests {
    use shared::sql::{Lexer, TokenKind};

    use super::*;
    use crate::driver::ReceiptStorage;

    #[test]
    fn receipt_table_is_used_exactly_where_the_dialect_has_transactions() {
        for dialect in Dialect::ALL {
            let driver = get_driver(dialect);
            let has_receipt_table = matches!(driver.receipt_storage(), ReceiptStorage::Table(_));
            assert_eq!(has_receipt_table, dialect.has_transactions(), "{dialect}");
            let capabilities = driver.capabilities();
            assert!(has_receipt_table || !capabilities.supports_group_commit);
        }
    }

    #[test]
    fn quoted_literal_cannot_end_early() {
        for dialect in Dialect::ALL {
            for text in ["", "it's", r"a\", r"\'; drop table t; --", "a\n-- b"] {
                let literal = get_driver(dialect).quote_literal(text);
                let tokens: Vec<_> = Lexer::new(&literal, dialect).collect();
                // MySQL's hexadecimal literal is the word `x` followed by a string.
                let (last, prefix) = tokens.split_last().unwrap();
                assert!(matches!(last.kind, TokenKind::String(_)) && last.is_terminated, "{dialect}: {literal}");
                assert!(prefix.iter().all(|token| token.is("x")), "{dialect}: {literal}");
            }
        }
    }
}
