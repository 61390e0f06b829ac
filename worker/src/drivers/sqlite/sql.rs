//! SQLite's string literals, receipt SQL and merge SQL.

use crate::driver::merge::{Merge, MergeSql};
pub use crate::driver::standard_sql::quote_literal;
use crate::driver::{ReceiptTableSql, standard_sql};

pub fn build_receipt_table_ddl(table: &str) -> String {
    let columns = standard_sql::format_receipt_columns("text", "bigint", "text");
    format!("CREATE TABLE IF NOT EXISTS {table} {columns} WITHOUT ROWID")
}

pub struct SqliteSql;

/// SQLite needs no idle timeouts, because the operating system releases the locks of a process that exits.
impl ReceiptTableSql for SqliteSql {
    fn build_transaction_idle_timeout(&self, _seconds: u64) -> Option<String> {
        None
    }

    fn build_session_idle_timeout(&self, _seconds: u64) -> Option<String> {
        None
    }

    fn group_commit_setup(&self) -> Option<&'static str> {
        None
    }

    fn transactional_ddl_probe(&self) -> Option<&'static str> {
        None
    }

    fn ddl_atomicity_query(&self) -> Option<&'static str> {
        None
    }

    fn prune_limit_clause(&self) -> &'static str {
        "LIMIT 5000"
    }
}

impl MergeSql for SqliteSql {
    fn build_delete_staged(&self, merge: &Merge, condition: &str) -> String {
        let (staging_table, table) = (merge.staging_table, &merge.spec.table);
        format!(
            "DELETE FROM {staging_table} WHERE rowid IN \
             (SELECT s.rowid FROM {staging_table} s JOIN {table} t ON {condition})"
        )
    }

    fn build_select_matching_key(&self, merge: &Merge) -> String {
        format!("SELECT 1 FROM {} LIMIT 1", merge.format_inner_join())
    }

    fn build_update_matched(&self, merge: &Merge) -> String {
        merge.build_update_from()
    }

    fn build_insert_all(&self, merge: &Merge) -> String {
        merge.build_insert_select("")
    }

    fn build_insert_unmatched(&self, merge: &Merge) -> Vec<String> {
        vec![merge.add_anti_join(&self.build_insert_all(merge))]
    }
}
