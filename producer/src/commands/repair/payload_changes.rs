//! Finds the runs whose payload would be different under the current definition, for `backfill --changed`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use shared::protocol::message::Message;
use shared::protocol::payload::Payload;

use crate::error::Result;
use crate::model::{Run, Task};
use crate::store::Transaction;
use crate::template::Params;

const BODIES_PER_QUERY: usize = 200;

/// Returns the scheduled times of those of `runs` that would do other work today, with `overrides` applied to their
/// parameters. A run without a stored message, such as one that was only marked, counts as unchanged.
pub(super) async fn find_changed_payloads(
    store: &mut Transaction,
    task: &Task,
    runs: &[&Run],
    overrides: &Params,
    now: Timestamp,
) -> Result<BTreeSet<Timestamp>> {
    let mut changed_times = BTreeSet::new();
    for runs in runs.chunks(BODIES_PER_QUERY) {
        let bodies = store.list_bodies(runs.iter().map(|run| run.sequence_number).collect()).await?;
        for run in runs {
            let Some(Ok(stored)) = bodies.get(&run.sequence_number).map(|body| Message::decode(body)) else { continue };
            let params = run.params.clone().into_iter().chain(overrides.clone()).collect();
            if extract_work(stored)
                != extract_work(task.render_message(run.id.clone(), run.scheduled_for, &params, now)?)
            {
                changed_times.insert(run.scheduled_for);
            }
        }
    }
    Ok(changed_times)
}

/// Returns the datasource and the payload, without the time of rendering.
fn extract_work(mut message: Message) -> (String, Payload) {
    if let Payload::Sync(sync) = &mut message.payload {
        sync.resolved_at = None;
    }
    (message.datasource, message.payload)
}
