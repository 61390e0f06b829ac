//! Redrives, reruns and purges dead letters, at the broker and in history together.

mod dead_run;
mod executor;
mod pending_purges;
mod removal;
mod request;
mod restore;
mod result;
mod router;
mod selection;

use std::sync::Arc;
use std::time::{Duration, Instant};

use executor::{ActionExecutor, apply_at_broker};
use jiff::Timestamp;
pub(super) use pending_purges::execute_pending_purges;
pub use pending_purges::purge_resolved_dead_letters;
pub use request::{DeadLetterAction, DeadLetterTarget};
pub use restore::redrive_from_store;
pub use result::{DeadLetterActionResult, SkipReason, SkippedRun};
use shared::config::ConfigDuration;

use crate::config::Definitions;
use crate::context::Context;
use crate::engine::dead_letter_lock::lock_dead_letters;
use crate::engine::task_history::ensure_task_history;
use crate::error::{Error, Result};
use crate::store::DeadLetterLock;

/// How long [`apply_action_with_optional_store`] waits for the store before it continues without it.
const STORE_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Applies `action` to `target`, updates history and writes audit entries. It waits for other dead-letter commands of
/// the project to finish. Ids that it cannot act on are listed in the result; see
/// [`DeadLetterActionResult::into_result`].
pub async fn apply_action(
    context: &Context,
    action: DeadLetterAction,
    target: &DeadLetterTarget,
    now: Timestamp,
) -> Result<DeadLetterActionResult> {
    let started = Instant::now();
    let lock = lock_dead_letters(context).await?;
    ActionExecutor::new(context, now + started.elapsed()).apply(action, target, &lock).await
}

/// Does what [`apply_action`] does if the project's store is usable. If the store does not exist, is misconfigured or
/// is unavailable, or the wait for the dead-letter lock times out, it redrives or purges at the broker alone: history
/// is then updated from the reports, and there is no audit entry.
pub async fn apply_action_with_optional_store(
    definitions: Definitions,
    action: DeadLetterAction,
    target: &DeadLetterTarget,
    now: Timestamp,
) -> Result<DeadLetterActionResult> {
    let (started, definitions) = (Instant::now(), Arc::new(definitions));
    let store_error = match open_and_lock(definitions.clone(), now).await {
        Ok(Some((context, lock))) => {
            return ActionExecutor::new(&context, now + started.elapsed()).apply(action, target, &lock).await;
        }
        Ok(None) => None,
        Err(error) => Some(error.with_context("used only the broker, so there is no audit entry")),
    };
    Ok(DeadLetterActionResult { store_error, ..apply_at_broker(definitions, action, target, now).await? })
}

/// Returns `None` if the embedded store has never been used, in which case it is not created.
async fn open_and_lock(definitions: Arc<Definitions>, now: Timestamp) -> Result<Option<(Context, DeadLetterLock)>> {
    let context = Context::open(definitions)?;
    if !context.has_store() {
        return Ok(None);
    }
    let probe = tokio::time::timeout(STORE_PROBE_TIMEOUT, context.store().begin_read()).await.map_err(|_| {
        Error::unavailable(format!("the store did not respond within {}", ConfigDuration(STORE_PROBE_TIMEOUT)))
    })?;
    drop(probe?);
    ensure_task_history(&context, now).await?;
    let lock = lock_dead_letters(&context).await?;
    Ok(Some((context, lock)))
}
