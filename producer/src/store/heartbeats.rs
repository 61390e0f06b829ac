//! `sqlstamp_heartbeats`: when each scheduler was last alive. `sqlstamp_projects.recorder_seen_at` is the latest of them.

use std::time::Duration;

use jiff::Timestamp;

use super::backend::values;
use super::transaction::Transaction;
use crate::error::Result;

/// A scheduler without a heartbeat for this long is considered stopped.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

impl Transaction {
    pub async fn has_live_report_consumer(&mut self, now: Timestamp) -> Result<bool> {
        let sql = "select recorder_seen_at from sqlstamp_projects where project = $1 and recorder_seen_at > $2";
        Ok(self.query_integer(sql, values![now - HEARTBEAT_TIMEOUT]).await?.is_some())
    }

    /// Returns true if a scheduler has a recent heartbeat and, on PostgreSQL, the connection that wrote it is open.
    pub(super) async fn has_connected_heartbeat(&mut self, now: Timestamp) -> Result<bool> {
        let is_connected = self.for_backend("true", "exists (select from pg_stat_get_activity(backend_pid::int))");
        let sql =
            format!("select seen_at from sqlstamp_heartbeats where project = $1 and seen_at > $2 and {is_connected}");
        Ok(self.query_integer(&sql, values![now - HEARTBEAT_TIMEOUT]).await?.is_some())
    }

    /// `None` records that `scheduler` has stopped.
    pub async fn set_heartbeat(&mut self, scheduler: &str, seen_at: Option<Timestamp>) -> Result<()> {
        let sql = "delete from sqlstamp_heartbeats where project = $1 and (scheduler = $2 or seen_at < $3)";
        self.execute(sql, values![scheduler, seen_at.map(|time| time - HEARTBEAT_TIMEOUT)]).await?;
        if seen_at.is_some() {
            let backend_pid = self.for_backend("null", "pg_backend_pid()");
            let sql = format!("insert into sqlstamp_heartbeats values ($1, $2, $3, {backend_pid})");
            self.execute(&sql, values![scheduler, seen_at]).await?;
        }
        let sql = "update sqlstamp_projects set recorder_seen_at =
            (select max(seen_at) from sqlstamp_heartbeats where project = $1) where project = $1";
        self.execute(sql, values![]).await
    }
}
