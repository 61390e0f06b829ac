//! Which runs of a parent each kind of window contains, and that the inverse finds every dependent run.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use sqlstamp_producer::Definitions;
use sqlstamp_producer::check::check_project;
use sqlstamp_producer::lineage::{depends_on_past, list_parent_dependencies};
use sqlstamp_producer::model::TimeRange;

use super::fixture::{Fixture, StoreKind, parse_time};

/// Creates the tasks `parent` and `child`. An empty `window` selects the default.
fn create_pair(parent: &str, child: &str, window: &str) -> Fixture {
    let window = if window.is_empty() { String::new() } else { format!(", window = '{window}'") };
    let tasks = format!("parent: {parent}\nchild: {child}, after = [{{ task = 'parent'{window} }}]");
    Fixture::new(StoreKind::Sqlite, "12:00", &tasks)
}

/// Asserts the number of parent runs in the window of the child's run at `time`, and the first and last of them.
#[track_caller]
fn assert_window(settings: [&str; 3], time: &str, (count, first, last): (usize, &str, &str)) {
    let definitions = create_pair(settings[0], settings[1], settings[2]).context.definitions();
    let dependency = list_parent_dependencies(&definitions, definitions.get("child").unwrap())[0];
    let time = parse_time(time);
    let times = dependency.iter_required_times(time, dependency.compute_window(time)).collect_vec();
    assert_eq!((times.len(), times[0], times[times.len() - 1]), (count, parse_time(first), parse_time(last)));
}

const HOURLY: &str = "cron = '5 * * * *'";
const DAILY: &str = "cron = '30 2 * * *'";

#[test]
fn default_window_covers_the_period_of_the_previous_fire_time() {
    assert_window([HOURLY, DAILY, ""], "2027-01-04T02:30Z", (27, "2027-01-03T00:05Z", "2027-01-04T02:05Z"));
    assert_window(
        [HOURLY, "cron = '0 0 * * *'", ""],
        "2027-01-04T00:00Z",
        (25, "2027-01-03T00:05Z", "2027-01-04T00:05Z"),
    );
    assert_window(
        [HOURLY, "cron = '0 6 * * MON-FRI'", ""],
        "2027-01-04T06:00Z",
        (78, "2027-01-01T00:05Z", "2027-01-04T05:05Z"),
    );
    assert_window(
        [DAILY, "cron = '0 1 1 * *'", ""],
        "2027-03-01T01:00Z",
        (29, "2027-02-01T02:30Z", "2027-03-01T02:30Z"),
    );
    assert_window(
        [DAILY, "cron = '0 6 * * TUE'", ""],
        "2027-01-12T06:00Z",
        (9, "2027-01-04T02:30Z", "2027-01-12T02:30Z"),
    );
    // A triggered run reads the same day as the scheduled one.
    assert_window([HOURLY, DAILY, ""], "2027-01-04T10:17Z", (35, "2027-01-03T00:05Z", "2027-01-04T10:05Z"));
}

#[test]
fn default_window_of_a_child_that_omits_periods_closes_the_last_one() {
    let [weekdays, quarterly] = ["cron = '0 0 * * MON-FRI'", "cron = '0 1 1 1,4,7,10 *'"];
    assert_window([HOURLY, weekdays, ""], "2027-01-04T00:00Z", (73, "2027-01-01T00:05Z", "2027-01-04T00:05Z"));
    assert_window([DAILY, quarterly, ""], "2027-04-01T01:00Z", (91, "2027-01-01T02:30Z", "2027-04-01T02:30Z"));
    assert_window([HOURLY, "cron = '0 */6 * * *'", ""], "12:00", (7, "06:05", "12:05"));
    // The parent's next run after 18:00 is tomorrow's.
    assert_window(["cron = '5 9-17 * * *'", "cron = '0 12,18 * * *'", ""], "18:00", (6, "12:05", "17:05"));
}

#[test]
fn default_window_of_a_parent_that_is_not_more_frequent_is_its_latest_run() {
    assert_window(
        ["cron = '0 1 * * MON'", DAILY, ""],
        "2027-01-07T02:30Z",
        (1, "2027-01-04T01:00Z", "2027-01-04T01:00Z"),
    );
    assert_window(
        ["cron = '0 3 * * *'", DAILY, ""],
        "2027-01-07T02:30Z",
        (1, "2027-01-06T03:00Z", "2027-01-06T03:00Z"),
    );
    assert_window([DAILY, DAILY, ""], "2027-01-07T02:30Z", (1, "2027-01-07T02:30Z", "2027-01-07T02:30Z"));
}

