//! The ClickHouse driver.

mod error;
mod http;
mod output;
mod receipt_log;
mod session;
mod settings;
mod sink;
mod source;
mod sql;
mod tsv;
mod types;

use async_trait::async_trait;
use jiff::Timestamp;
use shared::sql::Dialect;

use crate::driver::{
    Capabilities, ConnectContext, DbError, DbErrorKind, Driver, ReceiptStorage, Session, standard_sql,
};

pub struct ClickhouseDriver;

#[async_trait]
impl Driver for ClickhouseDriver {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(session::ClickhouseSession::connect(context).await?))
    }

    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            supports_group_commit: false,
            has_non_transactional_tables: false,
            calls_may_commit: false,
            commits_at_script_end: false,
            counts_returned_rows_as_affected: false,
            has_dynamic_typing: false,
            supports_concurrent_appends: false,
            is_embedded: false,
            qualifies_result_columns: false,
        }
    }

    fn quote_literal(&self, text: &str) -> String {
        sql::quote_literal(text)
    }

    fn quote_normalized_name(&self, name: &str) -> String {
        Dialect::Clickhouse.quote_identifier(name)
    }

    fn build_case_insensitive_table_lookup(&self, schema: Option<&str>, table: &str) -> Option<String> {
        Some(sql::build_case_insensitive_table_lookup(schema, table))
    }

    fn current_time_query(&self) -> &'static str {
        "SELECT toString(now())"
    }

    fn build_time_zone_query(&self, _probes: &[Timestamp]) -> Option<String> {
        Some("SELECT timezone()".into())
    }

    fn receipt_storage(&self) -> ReceiptStorage {
        ReceiptStorage::Log(&receipt_log::ClickhouseReceiptLog)
    }

    fn build_receipt_table_ddl(&self, table: &str) -> String {
        sql::build_receipt_table_ddl(table)
    }

    fn build_receipt_probes(&self, table: &str) -> Vec<String> {
        vec![standard_sql::build_insert_probe(table)]
    }

    async fn build_receipt_grant(&self, session: &mut dyn Session, table: &str) -> Option<String> {
        let account = standard_sql::query_account_name(session, "SELECT currentUser()").await;
        let account = Dialect::Clickhouse.quote_identifier(&account);
        Some(format!("GRANT SELECT, INSERT, ALTER DELETE ON {table} TO {account}"))
    }

    async fn check_create_privilege(&self, session: &mut dyn Session, table: &str) -> Result<(), DbError> {
        let check_grant = format!("CHECK GRANT CREATE TABLE, SELECT, INSERT ON {table}");
        match standard_sql::run_create_privilege_check(session, &check_grant).await {
            // Older servers do not support CHECK GRANT.
            Err(error) if error.kind == DbErrorKind::Permanent => Ok(()),
            result => result,
        }
    }
}
