//! The `Driver` trait: everything that the worker must know about a database, apart from its SQL lexing rules.

use std::path::Path;

use async_trait::async_trait;
use jiff::Timestamp;

use super::error::DbError;
use super::extensions::Extensions;
use super::receipts::ReceiptStorage;
use super::session::Session;

/// No method has a default, so that a new database cannot inherit the behaviour of another.
///
/// The `table` parameter of the receipt methods is the result of [`Session::qualify_table_name`].
#[async_trait]
pub trait Driver: Send + Sync {
    async fn connect(&self, context: ConnectContext<'_>) -> Result<Box<dyn Session>, DbError>;

    fn capabilities(&self) -> &'static Capabilities;

    /// Formats `text` as a string literal whose value does not depend on the server's backslash settings.
    fn quote_literal(&self, text: &str) -> String;

    /// Quotes an identifier that lineage has normalized: `name` is in lower case, unless it was quoted in the SQL.
    fn quote_normalized_name(&self, name: &str) -> String;

    /// Builds a query that returns the catalog's spelling of the lower-case `schema` and `table`, in two columns.
    /// `schema` defaults to the current one. Returns `None` if the database folds the case of unquoted table names.
    fn build_case_insensitive_table_lookup(&self, schema: Option<&str>, table: &str) -> Option<String>;

    /// A query that returns the session's local date and time in ISO 8601 format.
    fn current_time_query(&self) -> &'static str;

    /// Builds a query for the name of the session's time zone and, unless that name is always an IANA zone or an ISO
    /// offset, the local time at each of `probes`. Returns `None` if the database's sessions have no zone.
    fn build_time_zone_query(&self, probes: &[Timestamp]) -> Option<String>;

    fn receipt_storage(&self) -> ReceiptStorage;

    fn build_receipt_table_ddl(&self, table: &str) -> String;

    /// Builds statements that change nothing, but fail if `table` is missing or the account may not write receipts.
    fn build_receipt_probes(&self, table: &str) -> Vec<String>;

    /// Builds the `GRANT` statement that lets the account of `session` use `table`. Returns `None` if the database
    /// has no accounts.
    async fn build_receipt_grant(&self, session: &mut dyn Session, table: &str) -> Option<String>;

    /// Checks that the account of `session` could create the receipt `table`, without creating it.
    async fn check_create_privilege(&self, session: &mut dyn Session, table: &str) -> Result<(), DbError>;
}

#[derive(Clone, Copy)]
pub struct ConnectContext<'a> {
    /// The datasource's URL, with secrets resolved.
    pub url: &'a str,
    /// The directory against which relative paths in `url` are resolved.
    pub base_directory: &'a Path,
    /// The IANA name of the zone that the session must have, also after a reset. `None` keeps the account's.
    pub time_zone_name: Option<&'a str>,
    /// State that all sessions of the datasource share.
    pub extensions: &'a Extensions,
}

/// Run-time behaviour that differs between databases.
#[derive(Debug)]
pub struct Capabilities {
    /// [`Session::query`] accepts several statements and returns a row count for each, so runs can share a transaction.
    pub supports_group_commit: bool,
    /// Although the database has transactions, some tables ignore a rollback, as MySQL's MyISAM tables do.
    pub has_non_transactional_tables: bool,
    /// A procedure call may commit and still leave a transaction open, without the driver detecting it.
    pub calls_may_commit: bool,
    /// A transaction that is still open at the end of a script is committed, as the vendor's client does.
    pub commits_at_script_end: bool,
    /// The affected row count of a query is the number of rows that it returned.
    pub counts_returned_rows_as_affected: bool,
    /// A column may contain, and compares, values of any type, whatever its declared type.
    pub has_dynamic_typing: bool,
    /// Several syncs can append to one table concurrently, without its lock. Ignored without transactions.
    pub supports_concurrent_appends: bool,
    /// The database runs in the worker's process, so its URL has no server address.
    pub is_embedded: bool,
    /// `SELECT *` may name its columns `table.column`.
    pub qualifies_result_columns: bool,
}
