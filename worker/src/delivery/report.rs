//! Builds the reports from which the scheduler records a run's history.

use std::sync::LazyLock;

use jiff::Timestamp;
use shared::protocol::headers::Headers;
use shared::protocol::report::{Event, MAX_REPORTED_BODY_BYTES, Report};

use super::rejected_message::RejectedMessage;
use crate::run_context::RunContext;

/// `host:pid`.
static WORKER_ID: LazyLock<String> =
    LazyLock::new(|| format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()));

/// Reports `event` for `run`. `started_at` is `None` if the event belongs to no attempt.
pub fn build_report(
    run: &RunContext,
    body: &[u8],
    started_at: Option<Timestamp>,
    now: Timestamp,
    event: Event,
) -> Report {
    let message = &run.message;
    Report {
        scheduled_for: message.scheduled_for,
        attempt: if started_at.is_some() { run.attempt_number() } else { 0 },
        started_at,
        is_in_doubt: run.is_in_doubt(),
        ..build_base_report(&message.id, &message.task, &run.headers, body, now, event)
    }
}

/// Reports `event` for a `body` that cannot be decoded. Returns `None` if the body lacks a valid `id` or `task`.
pub fn build_rejection_report(
    rejected: &RejectedMessage,
    body: &[u8],
    headers: &Headers,
    now: Timestamp,
    event: Event,
) -> Option<Report> {
    let (id, task) = (rejected.identity.id()?, rejected.identity.task()?);
    Some(Report { scheduled_for: rejected.scheduled_for, ..build_base_report(id, task, headers, body, now, event) })
}

fn build_base_report(id: &str, task: &str, headers: &Headers, body: &[u8], now: Timestamp, event: Event) -> Report {
    let includes_body = !headers.is_stored && body.len() <= MAX_REPORTED_BODY_BYTES;
    Report {
        id: id.to_owned(),
        task: task.to_owned(),
        scheduled_for: None,
        redrive_count: headers.redrive_count,
        attempt: 0,
        started_at: None,
        at: now,
        worker: Some(WORKER_ID.clone()),
        body: includes_body.then(|| String::from_utf8(body.to_vec()).ok()).flatten(),
        committed_at: None,
        committed_by: None,
        is_in_doubt: headers.is_in_doubt,
        event,
    }
}
