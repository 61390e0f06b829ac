//! The fire times of cron schedules.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use sqlstamp_producer::cron::Schedule;

fn get_time_zone(name: &str) -> TimeZone {
    TimeZone::get(name).unwrap()
}

/// Parses a time with a UTC offset, or the start of a date in `zone`.
fn parse_instant(text: &str, zone: &TimeZone) -> Timestamp {
    text.parse().unwrap_or_else(|_| text.parse::<Date>().unwrap().to_zoned_datetime(zone.clone()).unwrap().timestamp())
}

fn iterate_fire_times(expression: &str, zone: &TimeZone, after: Timestamp) -> impl Iterator<Item = Timestamp> {
    let schedule = Schedule::parse(&[expression]).unwrap();
    std::iter::successors(schedule.find_next_fire_time(after, zone), move |instant| {
        schedule.find_next_fire_time(*instant, zone)
    })
}

#[track_caller]
fn assert_fires(expression: &str, zone_name: &str, after: &str, expected: &[&str]) {
    let zone = get_time_zone(zone_name);
    let times = iterate_fire_times(expression, &zone, parse_instant(after, &zone)).take(expected.len());
    let local = times.map(|instant| instant.to_zoned_datetime(zone.clone()).strftime("%F %R%:::z").to_string());
    assert_eq!(local.collect::<Vec<_>>(), expected, "{expression}");
}

#[test]
fn fire_times_match_quartz_and_debian_cron() {
    for line in include_str!("cases/cron.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let get_field = |key: &str| case[key].as_str().unwrap();
        if case["error"] == true {
            assert!(Schedule::parse(&[get_field("cron")]).is_err(), "{line}");
            continue;
        }
        let expected: Vec<Timestamp> = serde_json::from_value(case["next"].clone()).unwrap();
        let zone = get_time_zone(get_field("timezone"));
        let times = iterate_fire_times(get_field("cron"), &zone, get_field("after").parse().unwrap());
        assert_eq!(times.take(5).collect::<Vec<_>>(), expected, "{line}");
    }
}

#[test]
fn a_fixed_time_runs_once_across_daylight_saving() {
    for daily in ["30 2 * * *", "0 30 2 * * ?"] {
        assert_fires(daily, "Europe/Berlin", "2027-03-28", &["2027-03-28 03:00+02", "2027-03-29 02:30+02"]);
        assert_fires(daily, "Europe/Berlin", "2027-10-31", &["2027-10-31 02:30+02", "2027-11-01 02:30+01"]);
    }
    assert_fires("15 2 * * *", "Australia/Lord_Howe", "2027-10-03", &["2027-10-03 02:30+11", "2027-10-04 02:15+11"]);
    assert_fires("@daily", "America/Santiago", "2025-09-06", &["2025-09-07 01:00-03", "2025-09-08 00:00-03"]);
    assert_fires("0 9 * * *", "Pacific/Apia", "2011-12-29", &["2011-12-29 09:00-10", "2011-12-31 09:00+14"]);
}

#[test]
fn an_hourly_task_runs_in_every_elapsed_hour() {
    let berlin = get_time_zone("Europe/Berlin");
    for hourly in ["0 * * * *", "@hourly", "0 0 * * * ?", "0 0 0/1 * * ?"] {
        for (day, next_day, hours) in [("2027-10-31", "2027-11-01", 25), ("2027-03-28", "2027-03-29", 23)] {
            let (start, end) = (parse_instant(day, &berlin), parse_instant(next_day, &berlin));
            assert_eq!(
                iterate_fire_times(hourly, &berlin, start).take_while(|instant| *instant <= end).count(),
                hours,
                "{hourly}"
            );
        }
    }
    let final_times = ["2027-10-31 02:30+02", "2027-10-31 02:30+01"];
    assert_fires(
        "0 */30 2 31 10 ? 2027",
        "Europe/Berlin",
        "2027-10-31T02:10+02",
        &[final_times[0], "2027-10-31 02:00+01", final_times[1]],
    );
}

#[test]
fn weekday_one_is_monday_in_unix_and_sunday_in_quartz() {
    assert_fires("0 0 * * 1", "UTC", "2027-01-01", &["2027-01-04 00:00+00"]);
    assert_fires("0 0 * * 1/2", "UTC", "2027-01-01", &["2027-01-03 00:00+00", "2027-01-04 00:00+00"]);
    assert_fires("0 0 0 ? * 1", "UTC", "2027-01-01", &["2027-01-03 00:00+00"]);
}

#[test]
fn quartz_day_of_month_list_may_contain_last_day_and_weekday_items() {
    let expected = ["2027-01-31 06:00+00", "2027-02-01 06:00+00", "2027-02-28 06:00+00", "2027-03-01 06:00+00"];
    assert_fires("0 0 6 1,L * ?", "UTC", "2027-01-02", &expected);
    // 5 June 2027 is a Saturday, and the 20th is a Sunday.
    let expected = ["2027-06-04 06:00+00", "2027-06-20 06:00+00", "2027-07-05 06:00+00", "2027-07-20 06:00+00"];
    assert_fires("0 0 6 5W,20 * ?", "UTC", "2027-06-01", &expected);
    let expected = ["2027-01-29 06:00+00", "2027-01-31 06:00+00", "2027-02-01 06:00+00", "2027-02-02 06:00+00"];
    assert_fires("0 0 6 L-2,1-2,LW,31 * ?", "UTC", "2027-01-03", &expected);
}

