//! One `ClientSpec` constant for the command-line client of each dialect.

pub(super) mod beeline;
pub(super) mod clickhouse_client;
pub(super) mod mysql;
pub(super) mod psql;
pub(super) mod sqlite3;
pub(super) mod sqlplus;
