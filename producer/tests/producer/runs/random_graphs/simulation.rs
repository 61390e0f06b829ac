//! Drives a scheduler through a scenario with an operator's random actions, and checks both properties.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use sqlstamp_producer::Error;
use sqlstamp_producer::commands::backfill::{BackfillRequest, create_backfill, plan_backfill};
use sqlstamp_producer::commands::rerun::rerun_runs;
use sqlstamp_producer::commands::rerun_downstream::{plan_stale_rerun, rerun_with_downstream, submit_rerun_plan};
use sqlstamp_producer::model::{Run, RunState};
use sqlstamp_producer::scheduler::heartbeat::Heartbeat;
use sqlstamp_producer::template::Params;

use super::calendar::{Cron, DAY, HOUR, Unit, to_timestamp};
use super::oracle::{Oracle, Row, Table};
use super::scenario::Scenario;
use super::worker::Worker;
use crate::runs::fixture::{Fixture, StoreKind};

const STEP_COUNT: i64 = 30;
const EVENT_COUNT: usize = 200;

pub struct Simulation {
    rng: Rng,
    scenario: Scenario,
    initial_settings: String,
    fixture: Fixture,
    oracle: Oracle,
    worker: Worker,
    /// Without a heartbeat, commands publish their runs at once.
    _heartbeat: Option<Heartbeat>,
}

impl Simulation {
    pub async fn start(store: StoreKind, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::generate(&mut rng);
        let initial_settings = scenario.format_settings();
        let fixture =
            Fixture::with_scheduler(store, &to_timestamp(scenario.start).to_string(), &initial_settings).await;
        let heartbeat = rng.bool().then(|| Heartbeat::new(fixture.context.clone()));
        if let Some(heartbeat) = &heartbeat {
            heartbeat.write(Some(to_timestamp(scenario.end + 9 * DAY))).await.unwrap();
        }
        let (oracle, worker) = (Oracle::new(&scenario), Worker::new(&scenario, &mut rng));
        Self { rng, scenario, initial_settings, fixture, oracle, worker, _heartbeat: heartbeat }
    }

    /// Returns the first violation of a property.
    pub async fn run(&mut self) -> Result<(), String> {
        let Scenario { start, end, .. } = self.scenario;
        for _ in 0..EVENT_COUNT {
            let time = self.rng.i64(start - DAY..end);
            self.insert_event(time);
        }
        while self.now() < end {
            let step_minutes = self.rng.i64(1..2 * (end - start) / STEP_COUNT / 60);
            // Every step ends half a minute after a possible fire time.
            let time = to_timestamp(end.min((self.now() / 60 + step_minutes) * 60 + 30)).to_string();
            if self.rng.u8(..8) == 0 {
                self.log(format!("the scheduler is down until {time}"));
                self.fixture.start_scheduler(&time).await;
            }
            self.fixture.advance_to(&time).await;
            self.drain().await;
            for _ in 0..self.rng.u8(..3) {
                self.perform_random_action().await;
            }
            if self.rng.bool() {
                self.drain().await;
            }
            self.check_tables(false).await?;
        }
        (self.worker.failure_rate, self.worker.delay_rate) = (0.0, 0.0);
        self.redrive_all().await;
        self.drain().await;
        self.check_tables(false).await?;
        self.rerun_stale().await;
        self.drain().await;
        self.check_tables(true).await
    }

    pub fn describe(&self) -> String {
        let mut settings = self.initial_settings.lines().take_while(|line| !line.starts_with("[datasources"));
        format!("from {}\n{}\n{}", to_timestamp(self.scenario.start), settings.join("\n"), self.worker.log.join("\n"))
    }

    fn now(&self) -> i64 {
        self.fixture.now.as_second()
    }

    fn log(&mut self, action: String) {
        self.worker.log.push(format!("{:.0}: {action}", self.fixture.now));
    }

    async fn drain(&mut self) {
        self.worker.drain(&mut self.fixture, &self.scenario, &mut self.oracle, &mut self.rng).await;
    }

    fn insert_event(&mut self, time: i64) {
        let amount = self.rng.i64(1..100_000);
        self.worker.warehouse.execute(&format!("insert into events values ({time}, {amount})"));
        self.oracle.events.push((time, amount));
    }

    async fn perform_random_action(&mut self) {
        match self.rng.u8(..12) {
            0..4 => self.load_late_event().await,
            4..6 => self.edit_cron().await,
            6..9 => self.redrive_all().await,
            9 => self.rerun_stale().await,
            _ => {
                let index = self.rng.usize(..self.scenario.tasks.len());
                let runs = self.list_newest_runs(index).await;
                let expected_state = if self.rng.bool() { RunState::Dead } else { RunState::Succeeded };
                if let Some(run) =
                    self.rng.choice(runs.values().filter(|run| run.state == expected_state).collect_vec())
                {
                    self.repeat_run(run).await;
                }
            }
        }
    }

    /// Inserts an event in the past, and repeats the runs of root tasks that have already loaded its time.
    async fn load_late_event(&mut self) {
        let max_age = if self.rng.bool() { self.now() - self.scenario.start + HOUR } else { DAY };
        let time = self.now() - self.rng.i64(0..max_age);
        self.log(format!("a late event for {}", to_timestamp(time)));
        self.insert_event(time);
        for index in self.scenario.tasks.iter().positions(|task| task.parents.is_empty()).collect_vec() {
            let (runs, table) = (self.list_newest_runs(index).await, self.read_table(index));
            for (fire_time, _) in table.iter().filter(|(_, row)| (row.data_start..row.data_end).contains(&time)) {
                // A run in another state is going to execute, at the latest after a redrive.
                if runs[fire_time].state == RunState::Succeeded {
                    self.repeat_run(&runs[fire_time]).await;
                }
            }
        }
    }

