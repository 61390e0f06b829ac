//! Renders a run's message. Every stored message is built here, and its bytes never change afterwards.

use jiff::Timestamp;
use shared::protocol::message::Message;

use crate::context::Context;
use crate::error::Result;
use crate::lineage::depends_on_past;
use crate::model::{Run, Task, WatermarkState, WatermarksByScope};

/// Builds the message of `run`, and returns any render error to the caller.
///
/// The message of a task with a watermark is only validated. It is built when the run is released, by the transaction
/// that has read the watermark.
pub fn build_message(context: &Context, task: &Task, run: &mut Run, now: Timestamp) -> Result<()> {
    if task.watermark().is_some() {
        task.render_message(run.id.clone(), run.scheduled_for, &run.params, now)?;
        return Ok(());
    }
    render_into_run(context, task, None, run, now)
}

/// Builds the message of `run`. On a render error, sets `run.state` to `Dead` instead of returning the error.
pub(super) fn build_message_or_fail(
    context: &Context,
    task: &Task,
    watermarks: Option<&WatermarksByScope>,
    run: &mut Run,
    now: Timestamp,
) {
    if let Err(error) = render_into_run(context, task, watermarks, run, now) {
        run.mark_render_failed(error, now);
    }
}

/// Sets the initial state of a `run` for one of the fire times of `task`, so that it waits for its dependencies and
/// `delay`. Its message is built on release if it has dependencies or a watermark, and otherwise now.
pub fn prepare_run(context: &Context, task: &Task, run: &mut Run, now: Timestamp) {
    if !task.parents.is_empty() || depends_on_past(task) {
        return run.mark_waiting();
    }
    run.mark_ready(run.scheduled_for, task.delay, now);
    if task.watermark().is_none() {
        build_message_or_fail(context, task, None, run, now);
    }
}

fn render_into_run(
    context: &Context,
    task: &Task,
    watermarks: Option<&WatermarksByScope>,
    run: &mut Run,
    now: Timestamp,
) -> Result<()> {
    run.watermark_scope = task.compute_watermark_scope(&run.params).map(|scope| match watermarks {
        Some(watermarks) => task.find_equivalent_watermark_scope(scope, watermarks),
        None => scope,
    });
    let mut watermark = watermarks.zip(run.watermark_scope.as_ref()).and_then(|(by_scope, scope)| by_scope.get(scope));
    // If the query depends on the scheduled time, an earlier run selects other rows than those that set the watermark.
    // Such a run neither starts from the watermark nor advances it.
    if watermark.is_some_and(|state| Some(run.scheduled_for) < state.latest_scheduled_for)
        && task.varies_with_time(run.scheduled_for, &run.params)
    {
        (watermark, run.watermark_scope) = (None, None);
    }
    let message = render_message(task, watermark, run, now)?;
    let body = message.encode();
    context.broker()?.validate_body(&body).map_err(|error| task.build_error(error))?;
    run.set_message(&message, body, &task.queue_name);
    Ok(())
}

/// Renders the message of `run`, with the receipt that it shares, if any.
pub(crate) fn render_message(
    task: &Task,
    watermark: Option<&WatermarkState>,
    run: &Run,
    now: Timestamp,
) -> Result<Message> {
    let render =
        |watermark| task.render_message_with_watermark(watermark, run.id.clone(), run.scheduled_for, &run.params, now);
    let mut message = render(watermark)?;
    if task.watermark().is_some() {
        message.work_digest = Some(render(None)?.compute_work_digest());
    }
    if let Some(receipt_id) = &run.receipt_id {
        message.share_receipt(receipt_id, run.get_expiry(), now);
    }
    Ok(message)
}
