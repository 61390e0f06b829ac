//! The metrics that sqlstamp records.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::instrument::{Counter, DurationHistogram, Gauge, MetricDescriptor};
use super::otlp::get_meter;

/// Limits the cardinality of the `task` label, whose values any publisher can choose.
const MAX_TASK_LABELS: usize = 500;
/// The `task` label of every task after the first [`MAX_TASK_LABELS`].
const OVERFLOW_TASK: &str = "(other)";
/// The `task` label of a message that cannot be decoded.
pub const UNKNOWN_TASK: &str = "(unknown)";

const RUNS: MetricDescriptor = MetricDescriptor { name: "sqlstamp.runs", help: "Runs that ended, by outcome" };
const RETRIES: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.retries", help: "Attempts that failed and will be repeated" };
const DUPLICATES: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.duplicates", help: "Deliveries of runs that were done already" };
const ATTEMPT_DURATION: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.attempt.duration", help: "How long attempts took" };
const SCHEDULE_LAG: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.schedule.lag", help: "From a fire time until its run was stored" };
const START_LAG: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.start.lag", help: "From a fire time until its run first started" };
const QUEUE_DEPTH: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.queue.depth", help: "Messages in a queue, by state" };
const DEAD_LETTER_DEPTH: MetricDescriptor =
    MetricDescriptor { name: "sqlstamp.dead_letter.depth", help: "Messages in the dead-letter queue" };

/// A worker's series for one task.
pub struct TaskMetrics {
    pub succeeded: Counter,
    pub dead: Counter,
    pub cancelled: Counter,
    pub retries: Counter,
    pub duplicates: Counter,
    pub duration: DurationHistogram,
}

impl TaskMetrics {
    /// Returns the series of `task`, and registers them on first use.
    pub fn for_task(task: &str) -> &'static Self {
        static BY_TASK: LazyLock<RwLock<HashMap<String, &'static TaskMetrics>>> = LazyLock::new(RwLock::default);
        static OVERFLOW: LazyLock<TaskMetrics> = LazyLock::new(|| TaskMetrics::register(OVERFLOW_TASK));

        if let Some(metrics) = BY_TASK.read().get(task) {
            return metrics;
        }
        let mut by_task = BY_TASK.write();
        if by_task.len() >= MAX_TASK_LABELS || task == OVERFLOW_TASK {
            return &OVERFLOW;
        }
        by_task.entry(task.to_owned()).or_insert_with(|| Box::leak(Box::new(Self::register(task))))
    }

    fn register(task: &str) -> Self {
        let task_label = ("task", task);
        let register_outcome = |outcome| RUNS.register_counter(&[task_label, ("outcome", outcome)]);
        Self {
            succeeded: register_outcome("succeeded"),
            dead: register_outcome("dead"),
            cancelled: register_outcome("cancelled"),
            retries: RETRIES.register_counter(&[task_label]),
            duplicates: DUPLICATES.register_counter(&[task_label]),
            duration: ATTEMPT_DURATION.register_histogram(&[task_label]),
        }
    }
}

pub fn record_schedule_lag(lag: Duration) {
    static HISTOGRAM: LazyLock<DurationHistogram> = LazyLock::new(|| SCHEDULE_LAG.register_histogram(&[]));
    HISTOGRAM.record(lag);
}

pub fn record_start_lag(lag: Duration) {
    static HISTOGRAM: LazyLock<DurationHistogram> = LazyLock::new(|| START_LAG.register_histogram(&[]));
    HISTOGRAM.record(lag);
}

/// The values of all depth gauges.
#[derive(Default)]
pub(crate) struct DepthSnapshot {
    /// Each queue's name, and its message count for each `state` label.
    pub queues: Vec<(String, [(&'static str, u64); 3])>,
    pub dead_letter_count: Option<u64>,
}

/// Replaces all depth gauges. A queue that is missing from `snapshot` loses its series, to avoid stale values.
pub(crate) fn set_depths(snapshot: DepthSnapshot) {
    static GAUGES: Mutex<Vec<Gauge>> = Mutex::new(Vec::new());

    let mut gauges = GAUGES.lock();
    gauges.drain(..).for_each(|gauge| gauge.unregister());
    let queue_gauges = snapshot.queues.iter().flat_map(|(queue, counts)| {
        counts.map(|(state, count)| (QUEUE_DEPTH.register_gauge(&[("queue", queue), ("state", state)]), count))
    });
    let dead_letter_gauge = snapshot.dead_letter_count.map(|count| (DEAD_LETTER_DEPTH.register_gauge(&[]), count));
    for (gauge, count) in queue_gauges.chain(dead_letter_gauge) {
        gauge.set(count);
        gauges.push(gauge);
    }
}

pub(crate) fn is_otlp_enabled() -> bool {
    get_meter().is_some()
}

/// Returns every series in the Prometheus text format.
pub(crate) fn encode_prometheus_text() -> String {
    prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_series_are_exposed_from_zero_with_prometheus_names() {
        TaskMetrics::for_task("load").succeeded.add(2);
        let text = encode_prometheus_text();
        for expected in [
            r#"sqlstamp_runs_total{outcome="succeeded",task="load"} 2"#,
            r#"sqlstamp_runs_total{outcome="dead",task="load"} 0"#,
            r#"sqlstamp_attempt_duration_seconds_bucket{task="load",le="14400"} 0"#,
        ] {
            assert!(text.contains(expected), "{text}");
        }
    }

    #[test]
    fn a_depth_that_is_no_longer_known_is_removed() {
        let counts = [("ready", 5), ("delayed", 0), ("held", 1)];
        set_depths(DepthSnapshot { queues: vec![("shop-work".into(), counts)], dead_letter_count: Some(3) });
        assert!(encode_prometheus_text().contains(r#"sqlstamp_queue_depth{queue="shop-work",state="ready"} 5"#));
        set_depths(DepthSnapshot { queues: Vec::new(), dead_letter_count: Some(4) });
        let text = encode_prometheus_text();
        assert!(!text.contains("sqlstamp_queue_depth") && text.contains("sqlstamp_dead_letter_depth 4"), "{text}");
    }
}
