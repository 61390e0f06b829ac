//! Logs each run that ends, with its result. Above a rate limit, it logs counts by state instead.

use std::time::{Duration, Instant};

use itertools::Itertools;
use shared::protocol::report::ResultSet;
use shared::telemetry::trace::parse_trace_id;
use shared::text::truncate;

use crate::model::{Run, RunState, StateCounts};

const RATE_LIMIT_PERIOD: Duration = Duration::from_secs(1);
const MAX_LINES_PER_PERIOD: usize = 20;
const MAX_PREVIEW_BYTES: usize = 300;

#[derive(Default)]
pub struct CompletionLogger {
    period_start: Option<Instant>,
    line_count: usize,
    suppressed_counts: StateCounts,
}

impl CompletionLogger {
    pub fn log_runs(&mut self, ended_runs: &[Run]) {
        self.advance_period();
        for run in ended_runs {
            if self.line_count < MAX_LINES_PER_PERIOD {
                self.line_count += 1;
                log_run(run);
            } else {
                self.suppressed_counts[run.state] += 1;
            }
        }
    }

    /// If the current period is over, logs its suppressed counts and starts the next.
    pub fn advance_period(&mut self) {
        if self.period_start.is_none_or(|start| start.elapsed() >= RATE_LIMIT_PERIOD) {
            self.flush();
            (self.period_start, self.line_count) = (Some(Instant::now()), 0);
        }
    }

    pub fn flush(&mut self) {
        let counts = std::mem::take(&mut self.suppressed_counts);
        if counts.total() > 0 {
            tracing::info!("more runs ended: {counts}");
        }
    }
}

fn log_run(run: &Run) {
    let (id, summary) = (&run.id, run.to_summary());
    let trace_id = run.traceparent.as_deref().and_then(parse_trace_id);
    match (run.state, &run.result) {
        (RunState::Succeeded, Some(result_set)) => {
            tracing::info!(run = id, trace_id, "{id} succeeded: {}", to_single_line(&format_preview(result_set)));
        }
        (RunState::Succeeded, None) => {
            tracing::info!(run = id, trace_id, "{id} succeeded: {} rows affected", summary.rows_affected.unwrap_or(0));
        }
        (RunState::Dead, _) => {
            tracing::warn!(run = id, trace_id, "{id} is dead: {}", to_single_line(summary.error.unwrap_or_default()));
        }
        (state, _) => tracing::info!(run = id, trace_id, "{id} is {state}"),
    }
}

/// Formats the first row of `result_set`, and the row count if there are more.
fn format_preview(result_set: &ResultSet) -> String {
    let Some(first_row) = result_set.rows.first() else { return "no rows".into() };
    let cells = (result_set.columns.iter().zip(first_row))
        .map(|(column, value)| format!("{column}={}", value.as_deref().unwrap_or("NULL")))
        .join(", ");
    match result_set.total_row_count {
        ..=1 => cells,
        row_count => format!("{row_count} rows, the first: {cells}"),
    }
}

fn to_single_line(text: &str) -> String {
    truncate(text, MAX_PREVIEW_BYTES).replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preview_shows_the_first_row_and_the_row_count() {
        let mut result_set = ResultSet { columns: vec!["a".into(), "b".into()], ..ResultSet::default() };
        assert_eq!(format_preview(&result_set), "no rows");
        (result_set.rows, result_set.total_row_count) = (vec![vec![Some("1".into()), None]], 1);
        assert_eq!(format_preview(&result_set), "a=1, b=NULL");
        result_set.total_row_count = 7;
        assert_eq!(format_preview(&result_set), "7 rows, the first: a=1, b=NULL");
    }
}
