//! PostgreSQL's string literals, receipt SQL and merge SQL.

use itertools::Itertools;

use crate::driver::merge::{Merge, MergeSql};
use crate::driver::{ConcurrencyLock, ReceiptTableSql, standard_sql};

/// Identifies a backend in `pg_stat_activity`. The process id alone could be reused by a later session.
const BACKEND_ID_EXPRESSION: &str = "pid || ' ' || extract(epoch from backend_start)";

pub fn build_backend_id_query() -> String {
    format!("SELECT {BACKEND_ID_EXPRESSION} FROM pg_catalog.pg_stat_activity WHERE pid = pg_backend_pid()")
}

/// Builds a query that calls `function` with the process id of the backend, and returns no row if it has ended.
pub fn build_signal_query(function: &str, backend_id: &str) -> String {
    let backend_id = quote_literal(backend_id);
    format!("SELECT {function}(pid) FROM pg_catalog.pg_stat_activity WHERE {BACKEND_ID_EXPRESSION} = {backend_id}")
}

/// Uses an escape string if necessary, since its value does not depend on `standard_conforming_strings`.
pub fn quote_literal(text: &str) -> String {
    if text.contains(['\'', '\\']) {
        format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
    } else {
        format!("'{text}'")
    }
}

pub fn build_receipt_table_ddl(table: &str) -> String {
    let columns = standard_sql::format_receipt_columns("text COLLATE \"C\"", "bigint", "text");
    format!("CREATE TABLE IF NOT EXISTS {table} {columns}")
}

/// Formats one column for each of `locks`: the first slot that `lock_function` acquires, or NULL.
pub fn format_lock_columns(locks: &[ConcurrencyLock], lock_function: &str) -> String {
    let format_column = |lock: &ConcurrencyLock| {
        let cases = lock.slots.clone().map(|slot| format!("WHEN {lock_function}({slot}) THEN {slot}")).join(" ");
        format!("CASE {cases} END")
    };
    locks.iter().map(format_column).join(", ")
}

pub struct PostgresSql;

impl ReceiptTableSql for PostgresSql {
    fn build_transaction_idle_timeout(&self, seconds: u64) -> Option<String> {
        Some(format!("SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"))
    }

    /// Selects from `pg_settings`, because `idle_session_timeout` does not exist before PostgreSQL 14.
    fn build_session_idle_timeout(&self, seconds: u64) -> Option<String> {
        Some(format!(
            "SELECT set_config(name, '{seconds}s', false) FROM pg_settings \
             WHERE name IN ('idle_in_transaction_session_timeout', 'idle_session_timeout')"
        ))
    }

    /// The lock timeout expires before the server's deadlock detection. Immediate constraint checks prevent one run
    /// from resolving another run's deferred violation.
    fn group_commit_setup(&self) -> Option<&'static str> {
        Some("SET LOCAL lock_timeout = '100ms';SET CONSTRAINTS ALL IMMEDIATE")
    }

    /// CockroachDB and others commit before DDL, which PostgreSQL does not.
    fn transactional_ddl_probe(&self) -> Option<&'static str> {
        Some("DROP TABLE IF EXISTS sqlstamp_absent_table")
    }

    fn ddl_atomicity_query(&self) -> Option<&'static str> {
        Some("SELECT current_setting('strict_ddl_atomicity', true)")
    }

    fn prune_limit_clause(&self) -> &'static str {
        "LIMIT 5000"
    }
}

impl MergeSql for PostgresSql {
    fn build_delete_staged(&self, merge: &Merge, condition: &str) -> String {
        format!("DELETE FROM {} s USING {} t WHERE {condition}", merge.staging_table, merge.spec.table)
    }

    fn build_select_matching_key(&self, merge: &Merge) -> String {
        format!("SELECT 1 FROM {} LIMIT 1", merge.format_inner_join())
    }

    /// Skips unchanged rows, which the server would otherwise rewrite. `*<>` compares bytes, so it supports every type.
    fn build_update_matched(&self, merge: &Merge) -> String {
        let [old, new] = ["t", "s"].map(|alias| merge.format_qualified_columns(alias, merge.spec.non_key_indexes()));
        format!("{} AND ROW({old})::record *<> ROW({new})::record", merge.build_update_from())
    }

    fn build_insert_all(&self, merge: &Merge) -> String {
        merge.build_insert_select(" OVERRIDING SYSTEM VALUE")
    }

    fn build_insert_unmatched(&self, merge: &Merge) -> Vec<String> {
        vec![merge.add_anti_join(&self.build_insert_all(merge))]
    }
}

#[cfg(test)]
mod tests {
    use shared::sql::Dialect;

    use super::*;
    use crate::data::{DataType, LoadSpec};

    #[test]
    fn merge_updates_only_changed_rows_and_inserts_by_anti_join() {
        let spec = LoadSpec::for_test(Dialect::Sqlite, &[("k", DataType::BIGINT), ("v", DataType::TEXT)]);
        let merge = Merge { dialect: Dialect::Postgres, spec: &spec, staging_table: "stage" };
        assert_eq!(
            PostgresSql.build_update_matched(&merge).replace('"', ""),
            "UPDATE orders AS t SET v = s.v FROM stage s WHERE t.k = s.k AND ROW(t.v)::record *<> ROW(s.v)::record"
        );
        assert_eq!(
            PostgresSql.build_insert_unmatched(&merge).concat().replace('"', ""),
            "INSERT INTO orders (k, v) OVERRIDING SYSTEM VALUE SELECT s.k, s.v FROM stage s \
             LEFT JOIN orders t ON t.k = s.k WHERE t.k IS NULL ORDER BY s.k"
        );
    }
}
