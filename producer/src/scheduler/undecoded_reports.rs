//! Stores the reports that this version cannot decode, and replays them after an upgrade.
//!
//! Workers may be upgraded before schedulers, and then send reports in a newer format.

use std::time::Duration;

use jiff::Timestamp;
use shared::protocol::report::{Report, UnreadableReport, decode_batch};

use crate::context::Context;
use crate::engine::reports::record_reports;
use crate::error::Result;

const RETENTION: Duration = Duration::from_hours(30 * 24);
/// No worker sends a larger message to the report queue.
const MAX_ROW_BYTES: usize = 1 << 20;
/// With `MAX_ROW_BYTES`, this bounds the memory of a replay.
const ROWS_PER_PAGE: usize = 100;
const QUOTA_PERIOD: Duration = Duration::from_hours(24);
const QUOTA_BYTES_PER_PERIOD: usize = 32 << 20;
/// A smaller row is charged this much, so that the quota also bounds the row count, at 65,536 per period.
const MIN_CHARGED_BYTES: usize = 512;

/// The reports of one or more messages.
#[derive(Default)]
pub(super) struct ReportBatch {
    pub reports: Vec<Report>,
    /// Single reports, or whole messages whose envelope cannot be decoded.
    pub undecoded: Vec<UnreadableReport>,
}

impl ReportBatch {
    /// Decodes a message of the report queue one report at a time, so that an unreadable report affects no other.
    pub fn add_message(&mut self, body: &[u8]) {
        match decode_batch(body) {
            Ok(decoded) => {
                self.reports.extend(decoded.reports);
                self.undecoded.extend(decoded.unreadable);
            }
            Err(error) => self.undecoded.push(UnreadableReport { bytes: body.to_vec(), error: error.to_string() }),
        }
    }

    pub fn report_count(&self) -> usize {
        self.reports.len() + self.undecoded.len()
    }
}

/// Limits what one scheduler stores per day. Without it, invalid messages could fill the store, or form an insert that
/// is too large to succeed, which the report consumer would retry indefinitely.
#[derive(Default)]
pub(super) struct StorageQuota {
    period_end: Option<Timestamp>,
    used_bytes: usize,
}

impl StorageQuota {
    /// Charges a row of `row_bytes` to the quota. Returns false, and charges nothing, if the row must not be stored.
    pub fn try_reserve(&mut self, row_bytes: usize, now: Timestamp) -> bool {
        if self.period_end <= Some(now) {
            *self = Self { period_end: Some(now + QUOTA_PERIOD), used_bytes: 0 };
        }
        let used_bytes = self.used_bytes + row_bytes.max(MIN_CHARGED_BYTES);
        let is_allowed = row_bytes <= MAX_ROW_BYTES && used_bytes <= QUOTA_BYTES_PER_PERIOD;
        if is_allowed {
            self.used_bytes = used_bytes;
        }
        is_allowed
    }
}

pub(super) async fn save_undecoded_reports(
    context: &Context,
    undecoded: &[UnreadableReport],
    now: Timestamp,
) -> Result<()> {
    if undecoded.is_empty() {
        return Ok(());
    }
    let bodies: Vec<&[u8]> = undecoded.iter().map(|report| report.bytes.as_slice()).collect();
    let mut store = context.store().begin_write().await?;
    store.insert_undecoded_reports(&bodies, now).await?;
    store.commit().await
}

/// Records the stored reports that this version can decode, deletes them, and returns their count. Recording is
/// idempotent, so a crash between the two steps, or a concurrent replay, is harmless.
pub async fn replay_undecoded_reports(context: &Context, now: Timestamp) -> Result<usize> {
    let (mut replayed_count, mut after_number) = (0, -1);
    loop {
        let rows = context.store().begin_read().await?.list_undecoded_reports(after_number, ROWS_PER_PAGE).await?;
        let Some(last_row) = rows.last() else { return Ok(replayed_count) };
        after_number = last_row.number;
        let (mut batch, mut decoded_numbers) = (ReportBatch::default(), Vec::new());
        for row in &rows {
            if let Ok(report) = Report::decode(&row.body) {
                batch.reports.push(report);
            } else if let Ok(decoded) = decode_batch(&row.body) {
                batch.reports.extend(decoded.reports);
                batch.undecoded.extend(decoded.unreadable);
            } else {
                continue;
            }
            decoded_numbers.push(row.number);
        }
        if decoded_numbers.is_empty() {
            continue;
        }
        record_reports(context, &batch.reports, now).await?;
        save_undecoded_reports(context, &batch.undecoded, now).await?;
        let mut store = context.store().begin_write().await?;
        store.delete_undecoded_reports(&decoded_numbers).await?;
        store.commit().await?;
        replayed_count += batch.reports.len();
    }
}

/// Deletes the undecoded reports that were stored more than 30 days before `now`, and returns their count.
pub async fn prune_undecoded_reports(context: &Context, now: Timestamp) -> Result<usize> {
    let mut store = context.store().begin_non_durable().await?;
    let deleted_count = store.prune_undecoded_reports(now - RETENTION).await?;
    store.commit().await?;
    Ok(deleted_count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::at_second;

    fn count_reserved_rows(quota: &mut StorageQuota, row_bytes: usize, now: Timestamp) -> usize {
        (0..100_000).filter(|_| quota.try_reserve(row_bytes, now)).count()
    }

    #[test]
    fn quota_bounds_row_size_total_size_and_row_count() {
        for (row_bytes, expected_count) in [(MAX_ROW_BYTES + 1, 0), (MAX_ROW_BYTES, 32), (0, 65_536)] {
            assert_eq!(count_reserved_rows(&mut StorageQuota::default(), row_bytes, at_second(0)), expected_count);
        }
    }

    #[test]
    fn quota_resets_after_its_period() {
        let mut quota = StorageQuota::default();
        for (second, expected_count) in [(0, 32), (86_399, 0), (86_400, 32)] {
            assert_eq!(count_reserved_rows(&mut quota, MAX_ROW_BYTES, at_second(second)), expected_count);
        }
    }
}
