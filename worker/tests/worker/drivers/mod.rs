//! Database-specific behaviour of SQL runs.

mod clickhouse;
mod hive;
mod mysql;
mod oracle;
mod postgres;
mod tls;
mod warehouses;
