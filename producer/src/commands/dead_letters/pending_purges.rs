//! Deletes from the broker the dead letters of the runs that history has resolved.

use shared::broker::DeadLetterSelector;
use shared::dead_letter::purge_dead_letters;

use crate::context::Context;
use crate::engine::dead_letter_lock::lock_dead_letters;
use crate::error::Result;
use crate::store::DeadLetterLock;

/// RabbitMQ and SQS read the whole queue once for this many ids.
const MAX_IDS_PER_SCAN: usize = 100_000;

/// Deletes the dead letters of the runs that were replaced or marked. It takes the dead-letter lock if there are any.
pub async fn purge_resolved_dead_letters(context: &Context) -> Result<()> {
    if !context.store().begin_read().await?.has_pending_purges().await? {
        return Ok(());
    }
    execute_pending_purges(context, &lock_dead_letters(context).await?).await
}

pub(crate) async fn execute_pending_purges(context: &Context, _lock: &DeadLetterLock) -> Result<()> {
    loop {
        let ids = context.store().begin_read().await?.list_pending_purges(MAX_IDS_PER_SCAN).await?;
        if ids.is_empty() {
            return Ok(());
        }
        let is_last_scan = ids.len() < MAX_IDS_PER_SCAN;
        purge_dead_letters(&**context.broker()?, &DeadLetterSelector::Ids(ids.clone()), |_| {}).await?;
        let mut store = context.store().begin_non_durable().await?;
        store.delete_pending_purges(ids).await?;
        store.commit().await?;
        if is_last_scan {
            return Ok(());
        }
    }
}
