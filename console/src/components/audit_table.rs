//! A table of audit log entries.

use askama::Template;
use askama::filters::HtmlSafe;
use jiff::tz::TimeZone;
use producer::model::AuditEntry;

use super::link::Link;
use super::time_label::TimeLabel;
use super::urls;

#[derive(Template)]
#[template(path = "components/audit_table.html")]
pub struct AuditTable {
    rows: Vec<AuditRow>,
    has_subject_column: bool,
}

impl HtmlSafe for AuditTable {}

struct AuditRow {
    entry: AuditEntry,
    time: TimeLabel,
    subject: Link,
}

impl AuditTable {
    pub fn new(entries: Vec<AuditEntry>, time_zone: &TimeZone) -> Self {
        let rows = entries.into_iter().map(|entry| {
            let build_url = if entry.action.has_task_subject() { urls::build_task_url } else { urls::build_run_url };
            let subject = Link::new(&entry.subject, build_url(&entry.subject));
            AuditRow { time: TimeLabel::new(entry.at, time_zone), subject, entry }
        });
        Self { rows: rows.collect(), has_subject_column: false }
    }

    pub fn with_subject_column(self) -> Self {
        Self { has_subject_column: true, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}
