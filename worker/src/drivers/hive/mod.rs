//! The driver for Hive and other servers with HiveServer2's binary protocol, such as Spark's Thrift server.

mod error;
mod page;
mod receipt_log;
mod session;
mod sink;
mod source;
mod sql;
mod thrift_value;
mod transport;
mod types;

use async_trait::async_trait;
use jiff::Timestamp;
use shared::sql::Dialect;

use crate::driver::{Capabilities, ConnectContext, DbError, Driver, ReceiptStorage, Session, standard_sql};

pub struct HiveDriver;

#[async_trait]
impl Driver for HiveDriver {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(session::HiveSession::connect(context).await?))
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
            qualifies_result_columns: true,
        }
    }

    fn quote_literal(&self, text: &str) -> String {
        sql::quote_literal(text)
    }

    fn quote_normalized_name(&self, name: &str) -> String {
        Dialect::Hive.quote_identifier(name)
    }

    fn build_case_insensitive_table_lookup(&self, _schema: Option<&str>, _table: &str) -> Option<String> {
        None
    }

    fn current_time_query(&self) -> &'static str {
        "SELECT CAST(current_timestamp AS string)"
    }

    fn build_time_zone_query(&self, probes: &[Timestamp]) -> Option<String> {
        // Only Spark has a function for the zone's name.
        Some(sql::build_time_zone_query("''", probes))
    }

    fn receipt_storage(&self) -> ReceiptStorage {
        ReceiptStorage::Log(&receipt_log::HiveReceiptLog)
    }

    fn build_receipt_table_ddl(&self, table: &str) -> String {
        sql::build_receipt_table_ddl(table)
    }

    fn build_receipt_probes(&self, table: &str) -> Vec<String> {
        vec![sql::build_receipt_probe(table)]
    }

    async fn build_receipt_grant(&self, session: &mut dyn Session, table: &str) -> Option<String> {
        let account = standard_sql::query_account_name(session, "SELECT current_user()").await;
        Some(format!("GRANT ALL ON {table} TO USER {}", Dialect::Hive.quote_identifier(&account)))
    }

    async fn check_create_privilege(&self, session: &mut dyn Session, table: &str) -> Result<(), DbError> {
        // EXPLAIN checks privileges without executing the statement.
        let explain = format!("EXPLAIN {}", sql::build_receipt_table_ddl(table));
        standard_sql::run_create_privilege_check(session, &explain).await
    }
}
