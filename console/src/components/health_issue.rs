//! Describes a task's health as a badge, and each of its issues as a link to the relevant page.

use jiff::Timestamp;
use producer::model::RunState;
use producer::queries::task_health::{HealthIssue, HealthIssueKind, TaskHealth};
use producer::queries::tasks::{TaskState, TaskStatus};

use super::badge::Badge;
use super::format::{extract_first_line, format_time_difference, pluralize};
use super::link::Link;
use super::urls;

pub struct IssueView {
    pub badge: Badge,
    pub link: Link,
    /// The first line of the issue's error, or empty.
    pub error_summary: String,
}

impl IssueView {
    pub fn new(status: &TaskStatus, issue: &HealthIssue, error: Option<&str>, now: Timestamp) -> Self {
        let counts = status.counts;
        let age = issue.since.map(|since| format_time_difference(since, now)).unwrap_or_default();
        let text = match issue.kind {
            HealthIssueKind::Broken => format!("{} in its definition", pluralize(status.errors.len(), "error")),
            HealthIssueKind::Dead => pluralize(counts[RunState::Dead], "dead letter"),
            HealthIssueKind::Retrying => {
                format!("{} waiting to be retried", pluralize(counts[RunState::Retrying], "run"))
            }
            HealthIssueKind::Late => format!("a run is {age} overdue"),
            HealthIssueKind::Unfired => format!("due {age} ago, and no scheduler has fired it"),
            HealthIssueKind::Stale => pluralize(status.stale_count, "stale run"),
            HealthIssueKind::BackedUp => {
                let unstarted_count = counts[RunState::Queued] + counts[RunState::Ready];
                format!("{} not started, for up to {age}", pluralize(unstarted_count, "run"))
            }
        };
        let href = match (issue.kind, &issue.run_id) {
            (HealthIssueKind::Dead, _) => urls::build_task_filter_url("/dead-letters", &status.key),
            (HealthIssueKind::Stale, _) => {
                urls::build_url("/runs", &[("task", Some(&status.key)), ("stale", Some("yes"))])
            }
            (_, Some(run_id)) => urls::build_run_url(run_id),
            (_, None) => urls::build_task_url(&status.key),
        };
        Self {
            badge: build_issue_badge(issue.kind),
            link: Link::new(text, href),
            error_summary: error.map(extract_first_line).unwrap_or_default(),
        }
    }
}

/// Returns the badge of the task's most severe issue or, if it has none, of its state.
pub fn build_health_badge(health: &TaskHealth) -> Badge {
    match (health.issues.first(), health.status.state()) {
        (Some(issue), _) => build_issue_badge(issue.kind),
        (None, TaskState::Enabled) if health.status.counts.total() == 0 => Badge::new_neutral("no runs"),
        (None, TaskState::Enabled) => Badge::new("ok", RunState::Succeeded),
        (None, TaskState::Undefined) => Badge::new_neutral("not defined"),
        (None, state) => Badge::new_neutral(state.as_str()),
    }
}

fn build_issue_badge(kind: HealthIssueKind) -> Badge {
    match kind {
        HealthIssueKind::Broken => Badge::new("broken", RunState::Dead),
        HealthIssueKind::Dead => Badge::new("failing", RunState::Dead),
        HealthIssueKind::Retrying => Badge::new("retrying", RunState::Retrying),
        HealthIssueKind::Late | HealthIssueKind::Unfired => Badge::new("late", RunState::Retrying),
        HealthIssueKind::BackedUp => Badge::new("backed up", RunState::Retrying),
        HealthIssueKind::Stale => Badge::STALE,
    }
}
