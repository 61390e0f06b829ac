//! Charts of a task's run durations and results.

mod axis;
mod series;
mod view;

pub use series::{build_duration_chart, build_result_charts, parse_numeric_cell};
pub use view::Chart;
