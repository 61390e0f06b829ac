//! Connects `run TASK --at T`, which executes in the caller's process, to the logical run of that task and time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use shared::config::ConfigDuration;
use shared::protocol::concurrency::Concurrency;
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use shared::protocol::report::Report;

use super::dead_letters::purge_resolved_dead_letters;
use crate::config::Definitions;
use crate::context::Context;
use crate::engine::RunTransaction;
use crate::engine::effective_run::find_effective_run;
use crate::engine::message_builder::render_message;
use crate::engine::reports::{build_winner_report, record_reports};
use crate::engine::run_identity::{RunIdentity, has_params};
use crate::error::{Error, Result};
use crate::model::{AuditAction, ConcurrencyGroup, Run, RunOrigin, RunState, Task, validate_params};
use crate::template::Params;

const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// A run that the caller executes itself.
pub struct InlineRun {
    pub message: Message,
    pub headers: Headers,
    /// Set if history could not be read. The message then shares the receipt of the first run at its scheduled time.
    pub store_error: Option<Error>,
    /// The run to record after a success; `None` unless it replaces a stored run that has not succeeded.
    replacement: Option<(Context, Run)>,
}

/// Renders the message of `task` at `at`. It shares the receipt of the stored effective run with the same parameters,
/// if there is one. It creates no store.
pub async fn prepare_inline_run(
    definitions: &Arc<Definitions>,
    task: &Task,
    at: Option<&str>,
    params: &Params,
    now: Timestamp,
) -> Result<InlineRun> {
    validate_params(&[task], params)?;
    let scheduled_for = task.resolve_instant(at, now)?;
    let build_run = |identity: RunIdentity| identity.into_run(RunOrigin::Rerun, ConcurrencyGroup::Repair, now);
    let history = if at.is_some() { load_runs(definitions, task, scheduled_for).await } else { Ok(None) };
    let (context, stored_runs, store_error) = match history {
        Ok(Some((context, runs))) => (Some(context), runs, None),
        Ok(None) => (None, Vec::new(), None),
        Err(error) => (None, vec![build_run(RunIdentity::new_first(task, scheduled_for, Params::new()))], Some(error)),
    };
    let matching_runs: Vec<&Run> = stored_runs.iter().filter(|run| has_params(task, run, params)).collect();
    let replaced = find_effective_run(&matching_runs).copied();
    if let Some(Run { id, .. }) = replaced.filter(|run| run.is_marked) {
        return Err(Error::Conflict(format!("the run {id} is marked as succeeded; to repeat the work, rerun it")));
    }
    // A run that follows its parents has inherited parameters, which its replacement needs too.
    let inherited_params = replaced.into_iter().flat_map(|run| run.params.clone());
    let params = inherited_params.chain(params.clone()).collect();
    let mut run = build_run(RunIdentity::new_unique(task, scheduled_for, replaced, params));
    let message = render_message(task, None, &run, now)?;
    let concurrency = replaced.map(|_| Concurrency::for_message(&message, task.max_active.get()));
    let headers = Headers { concurrency, is_in_doubt: run.is_in_doubt, ..Headers::default() };
    let replacement =
        context.zip(replaced.filter(|run| run.state != RunState::Succeeded)).map(|(context, replaced)| {
            (run.rerun_of, run.dependents) = (Some(replaced.id.clone()), replaced.dependents.clone());
            run.set_message(&message, message.encode(), &task.queue_name);
            (context, run)
        });
    Ok(InlineRun { message, headers, store_error, replacement })
}

impl InlineRun {
    /// If the run replaces a stored one, stores it with the success in `report`, and purges the replaced dead letter.
    pub async fn record_success(self, report: Report, now: Timestamp) -> Result<()> {
        let Some((context, mut run)) = self.replacement else { return Ok(()) };
        run.apply_report(&report, now);
        let mut transaction = RunTransaction::begin(&context, now).await?;
        transaction.record_audit_entries(AuditAction::Rerun, &[&run.id]).await?;
        transaction.insert_missing_runs(vec![run]).await?;
        transaction.commit().await?;
        if report.committed_by.is_some() {
            record_reports(&context, &[report], now).await?;
        }
        purge_resolved_dead_letters(&context).await
    }

    /// Records only the success of the run that `report` names as the holder of the receipt.
    pub async fn record_winner(self, report: &Report, now: Timestamp) -> Result<()> {
        let Some((context, run)) = self.replacement else { return Ok(()) };
        record_reports(&context, &Vec::from_iter(build_winner_report(report, &run)), now).await?;
        purge_resolved_dead_letters(&context).await
    }
}

/// Returns `None` if the embedded store has never been used.
async fn load_runs(
    definitions: &Arc<Definitions>,
    task: &Task,
    scheduled_for: Timestamp,
) -> Result<Option<(Context, Vec<Run>)>> {
    let context = Context::open(definitions.clone())?;
    if !context.has_store() {
        return Ok(None);
    }
    let read = async { context.store().begin_read().await?.find_runs_at(vec![(&task.key, scheduled_for)]).await };
    let runs = tokio::time::timeout(STORE_TIMEOUT, read).await.map_err(|_| {
        Error::unavailable(format!("the store did not respond within {}", ConfigDuration(STORE_TIMEOUT)))
    })??;
    Ok(Some((context, runs)))
}
