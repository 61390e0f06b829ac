//! Generates a task graph, and the SQL with which each task reads what its dependency windows promise.
//!
//! A run writes one row: its fire time, the time range of its data, and a checksum of the rows that it has read. A task
//! without parents reads the table `events`.

use fastrand::Rng;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::calendar::{Cron, DAY, HOUR, Unit};

pub const CHECKSUM_MODULUS: i64 = 1_000_003;
/// Zones with a transition on the given day. In Santiago it is at midnight.
const TRANSITIONS: [(&str, &str); 7] = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/New_York", "2026-11-01"),
    ("America/New_York", "2027-03-14"),
    ("America/Santiago", "2026-09-06"),
    ("America/Santiago", "2027-04-04"),
    ("Australia/Adelaide", "2028-04-02"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    /// No window, in a task without a cron.
    SameTime,
    /// No window, in a task with a cron.
    Default,
    Latest,
    Previous(Unit),
    Hours(i64),
    Days(i64),
}

#[derive(Debug, Clone)]
pub struct TaskSpec {
    /// A task that follows its first parent has a copy of that parent's initial cron.
    pub cron: Cron,
    /// The index of each parent, and its window.
    pub parents: Vec<(usize, Window)>,
    /// The data ranges from the previous fire time to the run's own. Otherwise it is the previous calendar period.
    pub is_windowed: bool,
    /// The checksum includes the task's own previous row.
    pub is_cumulative: bool,
    /// An edit may give the cron another unit, so the children name their windows.
    pub may_change_unit: bool,
    max_active: u8,
}

pub struct Scenario {
    pub zone: TimeZone,
    pub start: i64,
    pub end: i64,
    /// The shortest unit of any cron.
    pub base_unit: Unit,
    /// Parents come before their children.
    pub tasks: Vec<TaskSpec>,
}

impl TaskSpec {
    pub fn find_followed_parent(&self) -> Option<usize> {
        self.parents.iter().find(|(_, window)| *window == Window::SameTime).map(|(parent, _)| *parent)
    }
}

impl Scenario {
    /// Covers a few days around a transition if there are hourly tasks, and otherwise more than a month.
    pub fn generate(rng: &mut Rng) -> Self {
        let (zone_name, date) = rng.choice(TRANSITIONS).unwrap();
        let (base_unit, length) = if rng.bool() { (Unit::Hour, 4 * DAY) } else { (Unit::Day, 45 * DAY) };
        let transition_day = format!("{date}T00:00:30Z").parse::<Timestamp>().unwrap().as_second();
        let start = transition_day - rng.i64(length / 4..length / 2) / 60 * 60;
        let zone = TimeZone::get(zone_name).unwrap();
        let mut scenario = Self { zone, start, end: start + length, base_unit, tasks: Vec::new() };
        for _ in 0..rng.usize(3..7) {
            let task = scenario.generate_task(rng);
            scenario.tasks.push(task);
        }
        scenario
    }

    fn generate_task(&self, rng: &mut Rng) -> TaskSpec {
        let is_root = self.tasks.is_empty() || rng.u8(..6) == 0;
        let unit_offset = if self.tasks.is_empty() { 0 } else { rng.choice([0, 1, 1, 1, 2, 2, 3]).unwrap() };
        let mut cron = Cron::generate(Unit::ALL[(self.base_unit as usize + unit_offset).min(3)], rng);
        let mut parents = Vec::new();
        let parent_count = if is_root { 0 } else { rng.usize(1..3) };
        for parent_index in rng.choose_multiple(0..self.tasks.len(), parent_count) {
            let parent = &self.tasks[parent_index];
            let is_following = parents.first().is_some_and(|(_, window)| *window == Window::SameTime);
            let window = match rng.u8(..10) {
                0..2 if parents.is_empty() && !parent.may_change_unit => Window::SameTime,
                0..6 if !is_following && !parent.may_change_unit => Window::Default,
                6 => Window::Latest,
                7 if rng.bool() => Window::Hours(rng.choice([1, 5, 30, 100]).unwrap()),
                7 => Window::Days(rng.choice([1, 2, 7]).unwrap()),
                _ => Window::Previous(Unit::ALL[rng.usize(parent.cron.unit as usize..4).min(rng.usize(1..4))]),
            };
            if window == Window::SameTime {
                cron = parent.cron;
            }
            parents.push((parent_index, window));
        }
        let is_windowed = rng.u8(..3) == 0;
        TaskSpec {
            cron,
            parents,
            is_windowed,
            is_cumulative: !is_root && rng.u8(..4) == 0,
            may_change_unit: is_root && is_windowed && rng.bool(),
            max_active: rng.choice([1, 4, 30]).unwrap(),
        }
    }