#[test]
fn quartz_syntax_that_croner_lacks_is_supported() {
    assert_fires("0 0 0 ? * L", "UTC", "2027-01-01", &["2027-01-02 00:00+00", "2027-01-09 00:00+00"]);
    assert_fires("0 0 0 L-1W * ?", "UTC", "2027-01-01", &["2027-01-29 00:00+00", "2027-02-26 00:00+00"]);
    assert_fires("0 0 0 L-30 * ?", "UTC", "2027-01-02", &["2027-03-01 00:00+00", "2027-05-01 00:00+00"]);
    assert_fires(
        "0 0 0 1 nov-jan ?",
        "UTC",
        "2027-11-02",
        &["2027-12-01 00:00+00", "2028-01-01 00:00+00", "2028-11-01 00:00+00"],
    );
    assert_fires("0 0 0 1 1 ? */4", "UTC", "2027-01-02", &["2030-01-01 00:00+00"]);
}

#[test]
fn an_instant_that_matches_several_expressions_fires_once() {
    let expected = [
        "2027-01-01 08:00+00",
        "2027-01-01 12:00+00",
        "2027-01-01 16:00+00",
        "2027-01-02 00:00+00",
        "2027-01-02 08:00+00",
    ];
    assert_fires("0 */8 * * * | 0 0 0/12 * * ?", "UTC", "2027-01-01", &expected);
    let schedule = Schedule::parse(&["@daily", "0 30 6 L-2 * ?"]).unwrap();
    assert_eq!(schedule.describe(), "At 00:00; At 06:30, 2 days before the last day of the month");
}

#[test]
fn previous_before_is_the_inverse_of_next_after() {
    let mut rng = fastrand::Rng::with_seed(5);
    let zones = ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "America/Havana", "Antarctica/Troll"];
    for _ in 0..400 {
        let mut choose = |choices: &[&'static str]| *rng.choice(choices).unwrap();
        let (minute, hour) =
            (choose(&["0", "30", "15,45", "*/20", "50-10/10"]), choose(&["*", "0", "1-3", "2", "23", "22-2"]));
        let expression = format!("0 {minute} {hour} {}", choose(&["* * ?", "* * ?", "? * SUN", "L-3W * ?"]));
        let (schedule, zone) = (Schedule::parse(&[&expression]).unwrap(), get_time_zone(choose(&zones)));
        let random_instant = Timestamp::from_second(rng.i64(1_600_000_000..1_900_000_000)).unwrap();
        let start =
            zone.following(random_instant).next().unwrap().timestamp() - SignedDuration::from_secs(rng.i64(0..20_000));
        let times: Vec<_> = iterate_fire_times(&expression, &zone, start).take(12).collect();
        for pair in times.windows(2) {
            let inner_instant =
                pair[0] + SignedDuration::from_millis(rng.i64(1..pair[1].duration_since(pair[0]).as_secs() * 1000));
            let find_neighbors = |instant| {
                (schedule.find_previous_fire_time(instant, &zone), schedule.find_next_fire_time(instant, &zone))
            };
            assert_eq!(
                find_neighbors(inner_instant),
                (Some(pair[0]), Some(pair[1])),
                "{expression} in {zone:?} at {inner_instant}"
            );
            assert_eq!(find_neighbors(pair[1]).0, Some(pair[0]), "{expression} in {zone:?}");
        }
    }
}

#[test]
fn an_invalid_expression_is_rejected_with_the_reason() {
    for (expression, expected_error) in [
        ("0 0 24 * * ?", "the hour field is `24`, but it accepts 0-23"),
        ("0 0 * * 8", "the day-of-week field is `8`, but it accepts 0-7"),
        ("0 0 0 * * *", "exactly one of day-of-month and day-of-week is `?`"),
        ("0 0 0 ? * ?", "exactly one of day-of-month and day-of-week is `?`"),
        ("0 0/60 * * * ?", "the step must be from 1 to 59"),
        ("0 0 0 1-5W * ?", "only with a single day"),
        ("0 0 0 L, * ?", "the day-of-month field"),
        ("0 0 0 ? * 2,6L", "join several expressions with `|`"),
        ("0 0 0 L-31 * ?", "n from 0 to 30"),
        ("0 0 0 ? * MON-FRI/2", "Quartz ignores a step after a name"),
        ("0 0 30 2 *", "does not exist in any of the selected months"),
        ("0 0 1 * * ？", "`？` is not a valid character"),
        ("@reboot", "the short forms are"),
        ("@daily|", "it has 0 fields"),
    ] {
        let error = Schedule::parse(&[expression]).unwrap_err();
        assert!(error.0.contains(expected_error), "{error}");
    }
    assert!(Schedule::parse(&[""; 0]).is_err());
}

#[test]
fn quartz_accepts_long_names_and_a_step_beyond_its_range() {
    let list_times = |text: &str| {
        let schedule = Schedule::parse(&[text]).unwrap();
        let find_next = |instant: &Timestamp| schedule.find_next_fire_time(*instant, &TimeZone::UTC);
        Vec::from_iter(std::iter::successors(Some(Timestamp::UNIX_EPOCH), find_next).take(30))
    };
    assert_eq!(list_times("0 5-59/60 0 ? sept,July Monday-TUES"), list_times("0 5 0 ? SEP,JUL MON-TUE"));
    assert_eq!(list_times("0 0 0 ? * FRIDAY#2"), list_times("0 0 0 ? * FRI#2"));
}
