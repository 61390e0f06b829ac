//! MySQL's string literals, catalog queries, receipt SQL and merge SQL.

use itertools::Itertools;
use shared::sql::Dialect;

use crate::driver::lock::find_max_idle_timeout;
use crate::driver::merge::{Merge, MergeSql};
use crate::driver::{ConcurrencyLock, ReceiptTableSql, standard_sql};

/// Uses a hexadecimal literal if necessary, since its value does not depend on `NO_BACKSLASH_ESCAPES`.
pub fn quote_literal(text: &str) -> String {
    if text.contains(['\'', '\\']) {
        format!("x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
    } else {
        format!("'{text}'")
    }
}

/// Adds a character set introducer, so that a hexadecimal literal is compared as text rather than as bytes.
pub fn quote_utf8_literal(text: &str) -> String {
    format!("_utf8mb4 {}", quote_literal(text))
}

/// Quotes an `account` of the form `user@host` for GRANT.
pub fn quote_account(account: &str) -> String {
    match account.rsplit_once('@') {
        Some((user, host)) => format!("{}@{}", quote_literal(user), quote_literal(host)),
        None => Dialect::Mysql.quote_identifier(account),
    }
}

pub fn build_case_insensitive_table_lookup(schema: Option<&str>, table: &str) -> String {
    let schema_condition = match schema {
        Some(schema) => format!("lower(table_schema) = {}", quote_literal(schema)),
        None => "table_schema = database()".to_owned(),
    };
    format!(
        "SELECT table_schema, table_name FROM information_schema.tables \
         WHERE {schema_condition} AND lower(table_name) = {}",
        quote_literal(table)
    )
}

pub fn build_receipt_table_ddl(table: &str) -> String {
    let columns = standard_sql::format_receipt_columns("varbinary(255)", "bigint", "mediumblob");
    format!("CREATE TABLE IF NOT EXISTS {table} {columns} ENGINE = InnoDB")
}

/// Builds statements that return one column for each of `locks`, which is NULL if it has no free slot. Lock names are
/// global to the server, so they include the database.
pub fn build_lock_query(locks: &[ConcurrencyLock]) -> String {
    let format_case =
        |slot| format!("WHEN GET_LOCK(CONCAT('sqlstamp {slot} ', IFNULL(CRC32(DATABASE()), 0)), 0) THEN 1");
    let format_column = |lock: &ConcurrencyLock| format!("CASE {} END", lock.slots.clone().map(format_case).join(" "));
    let idle_timeout = MysqlSql.build_session_idle_timeout(find_max_idle_timeout(locks)).unwrap_or_default();
    format!("{idle_timeout};SELECT {}", locks.iter().map(format_column).join(", "))
}

pub struct MysqlSql;

impl ReceiptTableSql for MysqlSql {
    /// MySQL has no timeout that is scoped to a transaction.
    fn build_transaction_idle_timeout(&self, seconds: u64) -> Option<String> {
        self.build_session_idle_timeout(seconds)
    }

    fn build_session_idle_timeout(&self, seconds: u64) -> Option<String> {
        Some(format!("SET SESSION wait_timeout = {seconds}"))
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

impl MergeSql for MysqlSql {
    fn build_delete_staged(&self, merge: &Merge, condition: &str) -> String {
        format!("DELETE s FROM {} s JOIN {} t ON {condition}", merge.staging_table, merge.spec.table)
    }

    fn build_select_matching_key(&self, merge: &Merge) -> String {
        format!("SELECT 1 FROM {} LIMIT 1", merge.format_inner_join())
    }

    fn build_update_matched(&self, merge: &Merge) -> String {
        let (key_join, assignments) = (merge.format_key_join(), merge.format_assignments("t."));
        format!("UPDATE {} t JOIN {} s ON {key_join} SET {assignments}", merge.spec.table, merge.staging_table)
    }

    fn build_insert_all(&self, merge: &Merge) -> String {
        merge.build_insert_select("")
    }

    /// Deletes the matched rows from the staging table, since an outer join is quadratic on a table without an index.
    fn build_insert_unmatched(&self, merge: &Merge) -> Vec<String> {
        vec![self.build_delete_staged(merge, &merge.format_key_join()), self.build_insert_all(merge)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn account_is_split_at_the_last_at_sign() {
        assert_eq!(quote_account("a@b@%"), "'a@b'@'%'");
        assert_eq!(quote_account("o'b@localhost"), "x'6f2762'@'localhost'");
    }
}
