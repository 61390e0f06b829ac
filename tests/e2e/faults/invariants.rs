//! The invariants after any fault: each run took effect once or is a dead letter with an error, and history matches.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use jiff::Timestamp;
use serde_json::Value;
use testkit::DEFAULT_TIMEOUT;

use super::fixture::{Fixture, RunRange};
use crate::support::{list_dead_letters, show_run};

#[derive(Debug, Default, PartialEq)]
pub struct InvariantReport {
    /// Runs with neither a row nor a dead letter.
    pub lost: Vec<i64>,
    /// Runs with more than one row. The whole table is checked, to catch a late duplicate of an earlier run.
    pub duplicated: Vec<i64>,
    /// Runs whose state in history contradicts the table or the dead letters.
    pub misrecorded: Vec<(i64, String)>,
    /// The runs that have a dead letter, with its error.
    pub dead: BTreeMap<i64, String>,
}

impl InvariantReport {
    /// Asserts that no run is lost, duplicated or misrecorded, and returns the dead letters' errors.
    #[track_caller]
    pub fn assert_consistent(self) -> BTreeMap<i64, String> {
        assert!(self.lost.is_empty() && self.duplicated.is_empty() && self.misrecorded.is_empty(), "{self:?}");
        self.dead
    }

    #[track_caller]
    pub fn assert_exactly_once(self) {
        assert_eq!(self, Self::default());
    }
}

fn parse_run_number(message: &Value) -> Option<i64> {
    Some(message["scheduled_for"].as_str()?.parse::<Timestamp>().ok()?.as_second())
}

fn is_terminal(state: &str) -> bool {
    ["succeeded", "dead", "purged"].contains(&state)
}

impl Fixture {
    /// Returns each run's state from history.
    pub fn get_run_states(&self) -> BTreeMap<i64, String> {
        let mut states = BTreeMap::new();
        for run in self.project.run(&["runs", "--json", "--limit", "10000000"]).assert_success().parse_json_lines() {
            let is_in_pause = run["reason"] == "its task was paused";
            let Some(number) = parse_run_number(&run).filter(|_| !is_in_pause) else { continue };
            let previous = states.insert(number, run["state"].as_str().unwrap().to_owned());
            assert_eq!(previous, None, "history has this instant twice: {run}");
        }
        states
    }

    pub fn show_external_run(&self, run: i64) -> Value {
        show_run(&self.project, &format!("external-{run}"))
    }

    /// Runs `up --until-idle` until `runs` are terminal or the timeout passes. It may need several iterations, because
    /// a broker's depth omits the unacknowledged messages of a crashed process.
    pub fn drain(&self, runs: &RunRange) -> BTreeMap<i64, String> {
        let start = Instant::now();
        loop {
            self.project.spawn(&["up", "--until-idle"]).wait_with_timeout(3 * DEFAULT_TIMEOUT).assert_success();
            let history = self.get_run_states();
            if runs.clone().all(|run| history.get(&run).is_some_and(|state| is_terminal(state)))
                || start.elapsed() > DEFAULT_TIMEOUT
            {
                return history;
            }
        }
    }

    pub fn check_invariants(&self, runs: &RunRange) -> InvariantReport {
        let history = self.drain(runs);
        let parse_number = |text: &Option<String>| text.as_deref().unwrap().parse::<i64>().unwrap();
        let counts = self.target.query_rows("select run, count(*) from hits group by run order by run");
        let row_counts: BTreeMap<i64, i64> =
            counts.iter().map(|row| (parse_number(&row[0]), parse_number(&row[1]))).collect();
        let parse_dead_letter = |letter: &Value| {
            let run = parse_run_number(&serde_json::from_str(letter["body"].as_str()?).ok()?)?;
            Some((run, letter["error"].as_str().filter(|error| !error.is_empty())?.to_owned()))
        };
        let mut errors_by_run: HashMap<i64, String> =
            list_dead_letters(&self.project).iter().filter_map(parse_dead_letter).collect();

        let duplicated = row_counts.iter().filter(|(_, count)| **count > 1).map(|(run, _)| *run).collect();
        let mut report = InvariantReport { duplicated, ..InvariantReport::default() };
        for run in runs.clone() {
            let (has_row, error) = (row_counts.contains_key(&run), errors_by_run.remove(&run));
            let state = history.get(&run).map_or("unknown", String::as_str);
            let is_consistent = match (state, &error) {
                ("succeeded", _) => has_row,
                ("dead", Some(error)) => !has_row || error.contains("took effect"),
                _ => false,
            };
            if !has_row && error.is_none() {
                report.lost.push(run);
            } else if !is_consistent {
                report.misrecorded.push((run, state.to_owned()));
            }
            report.dead.extend(error.map(|error| (run, error)));
        }
        report
    }
}
