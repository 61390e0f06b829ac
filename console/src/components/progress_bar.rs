//! A stacked bar of run counts by state.

use askama::Template;
use askama::filters::HtmlSafe;
use itertools::Itertools;
use producer::model::{RunState, StateCounts};

use super::format::format_state_counts;

#[derive(Template)]
#[template(path = "components/progress_bar.html")]
pub struct ProgressBar {
    segments: Vec<Segment>,
    pub label: String,
}

impl HtmlSafe for ProgressBar {}

struct Segment {
    state: RunState,
    x_percent: f64,
    width_percent: f64,
}

impl ProgressBar {
    /// Orders the segments from left to right: terminal states, active states, pending states.
    pub fn new(counts: StateCounts) -> Self {
        let to_percent = |count: i64| count as f64 * 100.0 / counts.total() as f64;
        let (mut segments, mut preceding_count) = (Vec::new(), 0);
        for (state, count) in
            counts.iter_nonzero().sorted_by_key(|(state, _)| (!state.is_terminal(), !state.is_active()))
        {
            segments.push(Segment { state, x_percent: to_percent(preceding_count), width_percent: to_percent(count) });
            preceding_count += count;
        }
        Self { segments, label: format_state_counts(counts) }
    }
}

#[cfg(test)]
mod tests {
    use RunState::{Ready, Running, Succeeded};

    use super::*;

    #[test]
    fn segments_fill_the_bar_starting_with_terminal_states() {
        let mut counts = StateCounts::default();
        (counts[Ready], counts[Running], counts[Succeeded]) = (5, 1, 4);
        let bar = ProgressBar::new(counts);
        let segments = bar.segments.iter().map(|segment| (segment.state, segment.x_percent, segment.width_percent));
        assert_eq!(segments.collect_vec(), [(Succeeded, 0.0, 40.0), (Running, 40.0, 10.0), (Ready, 50.0, 50.0)]);
        assert_eq!(bar.label, "5 ready, 1 running, 4 succeeded");
    }
}
