//! A seeded property test of dependency windows, stale runs and edits of `cron`, on random task graphs.
//!
//! Two properties hold. At any time, a run that has succeeded and is not stale has the right result. After
//! `dlq redrive --all` and `rerun --stale`, every table equals a computation from scratch.
//!
//! `SQLSTAMP_GRAPH_SEEDS=100..200` selects other seeds. A failure prints the tasks and the operator's actions.

mod calendar;
mod oracle;
mod scenario;
mod simulation;
mod worker;

use std::ops::Range;

use super::fixture::StoreKind;

async fn check_seeds(store: StoreKind, default_seeds: Range<u64>) {
    let seeds = std::env::var("SQLSTAMP_GRAPH_SEEDS").map_or(default_seeds, |text| {
        let (start, end) = text.split_once("..").expect("a range such as 100..200");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let mut failed_seeds = Vec::new();
    for seed in seeds {
        let mut simulation = simulation::Simulation::start(store, seed).await;
        if let Err(violation) = simulation.run().await {
            eprintln!("seed {seed}: {violation}\n{}\n", simulation.describe());
            failed_seeds.push(seed);
        }
    }
    assert!(failed_seeds.is_empty(), "the seeds {failed_seeds:?} violate a property");
}

#[tokio::test]
async fn results_are_right_or_stale_on_sqlite() {
    check_seeds(StoreKind::Sqlite, 0..10).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn results_are_right_or_stale_on_postgres() {
    check_seeds(StoreKind::Postgres, 10..12).await;
}
