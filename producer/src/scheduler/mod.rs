//! The scheduler: a supervisor and its loops, each of which retries through outages of the broker and the store.
//!
//! Each loop has a file. The functions that do one step of a loop are public, so that tests can pass in the time.

mod alert_pruner;
mod alert_sender;
pub mod backlog_monitor;
pub mod cancel_request_pruner;
pub mod catch_up;
mod clock;
mod completion_logger;
pub mod cron_alerts;
mod cron_cursors;
mod cron_loop;
pub mod cron_scheduler;
mod dead_letter_purger;
pub mod deadline_monitor;
pub mod heartbeat;
pub mod lineage_writer;
mod outbox_relay;
pub mod pruner;
mod reloader;
mod report_consumer;
pub mod republisher;
mod retry_backoff;
mod state;
mod supervisor;
pub mod timers;
pub mod undecoded_reports;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use shared::broker::Queue;
use shared::clock::now;
use shared::error::ValidationError;
use state::SchedulerState;
pub use state::SchedulingMode;
use supervisor::{ShutdownStage, Supervisor};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::commands::dead_letters::purge_resolved_dead_letters;
use crate::context::Context;
use crate::error::Result;
use crate::model::RunState;

/// How long a shutdown waits for the `RunLoops` stage. Aborting one loses nothing: its transaction rolls back.
const RUN_LOOPS_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a shutdown then waits for the background loops, which includes sending the last alerts.
const BACKGROUND_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);
const CLEAR_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
const IDLE_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Scheduler {
    state: Arc<SchedulerState>,
}

impl Scheduler {
    pub fn new(context: Context, mode: SchedulingMode) -> Self {
        Self { state: Arc::new(SchedulerState::new(context, mode)) }
    }

    /// Runs until `shutdown`, then records the remaining reports and sends the remaining alerts. Fails if a loop
    /// panics, or returns an error that a retry cannot fix. Dropping the future aborts all loops.
    pub async fn run(&self, shutdown: &CancellationToken) -> Result<()> {
        let definitions = self.state.context.definitions();
        if definitions.tasks().next().is_none() {
            ValidationError::ensure_none(definitions.errors().cloned())?;
        }
        reloader::log_definition_errors(&definitions);
        drop(definitions);

        let mut supervisor = self.spawn_loops();
        let result = self.supervise_loops(&mut supervisor, shutdown).await;
        supervisor.abort_all().await;
        result
    }

    /// Returns true if every report is recorded, the outbox is empty and no run is delayed, and that has been so since
    /// the previous call. If the workers were idle between two calls and the second returns true, all work is done.
    pub async fn is_idle(&self) -> bool {
        let is_drained = matches!(timeout(IDLE_CHECK_TIMEOUT, self.is_drained()).await, Ok(Ok(true)));
        let had_activity = self.state.replace_activity(!is_drained);
        is_drained && !had_activity
    }

    fn spawn_loops(&self) -> Supervisor<Arc<SchedulerState>> {
        use ShutdownStage::{Background, RunLoops};

        let mut supervisor = Supervisor::new(self.state.clone());
        supervisor.spawn("cron", RunLoops, cron_loop::run_cron_loop);
        supervisor.spawn("outbox relay", RunLoops, outbox_relay::run_relay_loop);
        supervisor.spawn("report consumer", RunLoops, report_consumer::run_report_consumer_loop);
        supervisor.spawn("timer", RunLoops, timers::run_timer_loop);
        supervisor.spawn("cancel request pruner", RunLoops, cancel_request_pruner::run_cancel_request_pruner_loop);
        supervisor.spawn("dead-letter purger", RunLoops, dead_letter_purger::run_dead_letter_purger_loop);
        supervisor.spawn("pruner", RunLoops, pruner::run_pruner_loop);
        supervisor.spawn("reloader", RunLoops, reloader::run_reloader_loop);
        supervisor.spawn("lineage writer", Background, lineage_writer::run_lineage_writer_loop);
        supervisor.spawn("alert sender", Background, alert_sender::run_alert_sender_loop);
        supervisor.spawn("alert pruner", Background, alert_pruner::run_alert_pruner_loop);
        if self.state.mode == SchedulingMode::Cron {
            supervisor.spawn("deadline monitor", Background, deadline_monitor::run_deadline_monitor_loop);
            supervisor.spawn("backlog monitor", Background, backlog_monitor::run_backlog_monitor_loop);
        }
        supervisor
    }

    async fn supervise_loops(
        &self,
        supervisor: &mut Supervisor<Arc<SchedulerState>>,
        shutdown: &CancellationToken,
    ) -> Result<()> {
        supervisor.watch_until(shutdown).await?;
        supervisor.stop_stage(ShutdownStage::RunLoops, RUN_LOOPS_SHUTDOWN_TIMEOUT).await?;
        // If this fails, the heartbeat expires by itself.
        timeout(CLEAR_HEARTBEAT_TIMEOUT, self.state.heartbeat.write(None)).await.ok();
        supervisor.stop_stage(ShutdownStage::Background, BACKGROUND_SHUTDOWN_TIMEOUT).await
    }

    async fn is_drained(&self) -> Result<bool> {
        let context = &self.state.context;
        if !self.state.has_started() || context.broker()?.get_depth(&Queue::Reports).await?.total() > 0 {
            return Ok(false);
        }
        if !self.state.flush_reports().await {
            return Ok(false);
        }
        purge_resolved_dead_letters(context).await?;
        // The write lock keeps a run from moving between the three checks.
        let mut store = context.store().begin_write().await?;
        let has_delayed_runs = store.get_run_counts(None).await?.values().any(|counts| counts[RunState::Delayed] > 0);
        Ok(!has_delayed_runs && !store.has_timer_before(now()).await? && store.is_outbox_empty().await?)
    }
}
