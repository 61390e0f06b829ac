//! Quoting and case folding of Oracle identifiers.

use shared::sql::Dialect;

const RESERVED_WORDS: &str = "\
    ACCESS ADD ALL ALTER AND ANY AS ASC AUDIT BETWEEN BY CHAR CHECK CLUSTER COLUMN COMMENT COMPRESS CONNECT CREATE \
    CURRENT DATE DECIMAL DEFAULT DELETE DESC DISTINCT DROP ELSE EXCLUSIVE EXISTS FILE FLOAT FOR FROM GRANT GROUP \
    HAVING IDENTIFIED IMMEDIATE IN INCREMENT INDEX INITIAL INSERT INTEGER INTERSECT INTO IS LEVEL LIKE LOCK LONG \
    MAXEXTENTS MINUS MLSLABEL MODE MODIFY NOAUDIT NOCOMPRESS NOT NOWAIT NULL NUMBER OF OFFLINE ON ONLINE OPTION OR \
    ORDER PCTFREE PRIOR PUBLIC RAW RENAME RESOURCE REVOKE ROW ROWID ROWNUM ROWS SELECT SESSION SET SHARE SIZE \
    SMALLINT START SUCCESSFUL SYNONYM SYSDATE TABLE THEN TO TRIGGER UID UNION UNIQUE UPDATE USER VALIDATE VALUES \
    VARCHAR VARCHAR2 VIEW WHENEVER WHERE WITH";

/// Formats `name`, which is spelled as in the data dictionary, for use in SQL.
pub fn quote_if_needed(name: &str) -> String {
    let is_valid_unquoted = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        && !RESERVED_WORDS.split(' ').any(|word| word == name);
    if is_valid_unquoted { name.to_owned() } else { Dialect::Oracle.quote_identifier(name) }
}

/// Converts `name` to upper case, as Oracle does for an unquoted identifier, unless it has special characters.
pub fn fold_case(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        name.to_ascii_uppercase()
    } else {
        name.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folded_name_is_quoted_only_if_reserved_or_irregular() {
        let names = ["order_id", "date", "1st", "unit price"].map(|name| quote_if_needed(&fold_case(name)));
        assert_eq!(names, ["ORDER_ID", "\"DATE\"", "\"1ST\"", "\"unit price\""]);
    }
}
