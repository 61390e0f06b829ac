//! Assigns a task's runs and fire times to the rows and cells of a calendar.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use producer::model::{EffectiveSchedule, RunRef, RunState, StateCounts, TIMESTAMP_RESOLUTION};
use producer::queries::runs::select_effective_runs;

use super::scale::Scale;

/// The maximum number of runs, and of fire times, in one calendar.
pub const MAX_CALENDAR_ENTRIES: usize = 3000;
/// A fire time without a run counts as missing only after this delay, because the scheduler may be creating the run.
const MISSING_RUN_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(5);

/// The period that one calendar covers.
pub struct CalendarRange {
    pub scale: Scale,
    pub time_zone: TimeZone,
    /// Oldest first.
    pub row_starts: Vec<Timestamp>,
    /// Exclusive.
    pub end: Timestamp,
}

impl CalendarRange {
    /// Creates the range whose last row contains `until`. Fails if it would exceed the range of [`Timestamp`].
    pub fn new(scale: Scale, until: Timestamp, time_zone: &TimeZone) -> Result<Self, jiff::Error> {
        let mut row_starts = vec![scale.find_row_start(until, time_zone)?];
        let end = scale.find_next_row_start(row_starts[0], time_zone)?;
        while row_starts.len() < scale.row_count() {
            row_starts.insert(0, scale.find_row_start(row_starts[0].checked_sub(TIMESTAMP_RESOLUTION)?, time_zone)?);
        }
        Ok(Self { scale, time_zone: time_zone.clone(), row_starts, end })
    }

    pub fn start(&self) -> Timestamp {
        self.row_starts[0]
    }

    /// Returns the row and column index of `time`, which must be in the range.
    fn find_cell_position(&self, time: Timestamp) -> (usize, usize) {
        let row_index = self.row_starts.partition_point(|start| *start <= time) - 1;
        (row_index, self.scale.find_column_index(time, &self.time_zone))
    }

    /// Returns the `until` of the following calendar, or `None` if this one contains `now`.
    fn find_next_until(&self, now: Timestamp) -> Option<Timestamp> {
        let last_row_start = (1..self.scale.row_count())
            .try_fold(self.end, |row_start, _| self.scale.find_next_row_start(row_start, &self.time_zone));
        last_row_start.ok().filter(|_| self.end <= now).map(|time| time.min(now))
    }
}

/// The stored runs that one calendar shows.
pub struct CalendarRuns {
    /// The id and state of the one run that represents each scheduled time.
    covering_runs: BTreeMap<Timestamp, (String, RunState)>,
    stale_times: BTreeSet<Timestamp>,
    /// The scheduled time of the newest run beyond [`MAX_CALENDAR_ENTRIES`].
    first_omitted_time: Option<Timestamp>,
    first_run_time: Option<Timestamp>,
}

impl CalendarRuns {
    /// `runs` are the task's runs in the calendar's range, newest first, and at most `MAX_CALENDAR_ENTRIES + 1`.
    /// `first_run` is its earliest stored run, in any range.
    pub fn new(runs: Vec<RunRef>, first_run: Option<RunRef>) -> Self {
        Self {
            first_omitted_time: runs.get(MAX_CALENDAR_ENTRIES).map(|run| run.scheduled_for),
            stale_times: runs.iter().filter(|run| run.is_stale).map(|run| run.scheduled_for).collect(),
            first_run_time: first_run.map(|run| run.scheduled_for),
            covering_runs: select_effective_runs(runs)
                .into_iter()
                .map(|(time, run)| (time, (run.id, run.state)))
                .collect(),
        }
    }
}

pub struct CalendarGrid {
    pub range: CalendarRange,
    /// The cells that contain a run or a fire time, by row and column index.
    pub cells: BTreeMap<(usize, usize), Cell>,
    /// The `until` of the preceding calendar.
    pub previous_until: Timestamp,
    /// The `until` of the following calendar.
    pub next_until: Option<Timestamp>,
    /// Entries up to this time are omitted, because the range has more than [`MAX_CALENDAR_ENTRIES`].
    pub truncated_at: Option<Timestamp>,
}

/// Each scheduled time is counted once, even if it has several runs.
#[derive(Default)]
pub struct Cell {
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    pub run_counts: StateCounts,
    pub stale_count: usize,
    pub last_run_id: Option<String>,
    /// Past fire times without a run, after the task's first stored run.
    pub missing_count: usize,
    /// Past fire times before the task's first stored run.
    pub before_first_run_count: usize,
    pub upcoming_count: usize,
}

