//! A table of runs.

use askama::Template;
use askama::filters::HtmlSafe;
use itertools::Itertools;
use producer::Definitions;
use producer::model::Run;
use shared::protocol::report::ResultSet;

use super::badge::Badge;
use super::format::{extract_first_line, format_duration, format_origin, pluralize};
use super::link::Link;
use super::time_label::TimeLabel;
use super::urls;

#[derive(Template)]
#[template(path = "components/run_table.html")]
pub struct RunTable {
    rows: Vec<RunRow>,
    has_task_column: bool,
    has_checkboxes: bool,
}

impl HtmlSafe for RunTable {}

impl RunTable {
    pub fn new<'a>(runs: impl IntoIterator<Item = &'a Run>, definitions: &Definitions) -> Self {
        let rows = runs.into_iter().map(|run| RunRow::new(run, definitions)).collect();
        Self { rows, has_task_column: true, has_checkboxes: false }
    }

    pub fn without_task_column(self) -> Self {
        Self { has_task_column: false, ..self }
    }

    /// If `has_checkboxes`, each row gets a checkbox named `id` for the enclosing form.
    pub fn with_checkboxes(self, has_checkboxes: bool) -> Self {
        Self { has_checkboxes, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

struct RunRow {
    id: String,
    href: String,
    task: Link,
    scheduled_for: TimeLabel,
    state: Badge,
    origin: &'static str,
    attempt_count: u32,
    duration: String,
    /// The first that exists of the state's reason, the error, the result and the affected row count.
    note: String,
}

impl RunRow {
    fn new(run: &Run, definitions: &Definitions) -> Self {
        let summary = run.to_summary();
        let note = (summary.reason.or(summary.error).map(extract_first_line))
            .or_else(|| run.result.as_ref().map(summarize_result))
            .or_else(|| summary.rows_affected.filter(|count| *count > 0).map(|count| pluralize(count, "row")));
        Self {
            id: run.id.clone(),
            href: urls::build_run_url(&run.id),
            task: Link::for_task(&run.task),
            scheduled_for: TimeLabel::new(run.scheduled_for, definitions.get_time_zone(&run.task)),
            state: Badge::from_run(run),
            origin: format_origin(run.origin),
            attempt_count: summary.attempts,
            duration: summary.duration_ms.map(format_duration).unwrap_or_default(),
            note: note.unwrap_or_default(),
        }
    }
}

/// Returns the values of a single-row result, and the row count of any other.
fn summarize_result(result: &ResultSet) -> String {
    let [row] = &result.rows[..] else { return pluralize(result.total_row_count, "row") };
    let cells = result.columns.iter().zip(row);
    extract_first_line(
        &cells.map(|(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("NULL"))).join(", "),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_row_result_is_summarized_by_its_values() {
        let row = vec![Some("5".to_owned()), None];
        let columns = vec!["total".into(), "day".into()];
        let mut result = ResultSet { columns, rows: vec![row.clone()], total_row_count: 1, is_truncated: false };
        assert_eq!(summarize_result(&result), "total = 5, day = NULL");
        result.rows.push(row);
        result.total_row_count = 2000;
        assert_eq!(summarize_result(&result), "2,000 rows");
    }
}
