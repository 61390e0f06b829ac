//! The loop that raises an alert when a task's backlog of scheduled runs keeps growing.
//!
//! A large backlog that is shrinking, as after an outage, raises none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use shared::clock::now;
use tokio_util::sync::CancellationToken;

use super::retry_backoff::RetryBackoff;
use super::state::SchedulerState;
use super::wait::wait_for_report_backlog;
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::error::Result;
use crate::model::{Alert, AlertKind};
use crate::store::OpenAlertKind;

const BACKLOG_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A backlog must have grown at this many fire times, over at least `MIN_GROWTH_DURATION`.
const MIN_GROWTH_COUNT: u32 = 3;
const MIN_GROWTH_DURATION: Duration = Duration::from_secs(60);

pub(super) async fn run_backlog_monitor_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let context = &state.context;
    wait_for_report_backlog(context, &shutdown).await?;
    let (mut backoff, mut monitor) = (RetryBackoff::new("check backlogs", &shutdown), BacklogMonitor::default());
    while shutdown.run_until_cancelled(tokio::time::sleep(BACKLOG_POLL_INTERVAL)).await.is_some() {
        if !context.definitions().channels.alerts.is_empty() {
            backoff.handle_result(monitor.check_backlogs(context, now()).await).await?;
        }
    }
    Ok(())
}

/// The trends that this scheduler has observed, by task. The open alerts are in the store.
#[derive(Default)]
pub struct BacklogMonitor {
    trends: HashMap<String, BacklogTrend>,
}

impl BacklogMonitor {
    /// Samples the backlogs. Opens an alert for each that keeps growing, and closes it when the backlog is empty.
    pub async fn check_backlogs(&mut self, context: &Context, now: Timestamp) -> Result<()> {
        let definitions = context.definitions();
        let mut store = context.store().begin_read().await?;
        let (backlogs, alerted_tasks) =
            (store.get_backlogs().await?, store.list_open_alerts(OpenAlertKind::Backlog).await?);
        drop(store);
        self.trends.retain(|key, trend| backlogs.get(key).is_some_and(|size| *size >= trend.initial_size));
        let mut alerts = Vec::new();
        for (key, &size) in &backlogs {
            let Some(task) = definitions.get(key) else { continue };
            let trend = self.trends.entry(key.clone()).or_insert_with(|| BacklogTrend::new(size, now));
            trend.add_sample(size, |time| task.schedule.find_next_fire_time(time), now);
            if trend.is_growing() && !alerted_tasks.contains(key) {
                let BacklogTrend { initial_size, started_at, .. } = trend;
                let detail = format!("{size} scheduled runs are pending, up from {initial_size} at {started_at:.0}");
                alerts.push(Alert::for_task(AlertKind::Behind, key, &detail, now));
            }
        }
        let recovered_tasks: Vec<&str> =
            alerted_tasks.iter().filter(|key| !backlogs.contains_key(*key)).map(String::as_str).collect();
        if alerts.is_empty() && recovered_tasks.is_empty() {
            return Ok(());
        }
        commit_alerts(context, alerts, recovered_tasks, now).await
    }
}

async fn commit_alerts(
    context: &Context,
    alerts: Vec<Alert>,
    mut recovered_tasks: Vec<&str>,
    now: Timestamp,
) -> Result<()> {
    let mut transaction = RunTransaction::begin(context, now).await?;
    // Read again under the write lock, since another scheduler may have opened or closed the same alerts.
    let alerted_tasks = transaction.store.list_open_alerts(OpenAlertKind::Backlog).await?;
    for alert in alerts.into_iter().filter(|alert| !alerted_tasks.contains(&alert.task)) {
        transaction.open_alert(alert);
    }
    recovered_tasks.retain(|key| alerted_tasks.contains(*key));
    for key in &recovered_tasks {
        transaction.send_notification(Alert::for_task(AlertKind::Recovered, key, "it has caught up", now));
    }
    transaction.store.close_alerts(recovered_tasks, OpenAlertKind::Backlog).await?;
    transaction.commit().await.map(drop)
}

/// The samples of one backlog. The trend restarts when the size falls below `initial_size`.
struct BacklogTrend {
    initial_size: i64,
    max_size: i64,
    started_at: Timestamp,
    last_grown_at: Timestamp,
    growth_count: u32,
}

impl BacklogTrend {
    fn new(size: i64, now: Timestamp) -> Self {
        Self { initial_size: size, max_size: size, started_at: now, last_grown_at: now, growth_count: 0 }
    }

    /// Counts a new maximum as growth, at most once for each fire time.
    fn add_sample(&mut self, size: i64, find_next_fire_time: impl Fn(Timestamp) -> Option<Timestamp>, now: Timestamp) {
        if size > self.max_size && find_next_fire_time(self.last_grown_at).is_some_and(|time| time <= now) {
            (self.last_grown_at, self.growth_count) = (now, self.growth_count + 1);
        }
        self.max_size = self.max_size.max(size);
    }

    fn is_growing(&self) -> bool {
        self.growth_count >= MIN_GROWTH_COUNT && self.started_at + MIN_GROWTH_DURATION <= self.last_grown_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::at_second;

    /// Evaluates `sizes`, sampled every `sample_interval` seconds, for a task that fires every `period` seconds.
    fn is_growing(sizes: &[i64], sample_interval: i64, period: i64) -> bool {
        let mut trend = BacklogTrend::new(sizes[0], at_second(0));
        let find_next_fire_time = |time: Timestamp| Some(at_second((time.as_second() / period + 1) * period));
        for (size, index) in sizes.iter().zip(0..) {
            trend.add_sample(*size, find_next_fire_time, at_second(index * sample_interval));
        }
        trend.is_growing()
    }

    #[test]
    fn backlog_must_grow_at_three_fire_times() {
        assert!(is_growing(&[1, 2, 3, 4], 60, 60));
        assert!(!is_growing(&[1, 2, 3, 3], 60, 60));
        assert!(!is_growing(&[1, 2, 3, 4], 60, 3600));
    }

    #[test]
    fn short_burst_is_not_growth() {
        assert!(!is_growing(&[1, 6, 11, 16, 21], 5, 1));
    }
}
