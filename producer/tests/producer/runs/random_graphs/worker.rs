//! A simulated worker. It executes messages on SQLite in random order, fails some, and delays its reports.

use std::collections::HashMap;

use fastrand::Rng;
use jiff::SignedDuration;
use shared::broker::{OutgoingMessage, Queue};
use shared::protocol::message::Message;
use shared::protocol::report::{Event, Report, RunResult, Winner};
use testkit::Session;

use super::oracle::Oracle;
use super::scenario::Scenario;
use crate::runs::fixture::{Fixture, TakenDelivery, build_report, dead_event, success_event};

pub struct Worker {
    pub warehouse: Session,
    /// The probability that an attempt dies.
    pub failure_rate: f64,
    /// The probability that a message stays unexecuted after a round.
    pub delay_rate: f64,
    /// One line for each run that died.
    pub log: Vec<String>,
    pending: Vec<(Message, TakenDelivery)>,
    /// The id of the run that committed each receipt.
    committed_ids: HashMap<String, String>,
}

impl Worker {
    pub fn new(scenario: &Scenario, rng: &mut Rng) -> Self {
        let mut warehouse = Session::connect("sqlite://:memory:");
        warehouse.execute(&scenario.format_schema());
        Self {
            warehouse,
            failure_rate: rng.choice([0.01, 0.03, 0.1]).unwrap(),
            delay_rate: rng.choice([0.0, 0.1, 0.3]).unwrap(),
            log: Vec::new(),
            pending: Vec::new(),
            committed_ids: HashMap::new(),
        }
    }

    /// Works in rounds until one executes nothing. Every executed message has been reported by then.
    pub async fn drain(&mut self, fixture: &mut Fixture, scenario: &Scenario, oracle: &mut Oracle, rng: &mut Rng) {
        let mut reports = Vec::new();
        loop {
            let deliveries = fixture.take_deliveries().await.into_iter();
            self.pending.extend(deliveries.map(|delivery| (Message::decode(&delivery.body).unwrap(), delivery)));
            // Ids have random suffixes, which must not affect the order.
            self.pending.sort_by_key(|(message, _)| (message.task.clone(), message.scheduled_for));
            rng.shuffle(&mut self.pending);
            let started = Vec::from_iter(self.pending.extract_if(.., |_| rng.f64() >= self.delay_rate));
            if started.is_empty() && reports.is_empty() {
                return;
            }
            let mut delayed_reports = Vec::new();
            for (message, delivery) in started {
                fixture.now += SignedDuration::from_millis(1);
                let mut report =
                    build_report(&message.id, delivery.headers.redrive_count, 1, fixture.now, success_event());
                self.execute_message(&message, &mut report, scenario, oracle, rng);
                if report.event == dead_event() {
                    self.log.push(format!("{} dies, in doubt: {}", message.id, report.is_in_doubt));
                    let letter = OutgoingMessage::new(Queue::DeadLetter, delivery.body, delivery.headers);
                    fixture.context.broker().unwrap().publish(&[letter]).await.unwrap();
                }
                if rng.u8(..8) == 0 { &mut delayed_reports } else { &mut reports }.push(report);
            }
            fixture.record_reports(&reports).await;
            reports = delayed_reports;
        }
    }

    /// Changes `report`, which is a plain success, if the outcome is another.
    fn execute_message(
        &mut self,
        message: &Message,
        report: &mut Report,
        scenario: &Scenario,
        oracle: &mut Oracle,
        rng: &mut Rng,
    ) {
        let task_index: usize = message.task[1..].parse().unwrap();
        let is_root = scenario.tasks[task_index].parents.is_empty();
        if rng.f64() < self.failure_rate {
            // Some runs die after their commit. A root does not, since nobody could tell which events it has seen.
            (report.event, report.is_in_doubt) = (dead_event(), !is_root && rng.u8(..3) == 0);
            if !report.is_in_doubt {
                return;
            }
        }
        match self.committed_ids.get(message.receipt_key()) {
            Some(_) if report.is_in_doubt => {}
            Some(winner_id) => {
                let result = RunResult::from_rows_affected(1);
                report.committed_by = (*winner_id != message.id).then(|| Winner {
                    run_id: winner_id.clone(),
                    is_same_work: true,
                    result: result.clone(),
                });
                let is_replaced_original = report.committed_by.is_some() && message.receipt_id.is_none();
                report.event =
                    if is_replaced_original { Event::Purged } else { Event::Succeeded { result, is_duplicate: true } };
            }
            None => {
                self.warehouse.execute(message.payload.sql().unwrap());
                self.committed_ids.insert(message.receipt_key().to_owned(), message.id.clone());
                let fire_time = message.scheduled_for.unwrap().as_second();
                oracle.visible_event_counts.insert((task_index, fire_time), oracle.events.len());
                report.committed_at = (!report.is_in_doubt).then_some(report.at);
            }
        }
    }
}
