//! ClickHouse's string literals, catalog queries and receipt table.

pub use crate::driver::standard_sql::quote_backslash_literal as quote_literal;

pub fn build_case_insensitive_table_lookup(database: Option<&str>, table: &str) -> String {
    let database_condition = match database {
        Some(database) => format!("lowerUTF8(database) = {}", quote_literal(database)),
        None => "database = currentDatabase()".to_owned(),
    };
    let table = quote_literal(table);
    format!("SELECT database, name FROM system.tables WHERE {database_condition} AND lowerUTF8(name) = {table}")
}

pub fn build_receipt_table_ddl(table: &str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {table} \
         (name String, run_id String, expires_at Int64, entry String, result String) \
         ENGINE = MergeTree ORDER BY (name, run_id)"
    )
}
