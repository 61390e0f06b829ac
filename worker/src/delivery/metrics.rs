//! Updates a task's counters and duration histogram for a finalized delivery.

use shared::telemetry::metrics::TaskMetrics;

use super::attempt::AttemptSummary;
use super::disposition::Disposition;

pub fn record_metrics(task: &str, disposition: &Disposition, attempt: Option<AttemptSummary>) {
    let metrics = TaskMetrics::for_task(task);
    let counter = match disposition {
        Disposition::Succeeded(_) if disposition.is_duplicate() => return metrics.duplicates.add(1),
        Disposition::Superseded(_) => return metrics.duplicates.add(1),
        Disposition::Release => return,
        Disposition::Succeeded(_) => &metrics.succeeded,
        Disposition::Retry { .. } => &metrics.retries,
        Disposition::DeadLetter { .. } | Disposition::Conflict { .. } => &metrics.dead,
        Disposition::Cancelled => &metrics.cancelled,
    };
    counter.add(1);
    if let Some(attempt) = attempt {
        metrics.duration.record(attempt.duration);
    }
}
