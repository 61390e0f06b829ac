//! Computes every table from scratch, from the events and the history of each task's cron.

use std::collections::{BTreeMap, HashMap};

use super::calendar::{Cron, HOUR, Unit};
use super::scenario::{CHECKSUM_MODULUS, Scenario, TaskSpec, Window};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub data_start: i64,
    pub data_end: i64,
    /// `None` if the row cannot be computed yet, because it reads a row that does not exist yet.
    pub checksum: Option<i64>,
}

/// The rows of one task by fire time.
pub type Table = BTreeMap<i64, Row>;

pub struct Oracle {
    /// For each task with a cron, its fire times from before the start to after the end.
    fire_times: Vec<Vec<i64>>,
    /// For each task with a cron, the time after which it has runs.
    start_times: Vec<i64>,
    /// The time and the amount of each event, in the order of arrival.
    pub events: Vec<(i64, i64)>,
    /// For each task and fire time, the length of `events` when it last executed.
    pub visible_event_counts: HashMap<(usize, i64), usize>,
}

impl Oracle {
    pub fn new(scenario: &Scenario) -> Self {
        let list_times = |task: &TaskSpec| task.cron.list_fire_times(scenario.start, scenario.end, &scenario.zone);
        let fire_times = scenario.tasks.iter().map(list_times).collect();
        Self {
            fire_times,
            start_times: vec![scenario.start; scenario.tasks.len()],
            events: Vec::new(),
            visible_event_counts: HashMap::new(),
        }
    }

    pub fn has_fired(&self, index: usize, now: i64) -> bool {
        self.fire_times[index].iter().any(|time| self.start_times[index] < *time && *time <= now)
    }

    /// Replaces the cron of the task `index` at `now`. The past keeps its fire times. If the unit stays the same, each
    /// period still has exactly one. A cron that has never fired has no past.
    pub fn edit_cron(&mut self, scenario: &Scenario, index: usize, cron: Cron, now: i64) {
        let has_fired = self.has_fired(index, now);
        let times = &mut self.fire_times[index];
        if !has_fired {
            *times = cron.list_fire_times(now, scenario.end, &scenario.zone);
            self.start_times[index] = now;
        } else if cron.unit == scenario.tasks[index].cron.unit {
            for time in times.iter_mut().filter(|time| **time > now) {
                *time = Some(cron.find_fire_time(*time, &scenario.zone)).filter(|new| *new > now).unwrap_or(*time);
            }
        } else {
            times.retain(|time| *time <= now);
            times
                .extend(cron.list_fire_times(now, scenario.end, &scenario.zone).into_iter().filter(|time| *time > now));
        }
    }

    /// Returns the rows of each task, future ones included. With `sees_all_events`, late events count even for runs
    /// that have not been repeated since.
    pub fn compute_tables(&self, scenario: &Scenario, now: i64, sees_all_events: bool) -> Vec<Table> {
        let mut tables: Vec<Table> = Vec::new();
        for (index, task) in scenario.tasks.iter().enumerate() {
            let mut table = Table::new();
            let cron_index = scenario.find_cron_owner(index);
            let (times, start_time) = (&self.fire_times[cron_index], self.start_times[cron_index]);
            // `backfill --downstream` may also create runs before the task's first scheduled one.
            let has_run = |time: i64| time > start_time || self.visible_event_counts.contains_key(&(index, time));
            for &[previous_time, time] in times.array_windows().filter(|[_, time]| has_run(*time)) {
                let find_start = |offset| task.cron.unit.find_start(time, offset, &scenario.zone);
                let (data_start, data_end) =
                    if task.is_windowed { (previous_time, time) } else { (find_start(-1), find_start(0)) };
                let mut terms = vec![Some(time).filter(|time| *time <= now)];
                for &(parent, window) in &task.parents {
                    let rows = select_input_rows(scenario, task, time, parent, window, &tables[parent]);
                    terms.extend(rows.map(|row| row.checksum));
                }
                if task.parents.is_empty() {
                    let visible_count = self.visible_event_counts.get(&(index, time)).copied();
                    let events = if sees_all_events {
                        Some(&self.events[..])
                    } else {
                        visible_count.map(|count| &self.events[..count])
                    };
                    terms.push(events.map(|events| {
                        events
                            .iter()
                            .filter(|(time, _)| (data_start..data_end).contains(time))
                            .map(|(_, amount)| amount)
                            .sum()
                    }));
                }
                terms.extend(table.get(&previous_time).filter(|_| task.is_cumulative).map(|row| row.checksum));
                let checksum = terms.into_iter().sum::<Option<i64>>().map(|sum| sum % CHECKSUM_MODULUS);
                table.insert(time, Row { data_start, data_end, checksum });
            }
            tables.push(table);
        }
        tables
    }
}

/// Selects the rows of `parent` that the run of `task` at `time` reads.
fn select_input_rows<'a>(
    scenario: &Scenario,
    task: &TaskSpec,
    time: i64,
    parent: usize,
    window: Window,
    parent_table: &'a Table,
) -> impl Iterator<Item = &'a Row> {
    let find_previous_period =
        |unit: Unit| (unit.find_start(time, -1, &scenario.zone), unit.find_start(time, 0, &scenario.zone));
    let latest_time = parent_table.range(..=time).next_back().map_or(time, |(latest_time, _)| *latest_time);
    // A row is read if its fire time is from `first_time` to `time`, or if its data overlaps `period`.
    let (first_time, period) = match window {
        Window::SameTime => (time, None),
        Window::Default if scenario.tasks[parent].cron.unit < task.cron.unit => {
            let period = find_previous_period(task.cron.unit);
            (latest_time.min(period.0), Some(period))
        }
        Window::Default | Window::Latest => (latest_time, None),
        Window::Previous(unit) => (i64::MAX, Some(find_previous_period(unit))),
        Window::Hours(count) => (time - count * HOUR + 1, None),
        Window::Days(count) => (Unit::Day.find_start(time, 1 - count, &scenario.zone), None),
    };
    parent_table.iter().filter_map(move |(parent_time, row)| {
        let overlaps_period = period.is_some_and(|(start, end)| row.data_end > start && row.data_start < end);
        ((first_time..=time).contains(parent_time) || overlaps_period).then_some(row)
    })
}
