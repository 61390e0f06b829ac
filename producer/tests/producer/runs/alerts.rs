//! Raising alerts, and sending them from the alert outbox.

use std::time::Duration;

use serde_json::{Value, json};
use shared::protocol::report::{Event, Report};
use sqlstamp_producer::Context;
use sqlstamp_producer::alerts::{DispatchMode, dispatch_channel};
use sqlstamp_producer::commands::cancel::cancel_run;
use sqlstamp_producer::commands::pause::{pause_task, resume_task};
use sqlstamp_producer::commands::rewind::rewind_tasks;
use sqlstamp_producer::engine::reports::record_reports;
use sqlstamp_producer::queries::alert_channels::list_channel_statuses;
use sqlstamp_producer::queries::runs::get_run;
use sqlstamp_producer::scheduler::backlog_monitor::BacklogMonitor;
use sqlstamp_producer::scheduler::cron_alerts::{update_broken_alerts, update_clock_alerts};
use sqlstamp_producer::scheduler::deadline_monitor::{check_deadlines, update_deadline_cursors};
use testkit::MockHttpServer;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    dead_run_and_its_recovery_are_alerted_once,
    redrive_that_dies_again_is_alerted_again,
    skipped_child_is_alerted_on_matching_channels,
    burst_of_alerts_becomes_one_digest,
    failed_delivery_is_retried_with_the_same_digest,
    two_schedulers_send_each_digest_once,
    digest_is_sent_after_a_crashed_schedulers_claim_expires,
    deadlines_cover_runs_that_never_start_or_never_exist,
    deadlines_ignore_pauses_and_cover_triggers,
    deadlines_follow_the_cron_of_their_time,
    broken_task_is_alerted_once_until_it_is_fixed,
    cursor_ahead_of_the_clock_is_alerted_until_it_is_rewound,
    only_a_growing_backlog_is_alerted,
    broken_channel_keeps_its_last_valid_config,
);

struct AlertFixture {
    fixture: Fixture,
    receiver: MockHttpServer,
    settings: String,
}

impl AlertFixture {
    /// `tasks` may end with further channels, in which `URL` stands for the mock server's URL.
    async fn new(store: StoreKind, now: &str, tasks: &str) -> Self {
        let receiver = MockHttpServer::start();
        let settings = format!("{tasks}\n[alerts.ops]\nurl = 'URL/ops'").replace("URL", receiver.url());
        let fixture = Fixture::with_scheduler(store, now, &settings).await;
        update_deadline_cursors(&fixture.context, fixture.now).await.unwrap();
        Self { fixture, receiver, settings }
    }

    /// Advances the clock by `seconds`, dispatches what is due, and returns the request bodies.
    async fn take_messages_after(&mut self, seconds: u64) -> Vec<Value> {
        self.fixture.now += Duration::from_secs(seconds);
        dispatch_due(&self.fixture.context, &self.fixture).await;
        self.receiver.take_requests().into_iter().map(|request| request.body).collect()
    }

    /// Sends all pending alerts, and returns the kind and the run id or task of each.
    async fn flush_alerts(&mut self) -> Vec<String> {
        dispatch_all(&self.fixture.context, DispatchMode::Flush, self.fixture.now).await;
        let alerts =
            self.receiver.take_requests().into_iter().flat_map(|sent| sent.body["alerts"].as_array().unwrap().clone());
        let get_subject = |alert: &Value| alert["run"].as_str().or(alert["task"].as_str()).unwrap().to_owned();
        alerts.map(|alert| format!("{} {}", alert["cause"].as_str().unwrap(), get_subject(&alert))).collect()
    }

    async fn take_deadline_alerts_at(&mut self, now: &str) -> Vec<String> {
        self.fixture.advance_to(now).await;
        while check_deadlines(&self.fixture.context, self.fixture.now).await.unwrap() > 0 {}
        self.flush_alerts().await
    }
}

async fn dispatch_due(context: &Context, fixture: &Fixture) {
    dispatch_all(context, DispatchMode::WhenDue, fixture.now).await;
}

async fn dispatch_all(context: &Context, mode: DispatchMode, now: jiff::Timestamp) {
    for channel in context.definitions().channels.alerts.keys() {
        dispatch_channel(context, channel, mode, now).await.unwrap();
    }
}

