//! A project with a manual clock, whose scheduler steps are called directly.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use shared::broker::{DeadLetterSelector, OutgoingMessage, Queue, QueueName};
use shared::dead_letter::{DeadLetter, list_dead_letters};
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use shared::protocol::report::{Event, Report, RunResult};
use sqlstamp_producer::commands::SubmittedRuns;
use sqlstamp_producer::commands::backfill::{BackfillRequest, BackfillResult, create_backfill, plan_backfill};
use sqlstamp_producer::commands::dead_letters::{
    DeadLetterAction, DeadLetterActionResult, DeadLetterTarget, apply_action, purge_resolved_dead_letters,
};
use sqlstamp_producer::commands::rerun::rerun_runs;
use sqlstamp_producer::commands::trigger::{TriggerBatcher, TriggerRequest, trigger_tasks};
use sqlstamp_producer::engine::outbox::relay_batch;
use sqlstamp_producer::engine::reports::{QueueProgress, record_reports};
use sqlstamp_producer::model::{Run, RunState};
use sqlstamp_producer::queries::runs::{RunFilter, get_run, list_runs};
use sqlstamp_producer::scheduler::cron_scheduler::CronScheduler;
use sqlstamp_producer::scheduler::heartbeat::Heartbeat;
use sqlstamp_producer::scheduler::timers::{process_due_timers, reevaluate_pending_runs};
use sqlstamp_producer::template::Param;
use sqlstamp_producer::{Context, Definitions, Result};
use tempfile::TempDir;
use testkit::Database;

#[derive(Clone, Copy)]
pub enum StoreKind {
    Sqlite,
    Postgres,
    PgBouncer,
}

pub struct TakenDelivery {
    pub body: bytes::Bytes,
    pub headers: Headers,
}

pub struct Fixture {
    pub context: Context,
    pub now: Timestamp,
    /// What a report consumer would have accumulated from the fixture's reports.
    pub queue_progress: Mutex<QueueProgress>,
    cron: Option<CronScheduler>,
    directory: TempDir,
    database: Option<Database>,
}

/// Parses an RFC 3339 timestamp, or a time of day on 2027-02-10 in UTC.
pub fn parse_time(text: &str) -> Timestamp {
    text.parse().or_else(|_| format!("2027-02-10T{text}Z").parse()).unwrap()
}

pub fn run_id(task: &str, at: &str) -> String {
    format!("{task}@{}", parse_time(at))
}

pub fn success_event() -> Event {
    Event::Succeeded { result: RunResult::from_rows_affected(1), is_duplicate: false }
}

pub fn dead_event() -> Event {
    Event::Dead { error: "no such table".into() }
}

/// Builds a worker's report. The task is the part of `id` before `@`.
pub fn build_report(id: &str, redrive_count: u32, attempt: u32, at: Timestamp, event: Event) -> Report {
    Report {
        id: id.to_owned(),
        task: id.split('@').next().unwrap().to_owned(),
        scheduled_for: None,
        redrive_count,
        attempt,
        started_at: Some(at),
        at,
        worker: Some("test".into()),
        body: None,
        committed_at: None,
        committed_by: None,
        is_in_doubt: false,
        event,
    }
}

/// Expands each line `KEY: TOML_PAIRS` of `tasks` into a task, with a default for `sql`. Other lines are copied.
fn format_settings(project: &str, tasks: &str, database: Option<&Database>) -> String {
    let store = database.map_or(String::new(), |database| format!("store = '{}'", database.url()));
    let expand_line = |line: &str| match line.split_once(": ") {
        Some((key, pairs)) if pairs.contains("sql =") => format!("{key} = {{ datasource = 'db', {pairs} }}\n"),
        Some((key, pairs)) => format!("{key} = {{ datasource = 'db', sql = 'select {{@date_timestamp}}', {pairs} }}\n"),
        None => format!("{line}\n"),
    };
    let tasks: String = tasks.lines().map(str::trim).map(expand_line).collect();
    format!("name = '{project}'\n{store}\n[datasources.db]\nurl = 'postgres://unused'\n[tasks]\n{tasks}")
}

impl Fixture {
    /// Creates the project `one`. See `format_settings` for the format of `tasks`.
    pub fn new(store: StoreKind, now: &str, tasks: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let database = match store {
            StoreKind::Sqlite => None,
            StoreKind::Postgres => Some(Database::postgres()),
            StoreKind::PgBouncer => Some(Database::pgbouncer()),
        };
        let path = directory.path().join("sqlstamp.toml");
        std::fs::write(&path, format_settings("one", tasks, database.as_ref())).unwrap();
        let definitions = Definitions::load(&path).unwrap();
        assert_eq!(definitions.errors().next(), None);
        let context = Context::open(definitions).unwrap();
        Self { context, now: parse_time(now), queue_progress: Mutex::default(), cron: None, directory, database }
    }

