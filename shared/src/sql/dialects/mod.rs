//! One `DialectSpec` constant for each dialect.

pub(super) mod clickhouse;
pub(super) mod hive;
pub(super) mod mysql;
pub(super) mod oracle;
pub(super) mod postgres;
pub(super) mod sqlite;
