//! The SQLite driver.

mod error;
mod lock_file;
mod math;
mod session;
mod sink;
mod source;
mod sql;
mod types;

use async_trait::async_trait;
use jiff::Timestamp;
use shared::sql::Dialect;

use crate::driver::{Capabilities, ConnectContext, DbError, Driver, ReceiptStorage, Session, standard_sql};

pub struct SqliteDriver;

#[async_trait]
impl Driver for SqliteDriver {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(session::SqliteSession::open(context)?))
    }

    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            supports_group_commit: true,
            has_non_transactional_tables: false,
            calls_may_commit: false,
            commits_at_script_end: false,
            counts_returned_rows_as_affected: false,
            has_dynamic_typing: true,
            // A run that read from the file while waiting to write would block the current writer's commit.
            supports_concurrent_appends: false,
            is_embedded: true,
            qualifies_result_columns: false,
        }
    }

    fn quote_literal(&self, text: &str) -> String {
        sql::quote_literal(text)
    }

    fn quote_normalized_name(&self, name: &str) -> String {
        Dialect::Sqlite.quote_identifier(name)
    }

    fn build_case_insensitive_table_lookup(&self, _schema: Option<&str>, _table: &str) -> Option<String> {
        None
    }

    fn current_time_query(&self) -> &'static str {
        "SELECT strftime('%Y-%m-%d %H:%M:%f', 'now')"
    }

    fn build_time_zone_query(&self, _probes: &[Timestamp]) -> Option<String> {
        None
    }

    fn receipt_storage(&self) -> ReceiptStorage {
        ReceiptStorage::Table(&sql::SqliteSql)
    }

    fn build_receipt_table_ddl(&self, table: &str) -> String {
        sql::build_receipt_table_ddl(table)
    }

    fn build_receipt_probes(&self, table: &str) -> Vec<String> {
        standard_sql::build_receipt_table_probes(table)
    }

    async fn build_receipt_grant(&self, _session: &mut dyn Session, _table: &str) -> Option<String> {
        None
    }

    async fn check_create_privilege(&self, session: &mut dyn Session, table: &str) -> Result<(), DbError> {
        // DDL is transactional, so the table is created and rolled back.
        standard_sql::run_create_privilege_check(session, &sql::build_receipt_table_ddl(table)).await
    }
}
