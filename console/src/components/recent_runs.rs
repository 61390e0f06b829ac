//! A sparkline with one bar for each of a task's latest runs.

use askama::Template;
use askama::filters::HtmlSafe;
use jiff::tz::TimeZone;
use producer::model::{RunRef, RunState};

use super::format::format_timestamp;
use super::urls;

pub const MAX_RECENT_RUNS: usize = 24;
/// The distance between the left edges of adjacent bars, in pixels.
const BAR_PITCH: usize = 8;
const BAR_HEIGHT: usize = 12;
/// Failed runs are taller, so that colour is not their only indicator.
const FAILED_BAR_HEIGHT: usize = 20;

#[derive(Template)]
#[template(path = "components/recent_runs.html")]
pub struct RecentRuns {
    bars: Vec<Bar>,
    width: usize,
}

impl HtmlSafe for RecentRuns {}

struct Bar {
    x: usize,
    height: usize,
    state: RunState,
    href: String,
    scheduled_for: String,
}

impl RecentRuns {
    /// `runs` has at most [`MAX_RECENT_RUNS`] items, oldest first. The bars are right-aligned.
    pub fn new(runs: &[RunRef], time_zone: &TimeZone) -> Self {
        let bars = (MAX_RECENT_RUNS - runs.len()..).zip(runs).map(|(index, run)| Bar {
            x: index * BAR_PITCH,
            height: if matches!(run.state, RunState::Dead | RunState::Retrying) {
                FAILED_BAR_HEIGHT
            } else {
                BAR_HEIGHT
            },
            state: run.state,
            href: urls::build_run_url(&run.id),
            scheduled_for: format_timestamp(run.scheduled_for, time_zone),
        });
        Self { bars: bars.collect(), width: MAX_RECENT_RUNS * BAR_PITCH }
    }
}