fn describe_alert(kind: &str, task: &str, at: &str) -> String {
    format!("{kind} {}", run_id(task, at))
}

async fn dead_run_and_its_recovery_are_alerted_once(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "load: enabled = true").await;
    for at in ["08:00:00", "09:00:00", "10:00:00", "11:00:00"] {
        alerts.fixture.trigger("load", at).await;
    }
    alerts.fixture.report_event(&run_id("load", "09:00:00"), dead_event()).await;
    alerts.fixture.report_event(&run_id("load", "09:00:00"), dead_event()).await;
    assert!(alerts.take_messages_after(1).await.is_empty());
    let sent = alerts.take_messages_after(1).await;
    assert_eq!(sent[0]["text"], "[sqlstamp one] load is dead\nload@2027-02-10T09:00:00Z is dead: no such table");
    for at in ["08:00:00", "10:00:00", "11:00:00"] {
        alerts.fixture.report_event(&run_id("load", at), success_event()).await;
    }
    assert!(alerts.take_messages_after(3).await.is_empty(), "the minimum interval has not passed");
    assert_eq!(alerts.flush_alerts().await, [describe_alert("recovered", "load", "10:00:00")]);
}

async fn redrive_that_dies_again_is_alerted_again(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "load: enabled = true").await;
    let (run, now) = (run_id("load", "09:00:00"), alerts.fixture.now);
    alerts.fixture.trigger("load", "09:00:00").await;
    alerts.fixture.report_event(&run, dead_event()).await;
    for (redrive_count, end) in [(1, dead_event()), (2, success_event())] {
        let reports = [
            build_report(&run, redrive_count, 0, now, Event::Redriven),
            build_report(&run, redrive_count, 1, now, end),
        ];
        record_reports(&alerts.fixture.context, &reports, now).await.unwrap();
    }
    assert_eq!(
        alerts.flush_alerts().await,
        ["dead", "dead", "recovered"].map(|kind| describe_alert(kind, "load", "09:00:00"))
    );
}

async fn skipped_child_is_alerted_on_matching_channels(store: StoreKind) {
    let tasks = "load: enabled = true\nsum_up: after = 'load'
        [alerts.sums]\nurl = 'URL/sums'\ntasks = 'sum_*'\non = ['skipped', 'dead']
        [alerts.dead_runs]\nurl = 'URL/dead_runs'\non = 'dead'
        [alerts.loads]\nurl = 'URL/loads'\ntasks = ['load']";
    let mut alerts = AlertFixture::new(store, "12:00:00", tasks).await;
    alerts.fixture.trigger("load", "09:00:00").await;
    cancel_run(&alerts.fixture.context, &run_id("load", "09:00:00"), alerts.fixture.now).await.unwrap();
    alerts.fixture.now = parse_time("12:00:05");
    dispatch_due(&alerts.fixture.context, &alerts.fixture).await;
    let sent = alerts.receiver.take_requests();
    assert_eq!(sent.iter().map(|request| &*request.uri).collect::<Vec<_>>(), ["/ops", "/sums"]);
    assert_eq!(sent[1].body["alerts"][0]["detail"], "its parent load@2027-02-10T09:00:00Z was cancelled");
    assert!(alerts.flush_alerts().await.is_empty());
}

async fn burst_of_alerts_becomes_one_digest(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "").await;
    for batch in 0..10 {
        let now = alerts.fixture.now;
        let build_dead_report =
            |index: u32| build_report(&format!("任务{}@{batch}-{index}", index % 200), 0, 1, now, dead_event());
        record_reports(&alerts.fixture.context, &(0..1000).map(build_dead_report).collect::<Vec<Report>>(), now)
            .await
            .unwrap();
        assert!(alerts.take_messages_after(1).await.is_empty());
    }
    let sent = alerts.take_messages_after(1).await;
    assert_eq!((sent.len(), &sent[0]["counts"]), (1, &json!({"dead": 10_000})));
    let text = sent[0]["text"].as_str().unwrap();
    assert!(text.len() <= 2048 && text.starts_with("[sqlstamp one] 10000 dead\n任务0: 50 dead\n"), "{text}");
    assert!(alerts.flush_alerts().await.is_empty());
}

