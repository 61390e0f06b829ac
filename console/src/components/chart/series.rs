//! Selects the data points of a task's charts from its runs.

use jiff::tz::TimeZone;
use producer::model::{Run, RunState};
use shared::protocol::report::ResultSet;
use shared::text::truncate;

use super::axis::MAX_MAGNITUDE;
use super::view::{Chart, ChartKind, DataPoint};
use crate::components::format::{format_duration, format_integer, format_timestamp};
use crate::components::urls;

const MAX_RESULT_CHARTS: usize = 4;
const MAX_CATEGORIES: usize = 100;
const MAX_CELL_TEXT_BYTES: usize = 40;

/// Charts the durations of `runs`, which are ordered oldest first. Returns `None` if no run has a duration.
pub fn build_duration_chart(runs: &[Run], time_zone: &TimeZone) -> Option<Chart> {
    let durations: Vec<(&Run, u64)> =
        runs.iter().filter_map(|run| Some((run, run.to_summary().duration_ms?))).collect();
    let (unit, ms_per_unit) = match durations.iter().map(|(_, duration_ms)| *duration_ms).max()? {
        ..2000 => (" ms", 1.0),
        2000..180_000 => (" s", 1000.0),
        _ => (" min", 60_000.0),
    };
    let points = durations.into_iter().map(|(run, duration_ms)| {
        build_run_point(run, time_zone, duration_ms as f64 / ms_per_unit, format_duration(duration_ms))
    });
    Chart::new("Duration".into(), ChartKind::RunBars, unit, points.collect())
}

/// Charts the numeric result columns of `runs`, which are ordered oldest first: over time if the latest result has a
/// single row, and otherwise by row of that result. If no run has a result, charts the affected row counts.
pub fn build_result_charts(runs: &[Run], time_zone: &TimeZone) -> Vec<Chart> {
    let succeeded_runs: Vec<&Run> = runs.iter().filter(|run| run.state == RunState::Succeeded).collect();
    let Some((latest_run, result)) = succeeded_runs.iter().rev().find_map(|run| Some((run, run.result.as_ref()?)))
    else {
        return Vec::from_iter(build_rows_affected_chart(&succeeded_runs, time_zone));
    };
    let charts = result.columns.iter().enumerate().filter_map(|(column_index, column_name)| {
        if result.rows.len() > 1 {
            build_category_chart(latest_run, result, column_index)
        } else {
            build_column_history_chart(&succeeded_runs, column_name, time_zone)
        }
    });
    charts.take(MAX_RESULT_CHARTS).collect()
}

/// Parses a result cell as a number that can be plotted.
pub fn parse_numeric_cell(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.abs() < MAX_MAGNITUDE)
}

fn build_rows_affected_chart(runs: &[&Run], time_zone: &TimeZone) -> Option<Chart> {
    let points: Vec<DataPoint> = runs
        .iter()
        .filter_map(|run| {
            let row_count = run.to_summary().rows_affected?;
            Some(build_run_point(run, time_zone, row_count as f64, format_integer(row_count)))
        })
        .collect();
    if points.iter().all(|point| point.value == 0.0) {
        return None;
    }
    Chart::new("Rows affected".into(), ChartKind::TimeSeries, "", points)
}

fn build_column_history_chart(runs: &[&Run], column_name: &str, time_zone: &TimeZone) -> Option<Chart> {
    let points = runs.iter().filter_map(|run| {
        let result = run.result.as_ref()?;
        let [row] = &result.rows[..] else { return None };
        let text = row.get(result.columns.iter().position(|name| name == column_name)?)?.as_ref()?;
        Some(build_run_point(run, time_zone, parse_numeric_cell(text)?, truncate(text, MAX_CELL_TEXT_BYTES)))
    });
    Chart::new(format!("Result: {column_name}"), ChartKind::TimeSeries, "", points.collect())
}

/// Charts one column with the first column as labels. Returns `None` if any of its non-null values is not a number.
fn build_category_chart(run: &Run, result: &ResultSet, column_index: usize) -> Option<Chart> {
    if column_index == 0 {
        return None;
    }
    let points = result
        .rows
        .iter()
        .take(MAX_CATEGORIES)
        .filter_map(|row| Some((row.first()?, row.get(column_index)?.as_ref()?)))
        .map(|(label, text)| {
            Some(DataPoint {
                time_ms: 0.0,
                value: parse_numeric_cell(text)?,
                formatted_value: truncate(text, MAX_CELL_TEXT_BYTES),
                label: truncate(label.as_deref().unwrap_or("NULL"), MAX_CELL_TEXT_BYTES),
                css_class: "series",
                href: urls::build_run_url(&run.id),
            })
        })
        .collect::<Option<_>>()?;
    let title = format!("{} by {}, in the latest result", result.columns[column_index], result.columns[0]);
    Chart::new(title, ChartKind::CategoryBars, "", points)
}

fn build_run_point(run: &Run, time_zone: &TimeZone, value: f64, formatted_value: String) -> DataPoint {
    DataPoint {
        time_ms: run.scheduled_for.as_millisecond() as f64,
        value,
        formatted_value,
        label: format_timestamp(run.scheduled_for, time_zone),
        css_class: run.state.as_str(),
        href: urls::build_run_url(&run.id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_and_huge_cells_are_not_numeric() {
        assert_eq!(parse_numeric_cell("-1.5e3"), Some(-1500.0));
        for text in ["NaN", "inf", "1e100", "2020-08-31", ""] {
            assert_eq!(parse_numeric_cell(text), None, "{text}");
        }
    }
}
