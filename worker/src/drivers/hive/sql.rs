//! Hive's string literals, receipt table and time zone query.

use jiff::Timestamp;

use crate::driver::standard_sql;
use crate::driver::time_zone::build_probe_query;

pub fn build_time_zone_query(name_expression: &str, probes: &[Timestamp]) -> String {
    build_probe_query(name_expression, probes, |instant| format!("from_unixtime({})", instant.as_second()))
}

/// Escapes line breaks, because Hive strips comments line by line before it parses strings.
pub fn quote_literal(text: &str) -> String {
    standard_sql::quote_backslash_literal(text)
}

pub fn build_receipt_table_ddl(table: &str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {table} (unused string) \
         PARTITIONED BY (run string, entry string, result string) STORED AS TEXTFILE"
    )
}

pub fn build_receipt_probe(table: &str) -> String {
    format!("ALTER TABLE {table} DROP IF EXISTS PARTITION (run = 'none', entry = 'none', result = 'none')")
}