    /// Creates the project, and starts a scheduler at `now`.
    pub async fn with_scheduler(store: StoreKind, now: &str, tasks: &str) -> Self {
        let mut fixture = Self::new(store, now, tasks);
        fixture.start_scheduler(now).await;
        fixture
    }

    pub fn settings_path(&self) -> PathBuf {
        self.directory.path().join("sqlstamp.toml")
    }

    /// Opens the same store with other settings, as a second process would.
    pub fn open_second_context(&self, project: &str, tasks: &str) -> Context {
        let path = self.directory.path().join("second.toml");
        std::fs::write(&path, format_settings(project, tasks, self.database.as_ref())).unwrap();
        Context::open(Definitions::load(&path).unwrap()).unwrap()
    }

    pub fn connect_to_store(&self) -> testkit::Session {
        let sqlite_url = format!("sqlite://{}", self.directory.path().join(".sqlstamp/store.db").display());
        testkit::Session::connect(self.database.as_ref().map_or(&sqlite_url, Database::url))
    }

    /// Sets the clock to `now`, and does what a scheduler does at startup.
    pub async fn start_scheduler(&mut self, now: &str) {
        self.now = parse_time(now);
        self.cron = Some(CronScheduler::load_schedules(&self.context, self.now, self.now).await.unwrap());
        reevaluate_pending_runs(&self.context, self.now).await.unwrap();
        self.fire_due_tasks().await;
    }

    /// Replaces the tasks in the settings file, and applies them as a reload does.
    pub async fn reload_tasks(&mut self, tasks: &str) {
        std::fs::write(self.settings_path(), format_settings("one", tasks, self.database.as_ref())).unwrap();
        self.context.set_definitions(self.context.definitions().reload(self.now).unwrap());
        self.start_scheduler(&self.now.to_string()).await;
    }

    /// Advances the clock to `end`, firing each schedule on time, then processes the due timers.
    pub async fn advance_to(&mut self, end: &str) {
        let end = parse_time(end);
        if let Some(cron) = &mut self.cron {
            cron.refresh_schedules(&self.context, self.now).await.unwrap();
        }
        while let Some(fire_time) =
            self.cron.as_ref().and_then(CronScheduler::next_fire_time).filter(|time| *time <= end)
        {
            self.now = fire_time;
            self.fire_due_tasks().await;
        }
        self.now = end;
        while process_due_timers(&self.context, self.now).await.unwrap() > 0 {}
    }

    async fn fire_due_tasks(&mut self) {
        let cron = self.cron.as_mut().unwrap();
        while cron.next_fire_time().is_some_and(|time| time <= self.now) {
            cron.fire_due_tasks(&self.context, self.now).await.unwrap();
        }
    }

    /// Triggers the space-separated `tasks`. Each of `params` is `NAME=VALUE`.
    pub async fn try_trigger(&self, tasks: &str, at: Option<&str>, params: &[&str]) -> Result<SubmittedRuns> {
        let request = TriggerRequest {
            tasks: tasks.split(' ').map(Into::into).collect(),
            at: at.map(|at| parse_time(at).to_string()),
            params: params.iter().map(|param| Param::parse_assignment(param).unwrap()).collect(),
            ..TriggerRequest::default()
        };
        trigger_tasks(&self.context, &TriggerBatcher::default(), &request, self.now).await
    }

    pub async fn trigger(&self, tasks: &str, at: &str) {
        self.try_trigger(tasks, Some(at), &[]).await.unwrap();
    }

    pub async fn backfill(&self, task: &str, from: &str, to: &str, parallel: u32, rerun: bool) -> BackfillResult {
        let (task, from, to) = (task.into(), parse_time(from).to_string(), parse_time(to).to_string());
        let request =
            BackfillRequest { task, from, to, parallel: parallel.try_into().ok(), rerun, ..Default::default() };
        let plan = plan_backfill(&self.context, request, self.now).unwrap();
        create_backfill(&self.context, &plan, self.now).await.unwrap()
    }

    /// Returns the id of the new run.
    pub async fn rerun(&self, id: &str) -> String {
        rerun_runs(&self.context, &[id.into()], &Default::default(), self.now).await.unwrap().runs.remove(0).run.id
    }

