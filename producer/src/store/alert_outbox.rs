//! `sqlstamp_alerts`: the outbox of alerts and OpenLineage events. Entries are numbered in commit order.

use jiff::Timestamp;

use super::backend::{Row, values};
use super::records::{decode_alert, decode_lineage_event, encode_alert, encode_lineage_event};
use super::transaction::Transaction;
use crate::error::Result;
use crate::model::{Alert, AlertKind, LineageEvent};

const FROM_CHANNEL: &str = "from sqlstamp_alerts where project = $1 and channel = $2";

/// An encoded alert or OpenLineage event for one channel.
pub struct OutboxAlert<'a> {
    channel: &'a str,
    /// `None` for an OpenLineage event.
    kind: Option<AlertKind>,
    task: &'a str,
    content: String,
}

impl<'a> OutboxAlert<'a> {
    pub fn from_alert(channel: &'a str, alert: &'a Alert) -> Self {
        Self { channel, kind: Some(alert.kind), task: &alert.task, content: encode_alert(alert) }
    }

    pub fn from_lineage_event(channel: &'a str, event: &'a LineageEvent) -> Self {
        Self { channel, kind: None, task: &event.task, content: encode_lineage_event(event) }
    }
}

/// The first and the last of a channel's outbox entries.
pub struct AlertOutboxRange {
    pub first_raised_at: Timestamp,
    pub last_raised_at: Timestamp,
    pub last_number: i64,
}

impl Transaction {
    pub async fn insert_outbox_alerts(&mut self, alerts: Vec<OutboxAlert<'_>>, now: Timestamp) -> Result<()> {
        if alerts.is_empty() {
            return Ok(());
        }
        let first_number = self.allocate_sequence_numbers(alerts.len()).await?;
        let encode_entry = |(alert, number): (OutboxAlert, i64)| {
            values![alert.channel, number, alert.kind.map_or("", AlertKind::as_str), alert.task, alert.content]
        };
        let batch = alerts.into_iter().zip(first_number..).map(encode_entry).collect();
        let sql = "insert into sqlstamp_alerts select $1, channel, number, $2, cause, task, content from batch";
        self.execute_batch("channel, number, cause, task, content", batch, sql, values![now]).await
    }

    /// Returns `None` if the channel has no entries.
    pub async fn get_alert_outbox_range(&mut self, channel: &str) -> Result<Option<AlertOutboxRange>> {
        let build_sql = |order| format!("select raised_at, number {FROM_CHANNEL} order by number {order} limit 1");
        let Some(first) = self.query_rows(&build_sql("asc"), values![channel]).await?.pop() else { return Ok(None) };
        let Some(last) = self.query_rows(&build_sql("desc"), values![channel]).await?.pop() else { return Ok(None) };
        Ok(Some(AlertOutboxRange {
            first_raised_at: first.get_timestamp("raised_at")?,
            last_raised_at: last.get_timestamp("raised_at")?,
            last_number: last.get("number")?,
        }))
    }

    pub async fn count_outbox_alerts(&mut self, channel: &str) -> Result<i64> {
        Ok(self.query_integer(&format!("select count(*) {FROM_CHANNEL}"), values![channel]).await?.unwrap_or(0))
    }

    /// Returns the last `limit` alerts up to `max_number`, newest first.
    pub async fn list_latest_alerts(&mut self, channel: &str, max_number: i64, limit: usize) -> Result<Vec<Alert>> {
        let sql = format!("select content {FROM_CHANNEL} and number <= $3 order by number desc limit $4");
        let rows = self.query_rows(&sql, values![channel, max_number, limit]).await?;
        rows.iter().map(|row| decode_alert(row.get("content")?)).collect()
    }

    /// Returns the first `limit` events up to `max_number` with their numbers, oldest first.
    pub async fn list_oldest_lineage_events(
        &mut self,
        channel: &str,
        max_number: i64,
        limit: usize,
    ) -> Result<Vec<(i64, LineageEvent)>> {
        let sql = format!("select number, content {FROM_CHANNEL} and number <= $3 order by number limit $4");
        let rows = self.query_rows(&sql, values![channel, max_number, limit]).await?;
        rows.iter().map(|row| Ok((row.get("number")?, decode_lineage_event(row.get("content")?)?))).collect()
    }

    pub async fn count_alerts_by_kind_and_task(
        &mut self,
        channel: &str,
        max_number: i64,
    ) -> Result<Vec<(AlertKind, String, u64)>> {
        let sql = format!("select cause, task, count(*) as total {FROM_CHANNEL} and number <= $3 group by cause, task");
        let decode_count = |row: &Row| Ok((row.parse("cause")?, row.get("task")?, row.get::<i64>("total")? as u64));
        self.query_rows(&sql, values![channel, max_number]).await?.iter().map(decode_count).collect()
    }

    pub async fn delete_outbox_alerts(&mut self, channel: &str, max_number: i64) -> Result<()> {
        self.execute(&format!("delete {FROM_CHANNEL} and number <= $3"), values![channel, max_number]).await
    }

    /// Deletes the undelivered entries that were raised before `cutoff`, and returns their count.
    pub async fn prune_outbox_alerts(&mut self, cutoff: Timestamp) -> Result<usize> {
        let sql = "delete from sqlstamp_alerts where project = $1 and raised_at < $2 returning 1";
        Ok(self.query_rows(sql, values![cutoff]).await?.len())
    }
}
