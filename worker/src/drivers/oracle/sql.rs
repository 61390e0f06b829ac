//! Oracle's string literals and receipt SQL.

use itertools::Itertools;

use crate::driver::{ReceiptTableSql, standard_sql};

const MAX_LITERAL_BYTES: usize = 4000;
/// This many characters never exceed `MAX_LITERAL_BYTES`.
const CHARS_PER_CLOB_CHUNK: usize = 1000;

/// Returns 0 if the account may not create tables.
pub const SELECT_CREATE_PRIVILEGE: &str =
    "SELECT max(instr(privilege, 'CREATE TABLE') + instr(privilege, 'CREATE ANY TABLE')) FROM session_privs";

/// Formats text that is too long for one literal as a concatenation of CLOBs.
pub fn quote_literal(text: &str) -> String {
    if text.len() <= MAX_LITERAL_BYTES {
        return standard_sql::quote_literal(text);
    }
    let format_chunk = |chunk: &[char]| format!("TO_CLOB({})", standard_sql::quote_literal(&String::from_iter(chunk)));
    text.chars().collect_vec().chunks(CHARS_PER_CLOB_CHUNK).map(format_chunk).join("||")
}

pub fn build_receipt_table_ddl(table: &str) -> String {
    format!("CREATE TABLE {table} {}", standard_sql::format_receipt_columns("varchar2(255)", "number(19)", "clob"))
}

pub struct OracleSql;

/// An Oracle session cannot set its own idle timeout.
impl ReceiptTableSql for OracleSql {
    fn build_transaction_idle_timeout(&self, _seconds: u64) -> Option<String> {
        None
    }

    fn build_session_idle_timeout(&self, _seconds: u64) -> Option<String> {
        None
    }

    fn group_commit_setup(&self) -> Option<&'static str> {
        None
    }

    /// An `IN` list may have at most 1,000 items.
    fn transactional_ddl_probe(&self) -> Option<&'static str> {
        None
    }

    fn ddl_atomicity_query(&self) -> Option<&'static str> {
        None
    }

    fn prune_limit_clause(&self) -> &'static str {
        "FETCH FIRST 1000 ROWS ONLY"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_literal_is_split_between_characters() {
        assert_eq!(quote_literal(&"a".repeat(4000)).len(), 4002);
        let expected = format!("TO_CLOB('{}')||TO_CLOB('a''b')", "🍵".repeat(1000));
        assert_eq!(quote_literal(&format!("{}a'b", "🍵".repeat(1000))), expected);
    }
}