#[test]
fn default_window_does_not_wait_for_a_distant_closing_run() {
    assert_window(["cron = '* * * * *'", "cron = '*/15 * * * *'", ""], "10:15", (15, "10:01", "10:15"));
    let office_hours = "cron = '0 9-17 * * MON-FRI'";
    assert_window([office_hours, DAILY, ""], "2027-01-09T02:30Z", (9, "2027-01-08T09:00Z", "2027-01-08T17:00Z"));
}

#[test]
fn named_period_contains_exactly_the_runs_that_compute_it() {
    let (time, day) = ("2027-01-04T02:30Z", "previous_day");
    assert_window([HOURLY, DAILY, day], time, (24, "2027-01-03T01:05Z", "2027-01-04T00:05Z"));
    assert_window(["cron = '0 * * * *'", DAILY, day], time, (24, "2027-01-03T01:00Z", "2027-01-04T00:00Z"));
    assert_window(["cron = '0 3 * * *'", DAILY, day], time, (1, "2027-01-04T03:00Z", "2027-01-04T03:00Z"));
    assert_window([HOURLY, DAILY, "previous_hour"], time, (1, "2027-01-04T02:05Z", "2027-01-04T02:05Z"));
    assert_window([DAILY, DAILY, "previous_week"], time, (7, "2026-12-29T02:30Z", "2027-01-04T02:30Z"));
    assert_window([DAILY, DAILY, "previous_month"], time, (31, "2026-12-02T02:30Z", "2027-01-01T02:30Z"));
    assert_window([HOURLY, DAILY, "latest"], time, (1, "2027-01-04T02:05Z", "2027-01-04T02:05Z"));
    // The run at 00:05 of a task with `{@window_start}` computes five minutes of the new day.
    let windowed = "cron = '5 * * * *', sql = 'select {@window_start}'";
    assert_window([windowed, DAILY, day], time, (25, "2027-01-03T00:05Z", "2027-01-04T00:05Z"));
}

#[test]
fn windows_follow_daylight_saving_and_differing_zones() {
    let [hourly, daily] = [HOURLY, "cron = '0 6 * * *'"].map(|cron| format!("{cron}, timezone = 'Europe/Berlin'"));
    let day = [&*hourly, &daily, "previous_day"];
    assert_window(day, "2027-03-29T06:00+02:00", (23, "2027-03-28T01:05+01:00", "2027-03-29T00:05+02:00"));
    assert_window(day, "2027-11-01T06:00+01:00", (25, "2027-10-31T01:05+02:00", "2027-11-01T00:05+01:00"));
    let week = [&*daily, &daily, "7d"];
    assert_window(week, "2027-03-30T06:00+02:00", (7, "2027-03-24T06:00+01:00", "2027-03-30T06:00+02:00"));
    assert_window(week, "2027-11-02T06:00+01:00", (7, "2027-10-27T06:00+02:00", "2027-11-02T06:00+01:00"));
    // A day in Kolkata overlaps 25 hours of UTC, and a day in Shanghai two days.
    let [kolkata, shanghai] = ["Kolkata", "Shanghai"].map(|city| format!("{DAILY}, timezone = 'Asia/{city}'"));
    assert_window(
        [HOURLY, &kolkata, "previous_day"],
        "2027-01-04T02:30+05:30",
        (25, "2027-01-02T19:05Z", "2027-01-03T19:05Z"),
    );
    assert_window(
        [DAILY, &shanghai, "previous_day"],
        "2027-01-04T02:30+08:00",
        (2, "2027-01-03T02:30Z", "2027-01-04T02:30Z"),
    );
}

