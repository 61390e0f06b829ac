//! `sqlstamp_projects`: each project's write lock and sequence numbers.

use super::backend::values;
use super::transaction::Transaction;
use crate::error::{Error, Result};

/// Size of the range of sequence numbers that is reserved for each project.
pub const SEQUENCE_RANGE_SIZE: i64 = 1 << 44;

fn build_missing_project_error() -> Error {
    Error::internal("the project's row is missing from the store's table `sqlstamp_projects`")
}

impl Transaction {
    /// Inserts the project's row with the next free range of sequence numbers, unless the row exists.
    pub(super) async fn register_project(&mut self) -> Result<()> {
        let sql = "insert into sqlstamp_projects (project, first_seq, next_seq)
            select $1, coalesce(max(first_seq) + $2, 0), coalesce(max(first_seq) + $2, 0) from sqlstamp_projects
            where true on conflict do nothing";
        self.execute(sql, values![SEQUENCE_RANGE_SIZE]).await
    }

    /// Locks the project's row until the transaction ends. Returns the schema version, to save a round trip.
    pub(super) async fn lock_project(&mut self) -> Result<i64> {
        let lock_clause = self.for_backend("", "for update");
        let sql = format!(
            "select (select version from sqlstamp_schema) from sqlstamp_projects where project = $1 {lock_clause}"
        );
        self.query_integer(&sql, values![]).await?.ok_or_else(build_missing_project_error)
    }

    /// Returns `None` if the project is not registered.
    pub(super) async fn find_first_sequence_number(&mut self) -> Result<Option<i64>> {
        self.query_integer("select first_seq from sqlstamp_projects where project = $1", values![]).await
    }

    /// Reserves `count` consecutive sequence numbers, and returns the first.
    pub async fn allocate_sequence_numbers(&mut self, count: usize) -> Result<i64> {
        let sql = "update sqlstamp_projects set next_seq = next_seq + $2 where project = $1 returning next_seq - $2";
        self.query_integer(sql, values![count]).await?.ok_or_else(build_missing_project_error)
    }
}