async fn failed_delivery_is_retried_with_the_same_digest(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "load: enabled = true").await;
    alerts.receiver.set_response(503, "maintenance");
    alerts.fixture.trigger("load", "09:00:00").await;
    alerts.fixture.report_event(&run_id("load", "09:00:00"), dead_event()).await;
    let rejected = alerts.take_messages_after(2).await;
    assert!(alerts.take_messages_after(1).await.is_empty());
    let status = list_channel_statuses(&alerts.fixture.context).await.unwrap().remove(0);
    assert_eq!((status.pending_count, status.error.as_deref()), (1, Some("HTTP 503 Service Unavailable: maintenance")));

    alerts.fixture.context = alerts.fixture.open_second_context("one", &alerts.settings);
    alerts.receiver.set_response(200, "");
    assert_eq!((rejected.len(), alerts.take_messages_after(60).await), (1, rejected));
    assert!(alerts.flush_alerts().await.is_empty());
}

async fn two_schedulers_send_each_digest_once(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "").await;
    let second = alerts.fixture.open_second_context("one", &alerts.settings);
    for index in 0..10 {
        record_reports(
            &second,
            &[build_report(&format!("a@{index}"), 0, 1, alerts.fixture.now, dead_event())],
            alerts.fixture.now,
        )
        .await
        .unwrap();
        alerts.fixture.now += Duration::from_secs(120);
        tokio::join!(dispatch_due(&alerts.fixture.context, &alerts.fixture), dispatch_due(&second, &alerts.fixture));
        assert_eq!(alerts.receiver.take_requests().len(), 1);
    }
}

async fn digest_is_sent_after_a_crashed_schedulers_claim_expires(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "").await;
    let unresponsive = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let crashing = alerts
        .fixture
        .open_second_context("one", &format!("[alerts.ops]\nurl = 'http://{}'", unresponsive.local_addr().unwrap()));
    record_reports(&crashing, &[build_report("a@1", 0, 1, alerts.fixture.now, dead_event())], alerts.fixture.now)
        .await
        .unwrap();
    alerts.fixture.now = parse_time("12:00:02");
    tokio::select! {
        () = dispatch_due(&crashing, &alerts.fixture) => panic!("the server never responds"),
        _ = unresponsive.accept() => {}
    }
    assert!(alerts.take_messages_after(29).await.is_empty());
    assert_eq!(alerts.take_messages_after(1).await[0]["total"], 1);
}

async fn deadlines_cover_runs_that_never_start_or_never_exist(store: StoreKind) {
    let tasks = "load: cron = '0 * * * *', deadline = '10m'\nchild: after = 'load', deadline = '20m'";
    let mut alerts = AlertFixture::new(store, "08:30:00", tasks).await;
    assert!(alerts.take_deadline_alerts_at("09:09:59").await.is_empty());
    alerts.fixture.complete_all().await;
    assert!(alerts.take_deadline_alerts_at("10:09:59").await.is_empty());
    assert_eq!(alerts.take_deadline_alerts_at("10:10:00").await, [describe_alert("deadline", "load", "10:00:00")]);
    assert_eq!(alerts.take_deadline_alerts_at("10:25:00").await, [describe_alert("deadline", "child", "10:00:00")]);
    alerts.fixture.complete_all().await;
    assert_eq!(
        alerts.flush_alerts().await,
        ["load", "child"].map(|task| describe_alert("recovered", task, "10:00:00"))
    );

    pause_task(&alerts.fixture.context, "load", alerts.fixture.now).await.unwrap();
    update_deadline_cursors(&alerts.fixture.context, parse_time("11:05:00")).await.unwrap();
    assert_eq!(alerts.take_deadline_alerts_at("11:30:00").await, [describe_alert("deadline", "child", "11:00:00")]);
    assert!(get_run(&alerts.fixture.context, &run_id("child", "11:00:00")).await.is_err());
}