    /// Returns the index of the task whose cron gives the task `index` its fire times.
    pub fn find_cron_owner(&self, index: usize) -> usize {
        self.tasks[index].find_followed_parent().map_or(index, |parent| self.find_cron_owner(parent))
    }

    pub fn format_schema(&self) -> String {
        let format_table = |index| {
            format!("create table t{index} (fire_time int primary key, data_start int, data_end int, checksum int);")
        };
        (0..self.tasks.len()).map(format_table).join("") + "create table events (event_time int, amount int);"
    }

    /// Formats the tasks, their datasource and their macros, in a form that `Fixture` copies unchanged.
    pub fn format_settings(&self) -> String {
        let format_macro = |unit: Unit| format!("[macros.{0}]\nunit = '{0}'\nformat = '%s'\n", unit.name());
        let tasks = self.tasks.iter().enumerate().map(|(index, task)| self.format_task(index, task)).join("");
        format!("{tasks}[datasources.warehouse]\nurl = 'sqlite:unused'\n{}", Unit::ALL.map(format_macro).concat())
    }

    fn format_task(&self, index: usize, task: &TaskSpec) -> String {
        let format_parent = |(parent, window): &(usize, Window)| {
            let name = match window {
                Window::SameTime | Window::Default => return format!("'t{parent}'"),
                Window::Latest => "latest".to_owned(),
                Window::Previous(unit) => format!("previous_{}", unit.name()),
                Window::Hours(count) => format!("{count}h"),
                Window::Days(count) => format!("{count}d"),
            };
            format!("{{ task = 't{parent}', window = '{name}' }}")
        };
        let cron = task
            .find_followed_parent()
            .map_or(format!("cron = '{}'\n", task.cron.format_expression()), |_| String::new());
        format!(
            "[tasks.t{index}]\n{cron}after = [{}]\nmax_active = {}\ntimezone = '{}'\ndatasource = 'warehouse'\nsql = \"{}\"\n",
            task.parents.iter().map(format_parent).join(", "),
            task.max_active,
            self.zone.iana_name().unwrap(),
            self.format_sql(index, task),
        )
    }

    fn format_sql(&self, index: usize, task: &TaskSpec) -> String {
        let (start, end) = match task.is_windowed {
            true => ("unixepoch({@window_start})".to_owned(), "unixepoch({@window_end})".to_owned()),
            false => format_previous_period(task.cron.unit),
        };
        let mut terms = Vec::from_iter(task.parents.iter().map(|&(parent, window)| {
            let condition = self.format_condition(task, parent, window);
            format!("(select coalesce(sum(checksum), 0) from t{parent} where {condition})")
        }));
        if task.parents.is_empty() {
            terms.push(format!(
                "(select coalesce(sum(amount), 0) from events where event_time >= {start} and event_time < {end})"
            ));
        }
        if task.is_cumulative {
            terms.push(format!(
                "coalesce((select checksum from t{index} where fire_time < {{@date_timestamp}} order by fire_time desc limit 1), 0)"
            ));
        }
        format!(
            "delete from t{index} where fire_time = {{@date_timestamp}}; \
             insert into t{index} (fire_time, data_start, data_end, checksum) \
             select {{@date_timestamp}}, {start}, {end}, ({{@date_timestamp}} + {}) % {CHECKSUM_MODULUS}",
            terms.join(" + ")
        )
    }

    /// Selects the rows of `parent` that `task` reads.
    fn format_condition(&self, task: &TaskSpec, parent: usize, window: Window) -> String {
        let latest =
            format!("fire_time = (select max(fire_time) from t{parent} where fire_time <= {{@date_timestamp}})");
        let format_since = |start: String| format!("fire_time between {start} and {{@date_timestamp}}");
        let format_overlap = |(start, end)| format!("data_end > {start} and data_start < {end}");
        match window {
            Window::SameTime => "fire_time = {@date_timestamp}".into(),
            Window::Default if self.tasks[parent].cron.unit < task.cron.unit => {
                let period = format_previous_period(task.cron.unit);
                format!("{latest} or {} or {}", format_since(period.0.clone()), format_overlap(period))
            }
            Window::Default | Window::Latest => latest,
            Window::Previous(unit) => format_overlap(format_previous_period(unit)),
            Window::Hours(count) => format_since(format!("{{@date_timestamp-{}}}", count * HOUR - 1)),
            Window::Days(count) => format_since(format!("{{@day-{}}}", count - 1)),
        }
    }
}

fn format_previous_period(unit: Unit) -> (String, String) {
    (format!("{{@{}-1}}", unit.name()), format!("{{@{}}}", unit.name()))
}
