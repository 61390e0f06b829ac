//! Renders data points as an SVG line or bar chart.

use askama::Template;
use askama::filters::HtmlSafe;
use shared::text::truncate;

use super::axis::{Axis, format_tick};

const MAX_BAR_WIDTH_PERCENT: f64 = 8.0;
/// The width of a bar, as a fraction of the distance between adjacent bars.
const BAR_WIDTH_RATIO: f64 = 0.7;
const MIN_BAR_HEIGHT: f64 = 1.0;
/// With more categories than this, only the first and the last are labelled.
const MAX_LABELLED_CATEGORIES: usize = 7;
/// The total length of the category labels under one chart.
const MAX_CATEGORY_LABEL_BYTES: usize = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum ChartKind {
    /// A line over the runs' scheduled times.
    TimeSeries,
    /// One bar per run.
    RunBars,
    /// One bar per row of a result.
    CategoryBars,
}

pub struct DataPoint {
    /// The position on the time axis of a [`ChartKind::TimeSeries`].
    pub time_ms: f64,
    pub value: f64,
    pub formatted_value: String,
    pub label: String,
    pub css_class: &'static str,
    pub href: String,
}

/// Horizontal coordinates are percentages of the width, so that text keeps its size when the chart is resized.
/// Vertical coordinates are pixels.
#[derive(Template)]
#[template(path = "components/chart.html")]
pub struct Chart {
    title: String,
    is_line: bool,
    latest_value: Option<String>,
    /// The y coordinate and label of each tick.
    ticks: Vec<(f64, String)>,
    markers: Vec<Marker>,
    bar_width: f64,
    /// The x coordinate and label of each bar. If it is empty, `first_label` and `last_label` are shown instead.
    category_labels: Vec<(f64, String)>,
    first_label: String,
    last_label: String,
}

impl HtmlSafe for Chart {}

/// A bar, or a point on a line.
struct Marker {
    x: f64,
    y: f64,
    height: f64,
    point: DataPoint,
}

impl Chart {
    /// Returns `None` if `points` is empty. `unit` is appended to the tick labels.
    pub fn new(title: String, kind: ChartKind, unit: &str, points: Vec<DataPoint>) -> Option<Self> {
        let (first, last, point_count) = (points.first()?, points.last()?, points.len());
        let (start_ms, duration_ms) = (first.time_ms, last.time_ms - first.time_ms);
        let axis = Axis::from_values(points.iter().map(|point| point.value));
        let bar_pitch = 100.0 / point_count as f64;
        let bar_width = MAX_BAR_WIDTH_PERCENT.min(bar_pitch * BAR_WIDTH_RATIO);
        let compute_bar_center = |index: usize| bar_pitch * (index as f64 + 0.5);

        let has_category_labels = kind == ChartKind::CategoryBars && point_count <= MAX_LABELLED_CATEGORIES;
        let category_labels = points.iter().enumerate().filter(|_| has_category_labels).map(|(index, point)| {
            (compute_bar_center(index), truncate(&point.label, MAX_CATEGORY_LABEL_BYTES / point_count))
        });
        let build_marker = |(index, point): (usize, DataPoint)| {
            let (value_y, zero_y) = (axis.compute_y(point.value), axis.compute_y(0.0));
            let (x, y) = match kind {
                ChartKind::TimeSeries if duration_ms == 0.0 => (100.0, value_y),
                ChartKind::TimeSeries => ((point.time_ms - start_ms) * 100.0 / duration_ms, value_y),
                ChartKind::RunBars | ChartKind::CategoryBars => {
                    (compute_bar_center(index) - bar_width / 2.0, value_y.min(zero_y - MIN_BAR_HEIGHT))
                }
            };
            Marker { x, y, height: value_y.max(zero_y) - y, point }
        };
        Some(Self {
            title,
            is_line: kind == ChartKind::TimeSeries,
            latest_value: (kind != ChartKind::CategoryBars).then(|| last.formatted_value.clone()),
            ticks: axis.iter_ticks().map(|tick| (axis.compute_y(tick), format_tick(tick) + unit)).collect(),
            bar_width,
            category_labels: category_labels.collect(),
            first_label: if point_count > 1 { first.label.clone() } else { String::new() },
            last_label: last.label.clone(),
            markers: points.into_iter().enumerate().map(build_marker).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_chart(kind: ChartKind, times_and_values: &[(f64, f64)]) -> Option<Chart> {
        let points = times_and_values.iter().map(|&(time_ms, value)| {
            let (formatted_value, label, href) = Default::default();
            DataPoint { time_ms, value, formatted_value, label, css_class: "", href }
        });
        Chart::new(String::new(), kind, "", points.collect())
    }

    #[test]
    fn line_points_are_spaced_by_time() {
        let list_x = |points| {
            let chart = build_chart(ChartKind::TimeSeries, points)?;
            Some(chart.markers.iter().map(|marker| marker.x).collect::<Vec<_>>())
        };
        assert_eq!(list_x(&[(1000.0, 1.0), (2000.0, 1.0), (5000.0, 1.0)]), Some(vec![0.0, 25.0, 100.0]));
        assert_eq!(list_x(&[(1000.0, 1.0)]), Some(vec![100.0]));
        assert_eq!(list_x(&[]), None);
    }

    #[test]
    fn bars_extend_from_zero_and_are_never_invisible() {
        let chart = build_chart(ChartKind::RunBars, &[(0.0, 2.0), (0.0, 0.0), (0.0, -2.0)]).unwrap();
        let extents: Vec<_> = chart.markers.iter().map(|marker| (marker.y, marker.height)).collect();
        assert_eq!(extents, [(0.0, 55.0), (54.0, 1.0), (54.0, 56.0)]);
    }
}
