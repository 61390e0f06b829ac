//! The traits that a sync's source implements.

use async_trait::async_trait;
use shared::sql::Statement;

use super::error::DbError;
use crate::data::{Batch, Column};

#[async_trait]
pub trait Source: Send {
    /// Starts `query` in the session's read-only transaction.
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError>;
}

/// A running query. If it is dropped before its last row, the caller must abort the session.
#[async_trait]
pub trait BatchReader: Send {
    fn columns(&self) -> &[Column];

    /// Appends rows to `batch` until it is full. Returns false once the query has completed successfully.
    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError>;

    /// Whether text arrives as the bytes that the database stores, which the server neither checks nor converts.
    fn returns_stored_bytes(&self) -> bool {
        false
    }

    /// Switches to rows in the database's own bulk format; see [`Batch::into_raw`]. Returns false if the reader has no
    /// such format, in which case rows are decoded.
    fn enable_raw_mode(&mut self) -> bool {
        false
    }
}
