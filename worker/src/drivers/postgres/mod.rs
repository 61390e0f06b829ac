//! The PostgreSQL driver.

mod binary;
mod connection;
mod error;
mod pooler;
mod script;
mod session;
mod sink;
mod source;
mod sql;
mod types;

use async_trait::async_trait;
use jiff::Timestamp;
use shared::sql::Dialect;

use crate::driver::time_zone::build_probe_query;
use crate::driver::{Capabilities, ConnectContext, DbError, Driver, ReceiptStorage, Session, standard_sql};

pub struct PostgresDriver;

#[async_trait]
impl Driver for PostgresDriver {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(session::PostgresSession::connect(context).await?))
    }

    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            supports_group_commit: true,
            has_non_transactional_tables: false,
            calls_may_commit: false,
            commits_at_script_end: false,
            counts_returned_rows_as_affected: true,
            has_dynamic_typing: false,
            supports_concurrent_appends: true,
            is_embedded: false,
            qualifies_result_columns: false,
        }
    }

    fn quote_literal(&self, text: &str) -> String {
        sql::quote_literal(text)
    }

    fn quote_normalized_name(&self, name: &str) -> String {
        Dialect::Postgres.quote_identifier(name)
    }

    fn build_case_insensitive_table_lookup(&self, _schema: Option<&str>, _table: &str) -> Option<String> {
        None
    }

    fn current_time_query(&self) -> &'static str {
        "SELECT to_char(localtimestamp, 'YYYY-MM-DD HH24:MI:SS.US')"
    }

    fn build_time_zone_query(&self, probes: &[Timestamp]) -> Option<String> {
        let format_local_time = |instant| format!("to_char(timestamptz '{instant}', 'YYYY-MM-DD HH24:MI:SS')");
        Some(build_probe_query("current_setting('TimeZone')", probes, format_local_time))
    }

    fn receipt_storage(&self) -> ReceiptStorage {
        ReceiptStorage::Table(&sql::PostgresSql)
    }

    fn build_receipt_table_ddl(&self, table: &str) -> String {
        sql::build_receipt_table_ddl(table)
    }

    fn build_receipt_probes(&self, table: &str) -> Vec<String> {
        standard_sql::build_receipt_table_probes(table)
    }

    async fn build_receipt_grant(&self, session: &mut dyn Session, table: &str) -> Option<String> {
        let account = standard_sql::query_account_name(session, "SELECT current_user").await;
        let account = Dialect::Postgres.quote_identifier(&account);
        Some(format!("GRANT {} ON {table} TO {account}", standard_sql::RECEIPT_TABLE_PRIVILEGES))
    }

    async fn check_create_privilege(&self, session: &mut dyn Session, table: &str) -> Result<(), DbError> {
        // DDL is transactional, so the table is created and rolled back.
        standard_sql::run_create_privilege_check(session, &sql::build_receipt_table_ddl(table)).await
    }
}
