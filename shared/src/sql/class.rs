//! Statement classes, and the keyword rules that several dialects share.
//!
//! A misclassification is safe where the server detects it: a read-only transaction rejects a "read" that writes, and
//! PostgreSQL rejects a statement that cannot run in a transaction. Each dialect chooses the class of an unknown
//! statement accordingly.

/// The effect of one statement on data, the session and the transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatementClass {
    Read,
    /// Changes only the session, as SET and USE do.
    Session,
    /// A session change that works only before the transaction's first query.
    TransactionSetup,
    /// Changes data, and rolls back with its transaction.
    Write,
    /// Runs procedural code, which may commit.
    Call,
    Begin,
    Commit,
    Rollback,
    /// Commits implicitly, or is rejected inside a transaction.
    NonTransactional,
}

/// The input of a dialect's classifier.
pub struct Keywords<'a> {
    /// The statement's first four tokens in lower case, padded with empty strings.
    pub leading: [&'a str; 4],
    /// Returns whether any of the given words or symbols is a token of the statement.
    pub contains_any: &'a dyn Fn(&[&str]) -> bool,
    /// Returns whether the two given words are consecutive tokens of the statement.
    pub contains_pair: &'a dyn Fn(&str, &str) -> bool,
}

pub(super) const DML_KEYWORDS: [&str; 5] = ["insert", "update", "delete", "merge", "replace"];

/// The first words of MySQL and Oracle statements that commit implicitly, or act outside any transaction.
#[rustfmt::skip]
pub(super) const IMPLICIT_COMMIT_KEYWORDS: &[&str] = &[
    "administer", "alter", "analyze", "associate", "audit", "backup", "binlog", "cache", "change", "check", "checksum",
    "clone", "comment", "create", "disassociate", "drop", "flashback", "flush", "grant", "handler", "import", "install",
    "kill", "load", "lock", "noaudit", "optimize", "purge", "rename", "repair", "reset", "restart", "revoke",
    "shutdown", "start", "stop", "truncate", "uninstall", "unlock", "xa",
];

/// Classifies DML and transaction control statements, for a database that has transactions.
pub(super) fn classify_dml_or_transaction_control(keywords: &Keywords) -> Option<StatementClass> {
    use StatementClass::*;
    Some(match keywords.leading {
        [first, ..] if DML_KEYWORDS.contains(&first) => Write,
        ["begin", ..] | ["start", "transaction", ..] => Begin,
        ["rollback", "to", ..] | ["rollback", _, "to", _] | ["savepoint" | "release", ..] => Session,
        ["commit" | "rollback", "prepared", ..] | ["prepare", "transaction", ..] => NonTransactional,
        ["commit" | "end", ..] => Commit,
        ["rollback" | "abort", ..] => Rollback,
        _ => return None,
    })
}

/// Classifies a statement for a database without transactions. Such a server cannot detect a misclassification, so
/// an unknown statement is non-transactional.
pub(super) fn classify_without_transactions(keywords: &Keywords) -> StatementClass {
    match keywords.leading {
        ["set" | "reset" | "use" | "add", ..]
        | ["create" | "drop", "temporary", ..]
        | ["create", "or", "replace", "temporary"] => StatementClass::Session,
        _ => StatementClass::NonTransactional,
    }
}
