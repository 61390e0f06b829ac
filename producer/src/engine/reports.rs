//! Applies reports to the stored runs.

use std::collections::HashMap;

use itertools::Itertools;
use jiff::Timestamp;
use shared::broker::QueueName;
use shared::failpoint::fail_point;
use shared::protocol::identity::is_valid_name;
use shared::protocol::report::{Event, Report};

use super::telemetry;
use super::transaction::RunTransaction;
use crate::config::Definitions;
use crate::context::Context;
use crate::error::Result;
use crate::model::{ConcurrencyGroup, Run, RunOrigin, RunState, parse_run_id_time, truncate_to_microseconds};

#[derive(Debug, Default)]
pub struct RecordedReports {
    /// The runs that the reports moved to a terminal state.
    pub ended_runs: Vec<Run>,
    /// How far the reports show that workers have consumed each work queue.
    pub queue_progress: QueueProgress,
}

/// For each work queue, the latest `queued_at` among the runs that a worker has reported on.
#[derive(Debug, Default)]
pub struct QueueProgress(HashMap<QueueName, Timestamp>);

impl QueueProgress {
    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(queue_name, queued_at)| self.advance(queue_name, queued_at));
    }

    pub(crate) fn get_last_consumed_at(&self, queue_name: &QueueName) -> Option<Timestamp> {
        self.0.get(queue_name).copied()
    }

    fn advance(&mut self, queue_name: QueueName, queued_at: Timestamp) {
        let last_consumed_at = self.0.entry(queue_name).or_insert(queued_at);
        *last_consumed_at = queued_at.max(*last_consumed_at);
    }
}

/// Records `reports` in one transaction. It is idempotent, and ignores reports with an invalid run id or task.
/// A report on an unknown run creates that run with the origin `External`.
pub async fn record_reports(context: &Context, reports: &[Report], now: Timestamp) -> Result<RecordedReports> {
    let mut transaction = RunTransaction::begin(context, now).await?;
    let mut recorded = apply_reports(&mut transaction, reports, &HashMap::new()).await?;
    recorded.ended_runs.extend(record_winners(&mut transaction, reports).await?);
    fail_point("recorder.before_commit");
    transaction.commit().await?;
    fail_point("recorder.after_commit");
    Ok(recorded)
}

/// Records the success of each run that one of `reports` names as the holder of its receipt. That run's own report may
/// be lost, or it may not be in history. Returns the runs that ended.
async fn record_winners(transaction: &mut RunTransaction<'_>, reports: &[Report]) -> Result<Vec<Run>> {
    let valid_reports = reports.iter().filter(|report| is_valid_name(&report.id));
    let losses: Vec<_> = valid_reports.filter_map(|report| Some((report, report.committed_by.as_ref()?))).collect();
    let ids = losses.iter().flat_map(|(report, winner)| [report.id.as_str(), winner.run_id.as_str()]);
    let stored_runs = transaction.store.find_runs_by_id(ids.filter(|id| is_valid_name(id)).unique().collect()).await?;
    let runs_by_id: HashMap<&str, &Run> = stored_runs.iter().map(|run| (run.id.as_str(), run)).collect();
    let (mut success_reports, mut losers_by_winner) = (Vec::new(), HashMap::new());
    for (report, winner) in losses {
        let Some(&loser) = runs_by_id.get(report.id.as_str()) else { continue };
        if runs_by_id.get(winner.run_id.as_str()).is_none_or(|run| run.state != RunState::Succeeded) {
            success_reports.extend(build_winner_report(report, loser));
            losers_by_winner.insert(winner.run_id.as_str(), loser);
        }
    }
    Ok(apply_reports(transaction, &success_reports, &losers_by_winner).await?.ended_runs)
}

