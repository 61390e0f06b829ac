//! Renders a calendar grid as SVG.

use askama::Template;
use askama::filters::HtmlSafe;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use producer::model::RunState;

use super::grid::{CalendarGrid, CalendarRange, Cell};
use super::scale::Scale;
use crate::components::format::{
    format_local_time, format_state_counts, format_time_input, format_timestamp, get_time_zone_name,
};
use crate::components::urls;

const ROW_HEIGHT: usize = 20;
const HEADER_HEIGHT: usize = 18;
/// The space on each side of a cell, as a fraction of the column width.
const CELL_MARGIN: f64 = 0.07;

/// Horizontal coordinates are percentages of the width. Vertical coordinates are pixels.
#[derive(Template)]
#[template(path = "components/calendar.html")]
pub struct CalendarView {
    caption: String,
    height: usize,
    cell_width: f64,
    /// The x coordinate and number of each labelled column.
    column_labels: Vec<(f64, usize)>,
    /// The y coordinate and label of each row.
    row_labels: Vec<(usize, String)>,
    cells: Vec<CellView>,
    previous_url: String,
    next_url: Option<String>,
    truncated_at: Option<String>,
}

impl HtmlSafe for CalendarView {}

struct CellView {
    x: f64,
    y: usize,
    status: CellStatus,
    tooltip: String,
    href: Option<String>,
}

/// The most severe condition in a cell. `Display` is its CSS class.
#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum CellStatus {
    Dead,
    Missing,
    Retrying,
    Running,
    Stale,
    Skipped,
    Succeeded,
    Blank,
}

impl CellStatus {
    fn from_cell(cell: &Cell) -> Self {
        let counts = cell.run_counts;
        let candidates = [
            (Self::Dead, counts[RunState::Dead] > 0),
            (Self::Missing, cell.missing_count > 0),
            (Self::Retrying, counts[RunState::Retrying] > 0),
            (Self::Running, counts.sum_where(|state| !state.is_terminal()) > 0),
            (Self::Stale, cell.stale_count > 0),
            (Self::Skipped, counts.sum_where(RunState::is_abandoned) > 0),
            (Self::Succeeded, counts[RunState::Succeeded] > 0),
        ];
        candidates.into_iter().find(|(_, is_present)| *is_present).map_or(Self::Blank, |(status, _)| status)
    }

    /// Keyboard navigation visits only the cells that need attention.
    fn is_tab_stop(&self) -> bool {
        matches!(self, Self::Dead | Self::Missing)
    }
}

impl CalendarView {
    pub fn new(grid: &CalendarGrid, task_key: &str) -> Self {
        let CalendarRange { scale, time_zone, row_starts, .. } = &grid.range;
        let (row_label_pattern, first_column_number, columns_per_label) = match scale {
            Scale::Second => ("%H:%M", 0, 10),
            Scale::Minute => ("%a %H:00", 0, 10),
            Scale::Hour => ("%a %b %-d", 0, 3),
            Scale::Day => ("%b %Y", 1, 5),
        };
        let to_percent = |columns: f64| columns * 100.0 / scale.column_count() as f64;
        let compute_row_y = |row_index: usize| HEADER_HEIGHT + row_index * ROW_HEIGHT;
        let build_page_url = |until: Timestamp| {
            urls::build_url(&urls::build_task_url(task_key), &[("until", Some(&format!("{until:.0}")))])
        };
        let cells = grid.cells.iter().map(|(&(row_index, column_index), cell)| CellView {
            x: to_percent(column_index as f64 + CELL_MARGIN),
            y: compute_row_y(row_index),
            status: CellStatus::from_cell(cell),
            tooltip: format_tooltip(cell, time_zone),
            href: build_cell_url(cell, task_key, time_zone),
        });
        let column_labels = (0..scale.column_count())
            .step_by(columns_per_label)
            .map(|index| (to_percent(index as f64 + 0.5), index + first_column_number));
        let row_labels = row_starts
            .iter()
            .enumerate()
            .map(|(index, start)| (compute_row_y(index), format_local_time(*start, time_zone, row_label_pattern)));
        let start_date = format_local_time(grid.range.start(), time_zone, "%F");
        Self {
            caption: format!("One cell per {scale} since {start_date}, in {}", get_time_zone_name(time_zone)),
            height: compute_row_y(row_starts.len()),
            cell_width: to_percent(1.0 - 2.0 * CELL_MARGIN),
            column_labels: column_labels.collect(),
            row_labels: row_labels.collect(),
            cells: cells.collect(),
            previous_url: build_page_url(grid.previous_until),
            next_url: grid.next_until.map(build_page_url),
            truncated_at: grid.truncated_at.map(|time| format_timestamp(time, time_zone)),
        }
    }
}

fn format_tooltip(cell: &Cell, time_zone: &TimeZone) -> String {
    let run_counts = (cell.run_counts.total() > 0).then(|| format_state_counts(cell.run_counts));
    let other_counts = [
        (cell.stale_count, "stale"),
        (cell.missing_count, "with no run"),
        (cell.before_first_run_count, "before the first run"),
        (cell.upcoming_count, "upcoming"),
    ];
    let other_counts =
        other_counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}"));
    format!(
        "{}: {}",
        format_timestamp(cell.first_time, time_zone),
        run_counts.into_iter().chain(other_counts).join(", ")
    )
}

/// Links a cell with missing runs to the backfill form, and any other cell to its runs.
fn build_cell_url(cell: &Cell, task_key: &str, time_zone: &TimeZone) -> Option<String> {
    let build_range_url = |path| {
        let (from, to) = (format_time_input(cell.first_time, time_zone), format_time_input(cell.last_time, time_zone));
        urls::build_url(path, &[("task", Some(task_key)), ("from", Some(&from)), ("to", Some(&to))])
    };
    match cell.run_counts.total() {
        _ if CellStatus::from_cell(cell) == CellStatus::Missing => Some(build_range_url("/backfills")),
        0 => None,
        1 => cell.last_run_id.as_deref().map(urls::build_run_url),
        _ => Some(build_range_url("/runs")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_severe_condition_determines_status_and_link() {
        let describe = |cell: &Cell| (CellStatus::from_cell(cell), build_cell_url(cell, "t", &TimeZone::UTC));
        let range_query = "task=t&from=1970-01-01+00%3A00%3A00&to=1970-01-01+00%3A00%3A00";
        let mut cell = Cell { upcoming_count: 1, ..Cell::default() };
        assert_eq!(describe(&cell), (CellStatus::Blank, None));
        (cell.run_counts[RunState::Succeeded], cell.last_run_id) = (1, Some("r1".into()));
        assert_eq!(describe(&cell), (CellStatus::Succeeded, Some("/runs/r1".into())));
        cell.missing_count = 1;
        assert_eq!(describe(&cell), (CellStatus::Missing, Some(format!("/backfills?{range_query}"))));
        cell.run_counts[RunState::Dead] = 1;
        assert_eq!(describe(&cell), (CellStatus::Dead, Some(format!("/runs?{range_query}"))));
    }
}
