//! A model-based test: random operator actions and faults, after which each logical run must have taken effect once.
//! `docs/faults.md` describes the method.

mod command;
mod deployment;
mod generator;
mod history;
mod invariants;
mod model;
mod sequence;
mod target;

use deployment::{Broker, Deployment, Store};
use invariants::ViolationKind;
use sequence::{Sequence, Statistics};

use super::fixture::{SEED, is_long_form};

const ACTIONS_PER_SEQUENCE: usize = 40;
/// A command on SQS takes about a second.
const ACTIONS_PER_SEQUENCE_ON_SQS: usize = 20;
/// The most sequences in which the test without shared receipts must find a duplicate.
const MAX_SEQUENCES_UNTIL_DUPLICATE: usize = 40;

/// The first sequence has the seed `SQLSTAMP_FAULT_SEED`, so the seed that a failure prints repeats its sequence.
fn derive_seed(index: usize) -> u64 {
    SEED.wrapping_add(index as u64)
}

/// Runs one sequence, or `long_form_action_count` actions in the long form.
fn check_random_sequences(broker: Broker, store: Store, long_form_action_count: usize) {
    let action_count = if matches!(broker, Broker::Sqs) { ACTIONS_PER_SEQUENCE_ON_SQS } else { ACTIONS_PER_SEQUENCE };
    let sequence_count = if is_long_form() { long_form_action_count / action_count } else { 1 };
    let (mut deployment, mut statistics) = (Deployment::create(broker, store, ""), Statistics::default());
    let mut violations = Vec::new();
    for index in 0..sequence_count {
        violations.extend(Sequence::new(&mut deployment, &mut statistics, derive_seed(index), index).run(action_count));
        println!("{broker:?} broker, {store:?} store: sequence {} of {sequence_count} has ended", index + 1);
    }
    statistics.add("dropped replies", deployment.count_dropped_replies() as usize);
    println!("{broker:?} broker, {store:?} store, seed {}: {:?}", *SEED, statistics.0);
    assert!(violations.is_empty(), "{violations:?}");
    assert!(statistics.get("effective actions") * 4 >= statistics.get("actions"), "too few actions changed anything");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn invariants_hold_on_the_embedded_queue_and_store() {
    check_random_sequences(Broker::Embedded, Store::Embedded, 2800);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn invariants_hold_on_the_embedded_queue_and_postgres_store() {
    check_random_sequences(Broker::Embedded, Store::Postgres, 2400);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn invariants_hold_on_rabbitmq_and_the_embedded_store() {
    check_random_sequences(Broker::RabbitMq, Store::Embedded, 2200);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn invariants_hold_on_rabbitmq_and_the_postgres_store() {
    check_random_sequences(Broker::RabbitMq, Store::Postgres, 2000);
}

#[test]
#[ignore = "needs moto and PostgreSQL"]
fn invariants_hold_on_sqs_and_the_embedded_store() {
    check_random_sequences(Broker::Sqs, Store::Embedded, 300);
}

#[test]
#[ignore = "needs moto and PostgreSQL"]
fn invariants_hold_on_sqs_and_the_postgres_store() {
    check_random_sequences(Broker::Sqs, Store::Postgres, 300);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_shared_receipts_the_invariant_check_finds_a_duplicate() {
    let mut deployment = Deployment::create(Broker::Embedded, Store::Embedded, "no_shared_receipts");
    let mut statistics = Statistics::default();
    let has_duplicate = (0..MAX_SEQUENCES_UNTIL_DUPLICATE).any(|index| {
        let violations =
            Sequence::new(&mut deployment, &mut statistics, derive_seed(index), index).run(ACTIONS_PER_SEQUENCE);
        violations.iter().any(|violation| violation.kind == ViolationKind::DuplicateEffect)
    });
    assert!(has_duplicate, "no duplicate in {} actions", statistics.get("actions"));
}
