//! Formats any number of alerts as one message of bounded size.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};
use shared::text::truncate;

use super::escape::escape_mentions_and_links;
use crate::model::{Alert, AlertKind};

/// The maximum number of alerts, and of tasks, that a message lists.
pub(super) const MAX_LISTED_ITEMS: usize = 100;
/// With more alerts than this, the text starts with counts by task.
const MAX_ALERTS_WITHOUT_SUMMARY: usize = 5;
/// Bytes reserved for the last line, which counts the omitted alerts.
const FOOTER_BYTES: usize = 40;

#[derive(Debug)]
pub struct Digest {
    /// The same in every attempt to send this message, so that a receiver can deduplicate.
    pub id: String,
    pub project: String,
    /// The number of alerts for each kind and task.
    pub counts: Vec<(AlertKind, String, u64)>,
    /// The latest `MAX_LISTED_ITEMS` alerts, oldest first.
    pub latest_alerts: Vec<Alert>,
}

impl Digest {
    pub fn for_test_message(project: &str) -> Self {
        let id = uuid::Uuid::new_v4().to_string();
        Self { id, project: project.to_owned(), counts: Vec::new(), latest_alerts: Vec::new() }
    }

    pub(super) fn count_alerts(&self) -> u64 {
        self.counts.iter().map(|(.., count)| count).sum()
    }

    /// The title always contains `sqlstamp`, for chat bots that accept only messages with a keyword.
    pub(super) fn format_title(&self) -> String {
        let summary = match &self.latest_alerts[..] {
            [] => "this is a test of alerts".into(),
            [alert] => format!("{} {}", escape_mentions_and_links(&alert.task), get_predicate(alert.kind)),
            _ => self.count_by_kind().into_iter().map(|(kind, count)| format_count(kind, count)).join(", "),
        };
        match self.project.as_str() {
            "sqlstamp" => format!("[sqlstamp] {summary}"),
            project => format!("[sqlstamp {project}] {summary}"),
        }
    }

    /// Formats the title and as many of the latest alerts as fit in `max_bytes`.
    pub(super) fn format_text(&self, max_bytes: usize) -> String {
        let mut text = self.format_title();
        if self.latest_alerts.len() > MAX_ALERTS_WITHOUT_SUMMARY {
            text += &self.format_task_summary(max_bytes / 3);
        }
        let available_bytes = max_bytes - text.len() - FOOTER_BYTES;
        let max_line_bytes = available_bytes / self.latest_alerts.len().clamp(1, MAX_ALERTS_WITHOUT_SUMMARY);
        let format_line = |alert: &Alert| {
            let subject = alert.run_id.as_deref().filter(|_| alert.kind != AlertKind::Recovered).unwrap_or(&alert.task);
            let line = escape_mentions_and_links(&format!("{subject} {}: {}", get_predicate(alert.kind), alert.detail));
            truncate(&format!("\n{line}"), max_line_bytes)
        };
        let lines = take_within_bytes(self.latest_alerts.iter().rev().map(format_line), available_bytes);
        text.extend(lines.iter().rev().map(String::as_str));
        match self.count_alerts().saturating_sub(lines.len() as u64) {
            0 => text,
            omitted_count => format!("{text}\nand {omitted_count} before these"),
        }
    }

    /// Builds the body for a generic webhook. `alerts` and `tasks` hold unescaped text.
    pub(super) fn to_json(&self, text: &str) -> Value {
        let tasks =
            self.list_top_tasks().map(|(kind, task, count)| json!({"task": task, "cause": kind, "count": count}));
        json!({
            "v": 1,
            "id": self.id,
            "project": self.project,
            "title": self.format_title(),
            "text": text,
            "total": self.count_alerts(),
            "counts": self.count_by_kind(),
            "tasks": tasks.collect::<Vec<_>>(),
            "alerts": self.latest_alerts,
        })
    }

    fn format_task_summary(&self, max_bytes: usize) -> String {
        let lines = self.list_top_tasks().map(|(kind, task, count)| {
            format!("\n{}: {}", escape_mentions_and_links(task), format_count(*kind, *count))
        });
        let lines = take_within_bytes(lines, max_bytes);
        match self.counts.len() - lines.len() {
            0 => format!("{}\n", lines.concat()),
            omitted_count => format!("{}\nand {omitted_count} more\n", lines.concat()),
        }
    }