async fn deadlines_ignore_pauses_and_cover_triggers(store: StoreKind) {
    let tasks = "load: cron = '0 * * * *', deadline = '10m'\nmanual: deadline = '5m'";
    let mut alerts = AlertFixture::new(store, "08:30:00", tasks).await;
    pause_task(&alerts.fixture.context, "load", alerts.fixture.now).await.unwrap();
    assert!(alerts.take_deadline_alerts_at("09:05:00").await.is_empty());
    resume_task(&alerts.fixture.context, "load", alerts.fixture.now).await.unwrap();
    alerts.fixture.trigger("manual", "09:05:00").await;
    assert!(alerts.take_deadline_alerts_at("09:09:00").await.is_empty());
    alerts.fixture.advance_to("09:11:00").await;
    alerts.fixture.complete_all().await;
    assert_eq!(alerts.take_deadline_alerts_at("09:12:00").await, [describe_alert("deadline", "manual", "09:05:00")]);
}

async fn deadlines_follow_the_cron_of_their_time(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "05:00:00", "load: cron = '0 6 * * *', deadline = '1h'").await;
    alerts.fixture.advance_to("06:10:00").await;
    alerts.fixture.reload_tasks(&alerts.settings.replace("0 6 * * *", "30 6 * * *")).await;
    update_deadline_cursors(&alerts.fixture.context, alerts.fixture.now).await.unwrap();
    assert_eq!(alerts.take_deadline_alerts_at("12:00:00").await, [describe_alert("deadline", "load", "06:00:00")]);
}

async fn broken_task_is_alerted_once_until_it_is_fixed(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "load: cron = '0 * * * *'").await;
    let broken_settings = alerts.settings.replace("0 * * * *", "often");
    for (settings, expected) in [
        (broken_settings.clone(), vec!["broken load"]),
        (broken_settings, vec![]),
        (alerts.settings.clone(), vec!["recovered load"]),
    ] {
        alerts.fixture.context = alerts.fixture.open_second_context("one", &settings);
        update_broken_alerts(&alerts.fixture.context, alerts.fixture.now).await.unwrap();
        assert_eq!(alerts.flush_alerts().await, expected);
    }
}

async fn cursor_ahead_of_the_clock_is_alerted_until_it_is_rewound(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:10:00", "load: cron = '0 * * * *'\ndaily: cron = '0 0 * * *'").await;
    alerts.fixture.start_scheduler("14:10:00").await;
    alerts.fixture.start_scheduler("12:10:05").await;
    let (context, now) = (alerts.fixture.context.clone(), alerts.fixture.now);
    for expected in [vec!["clock load"], vec![]] {
        update_clock_alerts(&context, now).await.unwrap();
        assert_eq!(alerts.flush_alerts().await, expected);
    }
    rewind_tasks(&context, None, now).await.unwrap();
    update_clock_alerts(&context, now).await.unwrap();
    assert_eq!(alerts.flush_alerts().await, ["recovered load"]);
}

async fn only_a_growing_backlog_is_alerted(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "08:00:30", "load: cron = '* * * * *'").await;
    let (mut monitor, mut raised) = (BacklogMonitor::default(), Vec::new());
    // After an outage of 20 minutes, two runs end each minute; from 08:30 on, none does.
    alerts.fixture.start_scheduler("08:20:30").await;
    for minute in 21..40 {
        alerts.fixture.advance_to(&format!("08:{minute}:00")).await;
        monitor.check_backlogs(&alerts.fixture.context, alerts.fixture.now).await.unwrap();
        for _ in (0..2).filter(|_| minute < 30) {
            alerts.fixture.report_event(&alerts.fixture.take_run_ids().await[0], success_event()).await;
        }
        raised.extend(alerts.flush_alerts().await.into_iter().map(|alert| (minute, alert)));
    }
    assert_eq!(raised, [(33, "behind load".to_owned())]);
    alerts.fixture.complete_all().await;
    BacklogMonitor::default().check_backlogs(&alerts.fixture.context, alerts.fixture.now).await.unwrap();
    assert_eq!(alerts.flush_alerts().await, ["recovered load"]);
}

async fn broken_channel_keeps_its_last_valid_config(store: StoreKind) {
    let mut alerts = AlertFixture::new(store, "12:00:00", "load: enabled = true").await;
    alerts.fixture.reload_tasks("load: enabled = true\n[alerts.ops]\nurll = 'x'").await;
    alerts.fixture.trigger("load", "09:00:00").await;
    alerts.fixture.report_event(&run_id("load", "09:00:00"), dead_event()).await;
    assert_eq!(alerts.flush_alerts().await, [describe_alert("dead", "load", "09:00:00")]);
}