#[test]
fn inverse_contains_every_dependent_time() {
    let crons = ["*/20 * * * *", "5 * * * *", "30 2 * * *", "0 9-17 * * MON-FRI", "15 1 * * WED", "0 0 1 * *"];
    let zones = ["UTC", "Europe/Berlin", "Asia/Kolkata", "America/Santiago", "Australia/Lord_Howe"];
    let windows =
        ["", "", "", "previous_hour", "previous_day", "previous_week", "previous_month", "latest", "7d", "90m"];
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..300 {
        let [parent, child] = [(); 2].map(|()| {
            format!("cron = '{}', timezone = '{}'", random.choice(crons).unwrap(), random.choice(zones).unwrap())
        });
        let window = random.choice(windows).unwrap();
        let definitions = create_pair(&parent, &child, window).context.definitions();
        let dependency = list_parent_dependencies(&definitions, definitions.get("child").unwrap())[0];
        for _ in 0..10 {
            // The weeks around the transitions of the three zones, with triggered times among the fire times.
            let start = parse_time("2027-03-26T00:00Z") + SignedDuration::from_mins(random.i64(0..14 * 24 * 60));
            let time =
                if random.bool() { start } else { dependency.child.schedule.find_next_fire_time(start).unwrap() };
            let TimeRange { first, last } = dependency.compute_window(time);
            let inner_time = dependency.parent.schedule.find_next_fire_time(first).unwrap().min(last);
            for parent_time in [first, inner_time, last] {
                let ranges = dependency.find_dependent_ranges(&BTreeSet::from([parent_time]));
                assert!(ranges[0].contains(time), "{parent}; {child}; {window}: {time} depends on {parent_time}");
            }
        }
    }
}

#[test]
fn windows_exist_at_the_limits_of_timestamps() {
    for window in ["", "previous_hour", "previous_week", "previous_month", "latest", "3650d", "1s"] {
        let definitions =
            create_pair(HOURLY, &format!("{DAILY}, depends_on_past = true"), window).context.definitions();
        for dependency in list_parent_dependencies(&definitions, definitions.get("child").unwrap()) {
            for time in [Timestamp::MIN, Timestamp::MAX] {
                assert!(!dependency.compute_window(time).contains(Timestamp::UNIX_EPOCH), "{window} at {time}");
                assert!(dependency.find_dependent_ranges(&BTreeSet::from([time])).len() <= 1);
            }
        }
    }
}

#[test]
fn depends_on_past_is_inferred_from_a_load_that_reads_its_own_table() {
    for (sql, expected) in [
        ("insert into totals select {@date}, coalesce(max(total), 0) + 10 from totals", true),
        ("insert into totals select s.day, s.n + t.n from sales s join totals t on t.day = s.day - 1", true),
        ("create temp table old as select n from totals; insert into totals select n + 1 from old", true),
        ("merge into totals t using sales s on t.id = s.id when matched then update set n = t.n + s.n", true),
        ("merge into totals t using sales s on t.id = s.id when matched then update set n = s.n", false),
        ("insert into totals select s.n from sales s where not exists (select 1 from totals t where t.n = s.n)", false),
        ("insert into totals (n) select n from sales; update totals set n = n * 2", false),
        ("delete from totals where day = {@date}; insert into totals select day, n from sales", false),
    ] {
        let tasks = format!("t: {DAILY}, sql = '{sql}'\noff: {DAILY}, depends_on_past = false, sql = '{sql}'");
        let definitions = Fixture::new(StoreKind::Sqlite, "12:00", &tasks).context.definitions();
        assert_eq!(["t", "off"].map(|key| depends_on_past(definitions.get(key).unwrap())), [expected, false], "{sql}");
    }
}

#[test]
fn invalid_entries_in_after_are_rejected_with_their_cause() {
    let fixture = Fixture::new(StoreKind::Sqlite, "12:00", "parent: cron = '0 * * * *'");
    let settings = std::fs::read_to_string(fixture.settings_path()).unwrap();
    for (after, expected) in [
        ("[{ task = 'parent', window = 'previous_days' }]", "did you mean `previous_day`?"),
        ("[{ task = 'parent', window = '0s' }]", "longer than zero"),
        ("[{ task = 'parent', window = '7' }]", "is not a duration"),
        ("[{ task = 'parent', windw = '7d' }]", "unknown field `windw`"),
        ("[{ window = '7d' }]", "missing field `task`"),
        ("['parent', { task = 'parent', window = '7d' }]", "twice, with different windows"),
        ("[1]", "found integer"),
    ] {
        let child = format!("child = {{ datasource = 'db', sql = 'select 1', after = {after} }}");
        std::fs::write(fixture.settings_path(), format!("{settings}{child}")).unwrap();
        let errors = Definitions::load(&fixture.settings_path()).unwrap().errors().join("\n");
        assert!(errors.contains(expected) && errors.contains("sqlstamp.toml:"), "{errors}");
    }
}

#[test]
fn check_warns_of_a_window_that_history_does_not_cover() {
    let fixture = create_pair(HOURLY, DAILY, "120d");
    let report = check_project(&fixture.context.definitions(), fixture.now);
    assert!(report.errors.is_empty() && report.warnings[0].contains("`history.keep` is only 90d"), "{report:?}");
}