/// Builds the success report of the run that `report`, which is about `loser`, names as the holder of its receipt.
pub(crate) fn build_winner_report(report: &Report, loser: &Run) -> Option<Report> {
    let (winner, committed_at) = (report.committed_by.as_ref()?, report.committed_at);
    let event = Event::Succeeded { result: winner.result.clone(), is_duplicate: true };
    let success =
        Report::from_dead_letter_event(&winner.run_id, &loser.task, 0, event, committed_at.unwrap_or(report.at));
    Some(Report { scheduled_for: loser.declared_scheduled_for(), committed_at, ..success })
}

/// Applies `reports` and saves the changed runs. An unknown run with an entry in `losers_by_winner` is created with the
/// receipt key and the parameters of that entry.
async fn apply_reports(
    transaction: &mut RunTransaction<'_>,
    reports: &[Report],
    losers_by_winner: &HashMap<&str, &Run>,
) -> Result<RecordedReports> {
    let now = transaction.now;
    let mut index_by_id = HashMap::new();
    let mut reports_by_run: Vec<Vec<&Report>> = Vec::new();
    for report in reports.iter().filter(|report| is_valid_name(&report.id) && is_valid_name(&report.task)) {
        let index = *index_by_id.entry(report.id.as_str()).or_insert(reports_by_run.len());
        reports_by_run.resize_with(index_by_id.len(), Vec::new);
        reports_by_run[index].push(report);
    }

    let mut stored_runs: Vec<Option<Run>> = vec![None; reports_by_run.len()];
    let ids = reports_by_run.iter().map(|reports| reports[0].id.as_str()).collect();
    for run in transaction.store.find_runs_by_id(ids).await? {
        let index = index_by_id[run.id.as_str()];
        stored_runs[index] = Some(run);
    }

    let (mut changed_runs, mut has_ended, mut queue_progress) = (Vec::new(), Vec::new(), QueueProgress::default());
    for (reports, stored_run) in reports_by_run.into_iter().zip(stored_runs) {
        let loser = losers_by_winner.get(reports[0].id.as_str()).copied();
        let mut run =
            stored_run.unwrap_or_else(|| create_external_run(&transaction.definitions, reports[0], loser, now));
        let (previous_state, queued_at) = (run.state, run.queued_at);
        let had_started = run.events.first_started_at().is_some();
        let mut has_changed = false;
        for report in &reports {
            has_changed |= run.apply_report(report, now);
        }
        if !has_changed {
            continue;
        }
        for report in &reports {
            transaction.advance_watermark(&run, report).await?;
        }
        if let Some(queued_at) = queued_at.filter(|_| reports.iter().any(|report| report.attempt > 0)) {
            queue_progress.advance(run.work_queue(), queued_at.min(now));
        }
        if !had_started {
            telemetry::record_start_lag(&run);
        }
        has_ended.push(run.state != previous_state && run.state.is_terminal());
        changed_runs.push(run);
    }
    transaction.save_runs(&mut changed_runs).await?;

    let ended_runs = changed_runs.into_iter().zip(has_ended).filter_map(|(run, has_ended)| has_ended.then_some(run));
    Ok(RecordedReports { ended_runs: ended_runs.collect(), queue_progress })
}

fn create_external_run(definitions: &Definitions, report: &Report, loser: Option<&Run>, now: Timestamp) -> Run {
    // The report of a redrive or purge has no scheduled time, and history may have pruned its run.
    let is_dead_letter_event = matches!(report.event, Event::Redriven | Event::Purged);
    let declared_time = report.scheduled_for.or_else(|| parse_run_id_time(&report.id).filter(|_| is_dead_letter_event));
    let scheduled_for = truncate_to_microseconds(declared_time.or(report.started_at).unwrap_or(report.at));
    let id = report.id.clone();
    Run {
        is_undated: declared_time.is_none(),
        receipt_id: loser.map(|loser| loser.receipt_key().to_owned()).filter(|key| *key != id),
        params: loser.map(|loser| loser.params.clone()).unwrap_or_default(),
        ..Run::new(
            id,
            definitions.get_current_key(&report.task),
            scheduled_for,
            RunOrigin::External,
            ConcurrencyGroup::OnDemand,
            now,
        )
    }
}
