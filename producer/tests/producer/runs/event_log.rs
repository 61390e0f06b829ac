//! Applying reports to a run's event log.

use std::time::Duration;

use shared::protocol::report::{Event, Report};
use sqlstamp_producer::limits::MAX_RETAINED_ATTEMPTS;
use sqlstamp_producer::model::{RunEvent, RunEventLog, RunState};

use super::fixture::{build_report, dead_event, parse_time, success_event};

fn report_at(redrive_count: u32, attempt: u32, second: u64, event: Event) -> Report {
    build_report("t@x", redrive_count, attempt, parse_time("00:00") + Duration::from_secs(second), event)
}

fn retrying_event() -> Event {
    Event::Retrying { error: "busy".into(), next_at: parse_time("01:00") }
}

fn build_log<'a>(reports: impl IntoIterator<Item = &'a Report>) -> RunEventLog {
    let mut log = RunEventLog::default();
    for report in reports {
        log.apply(RunEvent::from_report(report));
    }
    log
}

#[test]
fn result_is_independent_of_order_and_repetition() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut reports = Vec::new();
        for _ in 0..random.usize(1..14) {
            let duplicate = Event::Succeeded { result: Default::default(), is_duplicate: true };
            let running = Event::Running { row_count: random.u64(..3) };
            let common = [running, retrying_event(), retrying_event(), dead_event(), Event::Released, Event::Redriven];
            let event = match random.u8(..5) {
                0 => random.choice([success_event(), duplicate, Event::Cancelled, Event::Purged]),
                _ => random.choice(common),
            };
            let attempt = random.choice([0, 1, 1, 2, 3, MAX_RETAINED_ATTEMPTS + 1, MAX_RETAINED_ATTEMPTS + 2]).unwrap();
            reports.push(report_at(random.u32(..3), attempt, random.u64(..4), event.unwrap()));
        }
        let mut expected = build_log(&reports);
        let has_succeeded = reports.iter().any(|report| matches!(report.event, Event::Succeeded { .. }));
        assert_eq!(expected.state() == Some(RunState::Succeeded), has_succeeded);
        assert!(
            reports.iter().all(|report| !expected.apply(RunEvent::from_report(report))),
            "a repeated report changed the log"
        );
        for _ in 0..5 {
            reports.push(random.choice(&reports).unwrap().clone());
            random.shuffle(&mut reports);
            assert_eq!(build_log(&reports), expected);
        }
    }
}

#[test]
fn state_and_attempt_count_follow_each_event() {
    let cases = [
        (report_at(0, 1, 0, Event::Running { row_count: 0 }), RunState::Running, 1),
        (report_at(0, 1, 1, Event::Released), RunState::Queued, 0),
        (report_at(0, 1, 2, Event::Running { row_count: 0 }), RunState::Running, 1),
        (report_at(0, 1, 3, retrying_event()), RunState::Retrying, 1),
        (report_at(0, 2, 4, dead_event()), RunState::Dead, 2),
        (report_at(1, 0, 5, Event::Redriven), RunState::Queued, 2),
        (report_at(1, 1, 6, dead_event()), RunState::Dead, 3),
        (report_at(1, 0, 7, Event::Purged), RunState::Purged, 3),
        (report_at(2, 1, 8, success_event()), RunState::Succeeded, 4),
        (report_at(2, 1, 9, dead_event()), RunState::Succeeded, 4),
        (report_at(3, 0, 9, Event::Redriven), RunState::Succeeded, 4),
    ];
    let mut log = RunEventLog::default();
    for (report, state, attempts) in cases {
        log.apply(RunEvent::from_report(&report));
        assert_eq!((log.state(), log.attempt_count()), (Some(state), attempts), "after {report:?}");
    }
}

#[test]
fn all_attempts_are_counted_and_only_the_latest_retained() {
    let reports: Vec<Report> =
        (1..=500).map(|attempt| report_at(0, attempt, attempt.into(), retrying_event())).collect();
    let log = build_log(&reports);
    assert_eq!((log.attempt_count(), log.to_chronological().len()), (500, MAX_RETAINED_ATTEMPTS as usize));
}
