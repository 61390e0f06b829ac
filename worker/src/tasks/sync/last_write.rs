//! Prevents a delayed run from overwriting the rows of a newer one.
//!
//! The target stores a marker that identifies the run that last wrote each table. A run is superseded if the last
//! writer has a later `scheduled_for` and committed after this run's message was built. A run for a past time that is
//! created afterwards is deliberate, and is not superseded.

use jiff::Timestamp;
use shared::protocol::report::RunResult;
use shared::protocol::sync_target::WriteMode;

use super::job::SyncJob;
use crate::driver::ResultSetBuilder;
use crate::receipt::Receipt;
use crate::receipt::records::LastWriteRecord;

/// The marker of one task and target table, compared with the current run.
pub struct LastWrite {
    pub marker: Receipt<'static>,
    /// True if the target already stores the marker.
    pub is_stored: bool,
    scheduled_for: Timestamp,
    resolved_at: Option<Timestamp>,
    /// The current run's `into.where`.
    filter: Option<String>,
    /// The last writer, if it supersedes the current run.
    superseded_by: Option<LastWriteRecord>,
}

impl LastWrite {
    /// Returns `None` if run order is irrelevant (appends) or unknown (no `scheduled_for`).
    pub fn new(job: &SyncJob<'_>, table: &str) -> Option<Self> {
        let (message, target) = (&job.run.message, &job.payload.target);
        let scheduled_for = message.scheduled_for.filter(|_| target.effective_mode() != WriteMode::Append)?;
        Some(Self {
            marker: Receipt::new_marker(&job.target_datasource.settings.name, &format!("{}\0{table}", message.task)),
            is_stored: false,
            scheduled_for,
            resolved_at: job.payload.resolved_at,
            filter: target.filter.clone(),
            superseded_by: None,
        })
    }

    /// Compares the current run with the result that the target stores under [`Self::marker`].
    pub fn with_stored_result(self, stored_result: Option<RunResult>) -> Self {
        let superseded_by = stored_result.as_ref().and_then(LastWriteRecord::from_result).filter(|last_writer| {
            last_writer.scheduled_for > self.scheduled_for
                && self.resolved_at.is_none_or(|resolved_at| resolved_at < last_writer.committed_at)
        });
        Self { is_stored: stored_result.is_some(), superseded_by, ..self }
    }

    pub fn is_superseded(&self) -> bool {
        self.superseded_by.is_some()
    }

    /// If this run and the superseding run have different `into.where` filters, returns their conjunction.
    pub fn build_overlap_condition(&self) -> Option<String> {
        let (own_filter, other_filter) = (self.filter.as_ref()?, self.superseded_by.as_ref()?.filter.as_ref()?);
        // Each filter may end in a line comment.
        (own_filter != other_filter).then(|| format!("({own_filter}\n) AND ({other_filter}\n)"))
    }

    /// Returns the result to store under the marker if the current run commits now.
    pub fn build_marker_result(&self) -> RunResult {
        let (scheduled_for, filter) = (self.scheduled_for, self.filter.clone());
        LastWriteRecord { scheduled_for, committed_at: shared::clock::now(), filter }.to_result()
    }

    /// Returns the result of a superseded `replace`, which writes nothing.
    pub fn build_superseded_result(&self) -> RunResult {
        let result_set = self.superseded_by.as_ref().map(|last_writer| {
            ResultSetBuilder::build_single_row([("superseded_by_the_run_for", &last_writer.scheduled_for.to_string())])
        });
        RunResult { result_set, ..RunResult::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_timestamp(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Compares a run with a last writer that is scheduled for second 20, committed at 100 and has the filter `a`.
    fn compare_run(scheduled_for: i64, resolved_at: Option<i64>, filter: &str) -> LastWrite {
        let last_writer = LastWriteRecord {
            scheduled_for: to_timestamp(20),
            committed_at: to_timestamp(100),
            filter: Some("a".into()),
        };
        let last_write = LastWrite {
            marker: Receipt::new_marker("shop", "t"),
            is_stored: false,
            scheduled_for: to_timestamp(scheduled_for),
            resolved_at: resolved_at.map(to_timestamp),
            filter: Some(filter.into()),
            superseded_by: None,
        };
        last_write.with_stored_result(Some(last_writer.to_result()))
    }

    #[test]
    fn older_run_is_superseded_unless_it_was_created_after_the_last_commit() {
        assert!(compare_run(10, Some(99), "a").is_superseded());
        assert!(compare_run(10, None, "a").is_superseded());
        assert!(!compare_run(10, Some(101), "a").is_superseded());
        assert!(!compare_run(20, Some(99), "a").is_superseded());
    }

    #[test]
    fn overlap_condition_exists_only_for_different_filters() {
        assert_eq!(compare_run(10, None, "a").build_overlap_condition(), None);
        assert_eq!(compare_run(10, None, "b").build_overlap_condition().unwrap(), "(b\n) AND (a\n)");
    }
}