    fn count_by_kind(&self) -> BTreeMap<AlertKind, u64> {
        let mut counts_by_kind = BTreeMap::new();
        self.counts.iter().for_each(|(kind, _, count)| *counts_by_kind.entry(*kind).or_default() += count);
        counts_by_kind
    }

    /// Lists the entries of `counts` by kind, then by descending count.
    fn list_top_tasks(&self) -> impl Iterator<Item = &(AlertKind, String, u64)> {
        self.counts.iter().sorted_by_key(|(kind, task, count)| (*kind, Reverse(*count), task)).take(MAX_LISTED_ITEMS)
    }
}

/// Returns the phrase that follows a run id or a task key.
fn get_predicate(kind: AlertKind) -> &'static str {
    match kind {
        AlertKind::Dead => "is dead",
        AlertKind::Broken => "is broken",
        AlertKind::Clock => "is ahead of the clock",
        AlertKind::Deadline => "missed its deadline",
        AlertKind::Behind => "is falling behind",
        AlertKind::Skipped => "was skipped",
        AlertKind::Recovered => "has recovered",
    }
}

fn format_count(kind: AlertKind, count: u64) -> String {
    match kind {
        AlertKind::Deadline => format!("{count} past the deadline"),
        AlertKind::Behind => format!("{count} falling behind"),
        AlertKind::Clock => format!("{count} ahead of the clock"),
        AlertKind::Dead | AlertKind::Broken | AlertKind::Skipped | AlertKind::Recovered => format!("{count} {kind}"),
    }
}

/// Returns the longest prefix of `lines` whose total length is at most `max_bytes`.
fn take_within_bytes(lines: impl Iterator<Item = String>, max_bytes: usize) -> Vec<String> {
    let mut total_bytes = 0;
    lines
        .take_while(|line| {
            total_bytes += line.len();
            total_bytes <= max_bytes
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use AlertKind::{Dead, Deadline};
    use jiff::Timestamp;

    use super::*;

    fn build_digest(alerts: &[(AlertKind, &str, &str)]) -> Digest {
        let counts = alerts.iter().map(|(kind, task, _)| (*kind, *task)).counts();
        let build_alert = |(kind, task, detail): &(_, &str, &str)| Alert::for_task(*kind, task, detail, Timestamp::MIN);
        Digest {
            id: "id".into(),
            project: "shop".into(),
            counts: counts.into_iter().map(|((kind, task), count)| (kind, task.into(), count as u64)).collect(),
            latest_alerts: alerts.iter().map(build_alert).collect(),
        }
    }

    #[test]
    fn single_alert_is_named_in_the_title() {
        let text = build_digest(&[(Dead, "load", "no such table")]).format_text(2000);
        assert_eq!(text, "[sqlstamp shop] load is dead\nload is dead: no such table");
    }

    #[test]
    fn several_alerts_are_counted_by_kind_in_the_title() {
        let digest = build_digest(&[(Deadline, "a", ""), (Dead, "a", ""), (Dead, "b", "")]);
        assert_eq!(digest.format_title(), "[sqlstamp shop] 2 dead, 1 past the deadline");
    }

    #[test]
    fn many_alerts_are_summarized_within_the_size_limit() {
        let detail = "错误".repeat(100);
        let mut alerts = vec![(Dead, "frequent", detail.as_str()); 99];
        alerts.push((Dead, "newest", &detail));
        let text = build_digest(&alerts).format_text(2000);
        assert!(text.len() <= 2000, "{} bytes", text.len());
        assert!(text.starts_with("[sqlstamp shop] 100 dead\nfrequent: 99 dead\nnewest: 1 dead\n\n"), "{text}");
        assert!(text.contains("\nnewest is dead") && text.ends_with("\nand 95 before these"), "{text}");
    }

    #[test]
    fn text_is_escaped_and_json_fields_are_not() {
        let digest = build_digest(&[(Dead, "load", "@all")]);
        let json = digest.to_json(&digest.format_text(2000));
        assert!(json["text"].as_str().unwrap().ends_with("＠all"));
        assert_eq!(json["alerts"][0]["detail"], "@all");
        assert_eq!(json["tasks"], json!([{"task": "load", "cause": "dead", "count": 1}]));
    }
}
