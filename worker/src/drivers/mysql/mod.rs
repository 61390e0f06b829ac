//! The MySQL and MariaDB driver.

mod collation_conflicts;
mod error;
mod session;
mod sink;
mod source;
mod sql;
mod time_zone;
mod types;
mod writer;

use async_trait::async_trait;
use jiff::Timestamp;
use shared::sql::Dialect;

use crate::driver::time_zone::build_probe_query;
use crate::driver::{Capabilities, ConnectContext, DbError, Driver, ReceiptStorage, Session, standard_sql};

pub struct MysqlDriver;

#[async_trait]
impl Driver for MysqlDriver {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(session::MysqlSession::connect(context).await?))
    }

    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            supports_group_commit: true,
            has_non_transactional_tables: true,
            calls_may_commit: false,
            commits_at_script_end: false,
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
        Dialect::Mysql.quote_identifier(name)
    }

    fn build_case_insensitive_table_lookup(&self, schema: Option<&str>, table: &str) -> Option<String> {
        Some(sql::build_case_insensitive_table_lookup(schema, table))
    }

    fn current_time_query(&self) -> &'static str {
        "SELECT now(6)"
    }

    fn build_time_zone_query(&self, probes: &[Timestamp]) -> Option<String> {
        let name = "IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)";
        Some(build_probe_query(name, probes, |instant| format!("FROM_UNIXTIME({})", instant.as_second())))
    }

    fn receipt_storage(&self) -> ReceiptStorage {
        ReceiptStorage::Table(&sql::MysqlSql)
    }

    fn build_receipt_table_ddl(&self, table: &str) -> String {
        sql::build_receipt_table_ddl(table)
    }

    fn build_receipt_probes(&self, table: &str) -> Vec<String> {
        standard_sql::build_receipt_table_probes(table)
    }

    async fn build_receipt_grant(&self, session: &mut dyn Session, table: &str) -> Option<String> {
        let account = sql::quote_account(&standard_sql::query_account_name(session, "SELECT current_user").await);
        Some(format!("GRANT {} ON {table} TO {account}", standard_sql::RECEIPT_TABLE_PRIVILEGES))
    }

    async fn check_create_privilege(&self, session: &mut dyn Session, table: &str) -> Result<(), DbError> {
        // DDL cannot be rolled back, but PREPARE checks privileges without executing it.
        let ddl = sql::quote_literal(&sql::build_receipt_table_ddl(table));
        standard_sql::run_create_privilege_check(session, &format!("PREPARE privilege_check FROM {ddl}")).await
    }
}
