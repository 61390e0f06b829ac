//! Converts between a run and its row in `sqlstamp_runs`.

use super::backend::{Row, Value, values};
use super::records::{decode_run_detail, encode_result_set, encode_run_detail};
use crate::error::Result;
use crate::model::{ConcurrencyGroup, Run, RunState};

/// The select list for [`decode_run`], with `r` as the alias of `sqlstamp_runs`.
pub const RUN_COLUMNS: &str = "r.seq, r.id, r.task, r.instant, r.line, r.state, r.due_at, r.outdated_round, r.detail,
    r.receipt_id, coalesce(r.active_key, r.ready_key) as concurrency_key";
/// The columns of [`encode_updated_run`].
pub const UPDATE_COLUMNS: &str = "seq, state, due_at, ended_at, detail, result, line, active_key, ready_key";
/// The columns of [`encode_new_run`].
pub const INSERT_COLUMNS: &str =
    "seq, state, due_at, ended_at, detail, result, line, active_key, ready_key, id, task, instant, receipt_id";

pub fn decode_run(row: &Row) -> Result<Run> {
    let id: String = row.get("id")?;
    let detail = decode_run_detail(row.get("detail")?).map_err(|error| error.with_context(format_args!("run {id}")))?;
    let state = row.parse("state")?;
    let concurrency_group = ConcurrencyGroup::from_number(row.get("line")?);
    Ok(Run {
        sequence_number: row.get("seq")?,
        id,
        task: row.get("task")?,
        scheduled_for: row.get_timestamp("instant")?,
        concurrency_group,
        stored_group: concurrency_group,
        concurrency_key: row.get("concurrency_key")?,
        state,
        stored_state: Some(state),
        stored_redrive_count: detail.events.redrive_count(),
        due_at: row.get_optional_timestamp("due_at")?,
        receipt_id: row.get("receipt_id")?,
        outdated_round: row.get::<Option<i64>>("outdated_round")?.map(|round| round as u32),
        ..detail
    })
}

pub fn encode_updated_run(run: &Run) -> Vec<Value> {
    let result = run.result.as_ref().map(encode_result_set);
    let active_key = run.concurrency_key.filter(|_| run.state.is_active());
    // The ready runs of the other groups are read in order by group. A run without a key gets one of its own.
    let is_read_by_key = run.state == RunState::Ready && !run.concurrency_group.has_own_limit();
    let ready_key = is_read_by_key.then(|| run.concurrency_key.unwrap_or(-run.sequence_number));
    let (state, line, detail) = (run.state.as_str(), run.concurrency_group.to_number(), encode_run_detail(run));
    values![run.sequence_number, state, run.due_at, run.ended_at, detail, result, line, active_key, ready_key]
}

pub fn encode_new_run(run: &Run) -> Vec<Value> {
    let mut row = encode_updated_run(run);
    row.extend(values![&*run.id, &*run.task, run.scheduled_for, run.receipt_id.clone()]);
    row
}
