//! The trait that a sync's target implements.
//!
//! A run calls `resolve_table_name`; then `recover_table` and `describe_table` under the table's lock; then
//! `prepare_load`, `load_rows` and `publish_rows`. On a database with transactions, `load_rows` runs in the receipt's
//! transaction, and `publish_rows` after its commit. On any other, `load_rows` must not make rows visible, and
//! `publish_rows` runs under a claim.

use async_trait::async_trait;
use shared::protocol::sync_target::TablePath;

use super::error::DbError;
use crate::data::{Batch, Column, LoadSpec, TypeCapabilities};

/// The batches to load. The channel closes only at the end of the source's rows: on a source error, the future of
/// [`Sink::load_rows`] is dropped.
pub type BatchReceiver = tokio::sync::mpsc::Receiver<Batch>;

#[async_trait]
pub trait Sink: Send {
    /// Returns the canonical, quoted name for the `into.table` setting `name`. The table need not exist.
    async fn resolve_table_name(&mut self, name: &str) -> Result<String, DbError>;

    /// Completes or removes the staged data that a crashed run left for `table`.
    async fn recover_table(&mut self, table: &str) -> Result<(), DbError>;

    /// Returns the columns of `table`, or `None` if it does not exist.
    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError>;

    async fn table_exists(&mut self, table: &str) -> Result<bool, DbError> {
        Ok(self.describe_table(table).await?.is_some())
    }

    /// Returns the column, with its native type, that a new table gets for `source`.
    fn map_column_type(&self, source: &Column, is_key: bool) -> Column;

    /// Whether `target` accepts the values of `source` in the database's bulk format, without conversion.
    fn accepts_raw_values(&self, _source: &Column, _target: &Column) -> bool {
        false
    }

    /// Validates `spec`, runs the statements that cannot be in a transaction, and returns which special values the
    /// target can store.
    async fn prepare_load(&mut self, spec: &LoadSpec) -> Result<TypeCapabilities, DbError>;

    /// Writes all `batches`, whose values are already converted to `spec.columns`.
    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError>;

    /// Makes the loaded rows visible to readers, if the commit has not done so.
    async fn publish_rows(&mut self, spec: &LoadSpec) -> Result<(), DbError>;
}

pub fn parse_table_path(name: &str) -> Result<TablePath, DbError> {
    TablePath::parse(name).map_err(DbError::permanent)
}
