//! Decides when a long-running attempt is logged and reported as running.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use shared::clock;
use shared::protocol::report::{Event, Report};

use super::attempt::AttemptSummary;
use super::logs::log_running;
use super::report::build_report;
use crate::run_context::RunContext;

const MIN_REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct AttemptTracker {
    started_at: Timestamp,
    is_start_logged: bool,
    /// The time and the copied row count of the last `Running` report.
    last_report: Option<(Instant, u64)>,
}

impl AttemptTracker {
    pub fn start() -> Self {
        Self { started_at: clock::now(), is_start_logged: false, last_report: None }
    }

    /// Writes the `running` log line, unless it has been written.
    pub fn log_start(&mut self, run: &RunContext) {
        if !std::mem::replace(&mut self.is_start_logged, true) {
            log_running(run);
        }
    }

    /// Returns a `Running` report on the first call, and afterwards if more rows have been copied and
    /// [`MIN_REPORT_INTERVAL`] has passed.
    pub fn poll_report(&mut self, run: &RunContext, body: &[u8], now: Instant) -> Option<Report> {
        let row_count = run.copied_row_count();
        if let Some((reported_at, reported_row_count)) = self.last_report
            && (now - reported_at <= MIN_REPORT_INTERVAL || row_count <= reported_row_count)
        {
            return None;
        }
        self.log_start(run);
        self.last_report = Some((now, row_count));
        Some(build_report(run, body, Some(self.started_at), clock::now(), Event::Running { row_count }))
    }

    pub fn finish(self, duration: Duration, group_size: usize) -> AttemptSummary {
        AttemptSummary { started_at: self.started_at, duration, is_start_logged: self.is_start_logged, group_size }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_run;

    #[test]
    fn progress_is_reported_again_only_after_the_interval_and_with_more_rows() {
        let (run, mut tracker, start) =
            (build_run(json!({"sql": "select 1"})), AttemptTracker::start(), Instant::now());
        let mut poll_event =
            |seconds| tracker.poll_report(&run, b"", start + Duration::from_secs(seconds)).map(|report| report.event);
        assert_eq!(poll_event(0), Some(Event::Running { row_count: 0 }));
        run.add_copied_rows(5);
        assert_eq!(poll_event(1), None);
        assert_eq!(poll_event(3), Some(Event::Running { row_count: 5 }));
        assert_eq!(poll_event(60), None);
        assert!(tracker.finish(Duration::ZERO, 1).is_start_logged);
    }
}