    /// Repeats or replaces `run` with one of the four commands that can.
    async fn repeat_run(&mut self, run: &Run) {
        let (uses_backfill, downstream) = (self.rng.bool(), self.rng.u8(..3) == 0);
        self.log(format!("repeat {} ({}), backfill: {uses_backfill}, downstream: {downstream}", run.id, run.state));
        let (context, now, ids) = (&self.fixture.context, self.fixture.now, [run.id.clone()]);
        let result = match (uses_backfill, downstream) {
            (true, _) => {
                let (task, time) = (run.task.clone(), run.scheduled_for.to_string());
                let request = BackfillRequest {
                    task,
                    from: time.clone(),
                    to: time,
                    rerun: true,
                    downstream,
                    ..Default::default()
                };
                create_backfill(context, &plan_backfill(context, request, now).unwrap(), now).await.map(drop)
            }
            (false, true) => rerun_with_downstream(context, &ids, &Params::new(), now).await.map(drop),
            (false, false) => rerun_runs(context, &ids, &Params::new(), now).await.map(drop),
        };
        let result = match result {
            // `rerun --downstream` refuses while a downstream run is executing.
            Err(Error::Conflict(_)) if downstream => rerun_runs(context, &ids, &Params::new(), now).await.map(drop),
            result => result,
        };
        match result {
            Err(Error::Conflict(message)) => self.log(message),
            result => result.unwrap(),
        }
    }

    async fn edit_cron(&mut self) {
        let indexes = self.scenario.tasks.iter().positions(|task| task.find_followed_parent().is_none()).collect_vec();
        let index = self.rng.choice(indexes).unwrap();
        // Such an edit can add a run to the window of a child that has already succeeded, which no oracle can foresee.
        let has_children =
            self.scenario.tasks.iter().flat_map(|task| &task.parents).any(|(parent, _)| *parent == index);
        if has_children && !self.oracle.has_fired(index, self.now()) {
            return;
        }
        let task = &self.scenario.tasks[index];
        let new_unit = Unit::ALL[self.scenario.base_unit as usize + self.rng.usize(..2)];
        let cron = Cron::generate(if task.may_change_unit { new_unit } else { task.cron.unit }, &mut self.rng);
        self.log(format!("the cron of t{index} becomes {}", cron.format_expression()));
        self.oracle.edit_cron(&self.scenario, index, cron, self.fixture.now.as_second());
        self.scenario.tasks[index].cron = cron;
        self.fixture.reload_tasks(&self.scenario.format_settings()).await;
    }

    async fn redrive_all(&mut self) {
        self.log("dlq redrive --all".into());
        self.fixture.redrive_all().await;
    }

    async fn rerun_stale(&mut self) {
        self.log("rerun --stale".into());
        let (context, now) = (&self.fixture.context, self.fixture.now);
        submit_rerun_plan(context, &plan_stale_rerun(context, &[], now).await.unwrap(), now).await.unwrap();
    }

    /// Returns the runs of the task `index` by fire time, each list in the order of creation.
    async fn list_runs(&self, index: usize) -> BTreeMap<i64, Vec<Run>> {
        let runs = self.fixture.list_runs(&format!("t{index}")).await;
        runs.into_iter().into_group_map_by(|run| run.scheduled_for.as_second()).into_iter().collect()
    }

    async fn list_newest_runs(&self, index: usize) -> BTreeMap<i64, Run> {
        let select_newest = |runs: Vec<Run>| runs.into_iter().rfind(|run| run.state != RunState::Purged);
        self.list_runs(index).await.into_iter().filter_map(|(time, runs)| Some((time, select_newest(runs)?))).collect()
    }

    fn read_table(&mut self, index: usize) -> Table {
        let rows = self.worker.warehouse.query_rows(&format!("select * from t{index}")).into_iter().map(|row| {
            let [fire_time, data_start, data_end, checksum] =
                row.into_iter().map(|cell| cell.unwrap().parse().unwrap()).collect_array().unwrap();
            (fire_time, Row { data_start, data_end, checksum: Some(checksum) })
        });
        rows.collect()
    }

    /// Compares the rows of the runs that have succeeded and are not stale with the oracle's. If `is_final`, compares
    /// all rows, and no run may be stale.
    async fn check_tables(&mut self, is_final: bool) -> Result<(), String> {
        let expected_tables = self.oracle.compute_tables(&self.scenario, self.now(), is_final);
        for (index, expected_table) in expected_tables.iter().enumerate() {
            let (runs_by_time, actual_table) = (self.list_runs(index).await, self.read_table(index));
            for time in expected_table.keys().chain(runs_by_time.keys()).unique() {
                let runs = runs_by_time.get(time).map_or(&[][..], Vec::as_slice);
                let is_stale = runs.iter().any(Run::is_stale);
                let is_trusted = !is_stale && runs.iter().any(|run| run.state == RunState::Succeeded);
                let (actual, expected) =
                    (actual_table.get(time), expected_table.get(time).filter(|row| row.checksum.is_some()));
                if ((is_trusted || is_final) && actual != expected) || (is_final && is_stale) {
                    let format_run =
                        |run: &Run| format!("{} {} stale={} {:?}", run.id, run.state, run.is_stale(), run.reason);
                    return Err(format!(
                        "at {} (final: {is_final}), t{index} for {} has {actual:?}, expected {expected:?}; its runs: {}",
                        self.fixture.now,
                        to_timestamp(*time),
                        runs.iter().map(format_run).join(", ")
                    ));
                }
            }
        }
        Ok(())
    }
}
