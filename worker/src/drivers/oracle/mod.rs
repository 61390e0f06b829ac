//! The Oracle driver.

mod error;
mod names;
mod session;
mod sink;
mod source;
mod sql;
mod types;
mod values;

use async_trait::async_trait;
use jiff::Timestamp;
use shared::sql::Dialect;

use crate::driver::{Capabilities, ConnectContext, DbError, Driver, ReceiptStorage, Session, standard_sql};

pub struct OracleDriver;

#[async_trait]
impl Driver for OracleDriver {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(session::OracleSession::connect(context).await?))
    }

    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            supports_group_commit: false,
            has_non_transactional_tables: false,
            calls_may_commit: true,
            commits_at_script_end: true,
            counts_returned_rows_as_affected: false,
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
        if name.contains(char::is_uppercase) {
            Dialect::Oracle.quote_identifier(name)
        } else {
            names::quote_if_needed(&name.to_uppercase())
        }
    }

    fn build_case_insensitive_table_lookup(&self, _schema: Option<&str>, _table: &str) -> Option<String> {
        None
    }

    fn current_time_query(&self) -> &'static str {
        "SELECT to_char(sysdate, 'YYYY-MM-DD HH24:MI:SS') FROM dual"
    }

    fn build_time_zone_query(&self, _probes: &[Timestamp]) -> Option<String> {
        Some("SELECT sessiontimezone FROM dual".into())
    }

    fn receipt_storage(&self) -> ReceiptStorage {
        ReceiptStorage::Table(&sql::OracleSql)
    }

    fn build_receipt_table_ddl(&self, table: &str) -> String {
        sql::build_receipt_table_ddl(table)
    }

    fn build_receipt_probes(&self, table: &str) -> Vec<String> {
        standard_sql::build_receipt_table_probes(table)
    }

    async fn build_receipt_grant(&self, session: &mut dyn Session, table: &str) -> Option<String> {
        let account = standard_sql::query_account_name(session, "SELECT user FROM dual").await;
        let account = Dialect::Oracle.quote_identifier(&account);
        Some(format!("GRANT {} ON {table} TO {account}", standard_sql::RECEIPT_TABLE_PRIVILEGES))
    }

    async fn check_create_privilege(&self, session: &mut dyn Session, _table: &str) -> Result<(), DbError> {
        standard_sql::run_create_privilege_check(session, sql::SELECT_CREATE_PRIVILEGE).await
    }
}
