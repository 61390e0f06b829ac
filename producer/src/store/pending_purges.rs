//! `sqlstamp_pending_purges`: the ids of resolved runs whose dead letters are still at the broker.

use super::backend::values;
use super::transaction::{Transaction, to_batch};
use crate::error::Result;

impl Transaction {
    pub async fn insert_pending_purges(&mut self, ids: Vec<String>) -> Result<()> {
        let sql = "insert into sqlstamp_pending_purges select $1, id from batch where true on conflict do nothing";
        self.execute_batch("id", to_batch(ids), sql, values![]).await
    }

    pub async fn list_pending_purges(&mut self, limit: usize) -> Result<Vec<String>> {
        let sql = "select id from sqlstamp_pending_purges where project = $1 limit $2";
        self.query_rows(sql, values![limit]).await?.iter().map(|row| row.get("id")).collect()
    }

    pub async fn has_pending_purges(&mut self) -> Result<bool> {
        Ok(!self.list_pending_purges(1).await?.is_empty())
    }

    pub async fn delete_pending_purges(&mut self, ids: Vec<String>) -> Result<()> {
        let sql = "delete from sqlstamp_pending_purges where (project, id) in (select $1, id from batch)";
        self.execute_batch("id", to_batch(ids), sql, values![]).await
    }
}