impl CalendarGrid {
    pub fn new(range: CalendarRange, schedule: &EffectiveSchedule, runs: CalendarRuns, now: Timestamp) -> Self {
        let fire_times = schedule
            .iter_before(range.end)
            .take_while(|time| *time >= range.start())
            .take(MAX_CALENDAR_ENTRIES + 1)
            .collect_vec();
        let truncated_at = runs.first_omitted_time.max(fire_times.get(MAX_CALENDAR_ENTRIES).copied());

        let mut runs_by_time: BTreeMap<_, _> = fire_times.into_iter().map(|time| (time, None)).collect();
        runs_by_time.extend(runs.covering_runs.into_iter().map(|(time, run)| (time, Some(run))));
        let mut cells = BTreeMap::new();
        for (time, run) in runs_by_time.into_iter().filter(|(time, _)| Some(*time) > truncated_at) {
            let cell =
                cells.entry(range.find_cell_position(time)).or_insert(Cell { first_time: time, ..Cell::default() });
            cell.last_time = time;
            match run {
                Some((run_id, state)) => {
                    cell.run_counts[state] += 1;
                    cell.stale_count += usize::from(runs.stale_times.contains(&time));
                    cell.last_run_id = Some(run_id);
                }
                None if time > now - MISSING_RUN_GRACE_PERIOD => cell.upcoming_count += 1,
                None if runs.first_run_time.is_some_and(|first_time| first_time < time) => cell.missing_count += 1,
                None => cell.before_first_run_count += 1,
            }
        }
        Self {
            previous_until: truncated_at.unwrap_or(range.start() - TIMESTAMP_RESOLUTION),
            next_until: range.find_next_until(now),
            range,
            cells,
            truncated_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use producer::Definitions;
    use producer::model::RunState::{Dead, Succeeded};

    use super::*;

    /// Builds the calendar of a task with the settings `task_settings`.
    fn build_grid(task_settings: &str, runs: &[(&str, RunState)], until: Timestamp, now: Timestamp) -> CalendarGrid {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sqlstamp.toml");
        let settings = "datasources.db.url = 'sqlite:db'\n[tasks.t]\ndatasource = 'db'\nsql = 'select 1'";
        std::fs::write(&path, format!("{settings}\n{task_settings}")).unwrap();
        let task = Definitions::load(&path).unwrap().require_task("t").unwrap().clone();

        let range =
            CalendarRange::new(Scale::from_schedule(&task.schedule, now).unwrap(), until, &task.time_zone).unwrap();
        let covering_runs: BTreeMap<Timestamp, _> =
            runs.iter().map(|&(time, state)| (time.parse().unwrap(), (format!("t@{time}"), state))).collect();
        let first_run_time = covering_runs.keys().next().copied();
        CalendarGrid::new(
            range,
            &task.schedule,
            CalendarRuns { covering_runs, stale_times: BTreeSet::new(), first_omitted_time: None, first_run_time },
            now,
        )
    }

    #[test]
    fn cells_count_runs_and_classify_fire_times_without_a_run() {
        let now = "2027-10-31T04:00:00Z".parse().unwrap();
        // Daylight saving time ends on this day, so both times are 02:00 in Berlin.
        let runs = [("2027-10-31T00:00:00Z", Succeeded), ("2027-10-31T01:00:00Z", Dead)];
        let grid = build_grid("cron = '0 * * * *'\ntimezone = 'Europe/Berlin'", &runs, now, now);
        let today = grid.cells.range((Scale::Hour.row_count() - 1, 0)..).map(|(_, cell)| cell).collect_vec();
        assert_eq!((grid.range.scale, today.len(), grid.next_until), (Scale::Hour, 24, None));
        assert_eq!(today[1].before_first_run_count, 1);
        assert_eq!((today[2].run_counts[Succeeded], today[2].run_counts[Dead]), (1, 1));
        assert_eq!((today[3].missing_count, today[4].missing_count, today[5].upcoming_count), (1, 1, 1));
    }

    #[test]
    fn paging_backward_and_then_forward_returns_to_the_same_range() {
        let now = "2027-10-31T04:00:00Z".parse().unwrap();
        let build_until = |until| build_grid("cron = '0 * * * *'\ntimezone = 'Europe/Berlin'", &[], until, now);
        let current = build_until(now);
        let previous = build_until(current.previous_until);
        assert_eq!(previous.range.end, current.range.start());
        assert_eq!(build_until(previous.next_until.unwrap()).range.start(), current.range.start());
    }

    #[test]
    fn calendar_with_too_many_fire_times_is_truncated() {
        // On this Thursday the latest fire times are an hour apart, but on Mondays the task fires every second.
        let now = "2027-01-07T20:00:00Z".parse().unwrap();
        let grid = build_grid("cron = ['0 * * * *', '* * * ? * MON']", &[], now, now);
        let entry_count: usize =
            grid.cells.values().map(|cell| cell.before_first_run_count + cell.upcoming_count).sum();
        assert_eq!(entry_count, MAX_CALENDAR_ENTRIES);
        assert_eq!(grid.truncated_at, Some(grid.previous_until));
    }
}