    /// Publishes the outbox, then removes and returns everything in the default work queue.
    pub async fn take_deliveries(&self) -> Vec<TakenDelivery> {
        while relay_batch(&self.context, self.now).await.unwrap() > 0 {}
        let browser = self.context.broker().unwrap().browse(&Queue::Work(QueueName::default())).await.unwrap();
        let mut taken = Vec::new();
        loop {
            let batch = browser.receive(Duration::ZERO).await.unwrap();
            if batch.is_empty() {
                browser.close().await.unwrap();
                return taken;
            }
            for delivery in &batch {
                taken.push(TakenDelivery { body: delivery.body.clone(), headers: delivery.headers.clone() });
            }
            browser.ack(batch).await.unwrap();
        }
    }

    pub async fn take_messages(&self) -> Vec<Message> {
        self.take_deliveries().await.iter().map(|delivery| Message::decode(&delivery.body).unwrap()).collect()
    }

    pub async fn take_run_ids(&self) -> Vec<String> {
        self.take_messages().await.into_iter().map(|message| message.id).collect()
    }

    /// Does what a worker does when the published runs die, and records the reports. Returns the ids in order.
    pub async fn dead_letter_published_runs(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for delivery in self.take_deliveries().await {
            let id = Message::decode(&delivery.body).unwrap().id;
            let letter = OutgoingMessage::new(Queue::DeadLetter, delivery.body, delivery.headers);
            self.context.broker().unwrap().publish(&[letter]).await.unwrap();
            self.report_event(&id, dead_event()).await;
            ids.push(id);
        }
        ids
    }

    /// Lists the dead letters that are left after the scheduler has purged the resolved ones.
    pub async fn list_dead_letter_ids(&self) -> Vec<String> {
        purge_resolved_dead_letters(&self.context).await.unwrap();
        let mut ids = Vec::new();
        let collect_ids = |dead_letters: &[DeadLetter]| {
            ids.extend(dead_letters.iter().map(|dead_letter| dead_letter.id.clone()));
            Ok::<_, shared::Error>(ControlFlow::Continue(()))
        };
        list_dead_letters(&**self.context.broker().unwrap(), &DeadLetterSelector::All, collect_ids).await.unwrap();
        ids
    }

    pub async fn redrive_all(&self) -> DeadLetterActionResult {
        let target = DeadLetterTarget::Queue { task: None };
        apply_action(&self.context, DeadLetterAction::Redrive, &target, self.now).await.unwrap().into_result().unwrap()
    }

    /// Makes commands see a running scheduler, until the result is dropped or announces its stop.
    pub async fn start_heartbeat(&self) -> Heartbeat {
        let heartbeat = Heartbeat::new(self.context.clone());
        heartbeat.write(Some(self.now + Duration::from_hours(24))).await.unwrap();
        heartbeat
    }

    /// Reports `event` for the first attempt since the run's latest redrive.
    pub async fn report_event(&self, id: &str, event: Event) {
        let redrive_count = self.get_run(id).await.events.redrive_count();
        self.record_reports(&[build_report(id, redrive_count, 1, self.now, event)]).await;
    }

    /// Reports a success for each published run until no more are published. Returns the messages in order.
    pub async fn complete_all(&self) -> Vec<Message> {
        let mut completed = Vec::new();
        loop {
            let messages = self.take_messages().await;
            if messages.is_empty() {
                return completed;
            }
            let reports = messages.iter().map(|message| build_report(&message.id, 0, 1, self.now, success_event()));
            self.record_reports(&reports.collect::<Vec<_>>()).await;
            completed.extend(messages);
        }
    }

    pub async fn complete_all_ids(&self) -> Vec<String> {
        self.complete_all().await.into_iter().map(|message| message.id).collect()
    }

    pub async fn get_run(&self, id: &str) -> Run {
        get_run(&self.context, id).await.unwrap().run
    }

    /// Lists the runs of `task` in ascending order of scheduled time.
    pub async fn list_runs(&self, task: &str) -> Vec<Run> {
        let filter = RunFilter { task: Some(task.into()), ..RunFilter::default() };
        list_runs(&self.context, &filter, None, 1000).await.unwrap().runs.into_iter().rev().collect()
    }

    pub async fn list_states(&self, task: &str) -> Vec<RunState> {
        self.list_runs(task).await.iter().map(|run| run.state).collect()
    }

    pub async fn record_reports(&self, reports: &[Report]) {
        let recorded = record_reports(&self.context, reports, self.now).await.unwrap();
        self.queue_progress.lock().merge(recorded.queue_progress);
    }
}
