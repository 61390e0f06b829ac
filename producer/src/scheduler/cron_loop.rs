//! The loop that fires schedules, and applies the definitions at startup and after each reload.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::clock::now;
use super::cron_alerts::{update_broken_alerts, update_clock_alerts};
use super::cron_scheduler::CronScheduler;
use super::retry_backoff::RetryBackoff;
use super::state::{SchedulerState, SchedulingMode};
use super::timers::reevaluate_pending_runs;
use super::wait::POLL_INTERVAL;
use crate::context::Context;
use crate::engine::task_history::record_task_history;
use crate::error::Result;

/// Bounds how late the loop notices a resume, a rewind, or another scheduler's definitions.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// The interval between checks for recovered tasks, while a cursor is ahead of the clock.
const CLOCK_ALERT_INTERVAL: Duration = Duration::from_secs(30);

pub async fn run_cron_loop(state: Arc<SchedulerState>, shutdown: CancellationToken) -> Result<()> {
    let (started_at, mut backoff) = (now(), RetryBackoff::new("fire schedules", &shutdown));
    while !shutdown.is_cancelled() {
        let Some(cron) = backoff.handle_result(apply_definitions(&state, started_at).await).await? else {
            continue;
        };
        if !state.has_started() {
            state.mark_started();
            tracing::info!("the scheduler has started, with {} tasks", state.context.definitions().tasks().count());
        }
        let mut poller = cron.map(|cron| CronPoller { cron, refreshed_at: Instant::now(), last_clock_check: None });
        while !shutdown.is_cancelled() {
            if let Some(poller) = &mut poller {
                backoff.handle_result(poller.poll_once(&state.context).await).await?;
            }
            let next_fire_time = poller.as_ref().and_then(|poller| poller.cron.next_fire_time());
            let delay = next_fire_time.map_or(POLL_INTERVAL, |fire_time| {
                Duration::try_from(fire_time.duration_since(now())).unwrap_or_default().min(POLL_INTERVAL)
            });
            if timeout(delay, state.reload_signal.notified()).await.is_ok() {
                break;
            }
        }
    }
    Ok(())
}

/// Loads the schedules, unless the mode fires none, and reevaluates the pending runs under the current definitions.
async fn apply_definitions(state: &SchedulerState, started_at: Timestamp) -> Result<Option<CronScheduler>> {
    let context = &state.context;
    let cron = match state.mode {
        SchedulingMode::Cron => Some(CronScheduler::load_schedules(context, started_at, now()).await?),
        SchedulingMode::StoredRunsOnly => record_task_history(context, None, now()).await.map(|()| None)?,
    };
    for hint in context.definitions().tasks().filter_map(|task| task.format_rename_hint()) {
        tracing::warn!("{hint}");
    }
    update_broken_alerts(context, now()).await?;
    reevaluate_pending_runs(context, now()).await?;
    Ok(cron)
}

struct CronPoller {
    cron: CronScheduler,
    refreshed_at: Instant,
    /// When the `clock` alerts were last updated, and whether a cursor was ahead then.
    last_clock_check: Option<(Instant, bool)>,
}

impl CronPoller {
    async fn poll_once(&mut self, context: &Context) -> Result<()> {
        self.cron.fire_due_tasks(context, now()).await?;
        if self.refreshed_at.elapsed() >= REFRESH_INTERVAL {
            self.cron.refresh_schedules(context, now()).await?;
            self.refreshed_at = Instant::now();
        }
        let is_ahead = self.cron.has_cursor_ahead_of(now());
        let is_check_due = |(checked_at, was_ahead): (Instant, bool)| {
            is_ahead != was_ahead || (is_ahead && checked_at.elapsed() >= CLOCK_ALERT_INTERVAL)
        };
        if self.last_clock_check.is_none_or(is_check_due) {
            update_clock_alerts(context, now()).await?;
            self.last_clock_check = Some((Instant::now(), is_ahead));
        }
        Ok(())
    }
}
