//! SQL that several databases accept unchanged. Each driver opts in by calling these functions.

use super::error::{DbError, DbErrorKind};
use super::session::{Session, TransactionMode};

/// The privileges that reading, writing and pruning a receipt table require.
pub const RECEIPT_TABLE_PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE";

/// Quotes `text` for a database in which a backslash is an ordinary character.
pub fn quote_literal(text: &str) -> String {
    if text.contains('\'') { format!("'{}'", text.replace('\'', "''")) } else { format!("'{text}'") }
}

/// Quotes `text` with backslash escapes, on a single line.
pub fn quote_backslash_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n").replace('\r', r"\r"))
}

/// Formats the parenthesized column list of the receipt table. `key_type` must compare byte for byte.
pub fn format_receipt_columns(key_type: &str, bigint_type: &str, text_type: &str) -> String {
    format!(
        "(name {key_type} NOT NULL, run_id {key_type} NOT NULL, work_hash {key_type} NOT NULL, \
         expires_at {bigint_type} NOT NULL, rows_affected {bigint_type}, result {text_type}, round integer, \
         steps integer, PRIMARY KEY (name, run_id))"
    )
}

pub fn build_insert_probe(table: &str) -> String {
    format!("INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0")
}

pub fn build_receipt_table_probes(table: &str) -> Vec<String> {
    vec![build_insert_probe(table), format!("UPDATE {table} SET steps = NULL WHERE 1 = 0")]
}

/// Returns the account name that `sql` selects, or an empty string on an error, since the name is only for a hint.
pub async fn query_account_name(session: &mut dyn Session, sql: &str) -> String {
    session.query_value(sql).await.ok().flatten().unwrap_or_default()
}

/// Runs `sql` in a transaction that is rolled back. `sql` reports a missing privilege by failing or by returning 0.
pub async fn run_create_privilege_check(session: &mut dyn Session, sql: &str) -> Result<(), DbError> {
    session.begin(TransactionMode::ReadWrite, &[]).await?;
    let result = session.query_value(sql).await;
    session.rollback().await;
    match result?.as_deref() {
        Some("0") => Err(DbError::new(DbErrorKind::PermissionDenied, "the account may not create the table")),
        _ => Ok(()),
    }
}
