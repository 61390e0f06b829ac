//! The life cycle of runs, from firing to history. The tests act as the worker, and control the clock.

/// Defines a test of each `async fn(StoreKind)` on SQLite, on PostgreSQL, and through PgBouncer.
macro_rules! test_on_both_stores {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                super::$case(crate::runs::fixture::StoreKind::Sqlite).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $case() {
                super::$case(crate::runs::fixture::StoreKind::Postgres).await;
            })*
        }
        mod pgbouncer {
            $(#[tokio::test]
            #[ignore = "needs PgBouncer"]
            async fn $case() {
                super::$case(crate::runs::fixture::StoreKind::PgBouncer).await;
            })*
        }
    };
}

mod alerts;
mod backfill;
mod backfill_chain;
mod dead_letters;
mod dependencies;
mod dependency_windows;
mod event_log;
mod fixture;
mod history;
mod mark;
mod max_active;
mod pause_and_cancel;
mod random_graphs;
mod reconcile;
mod recovery;
mod replacements;
mod rerun_downstream;
mod schedule;
mod schedule_gaps;
mod schedule_history;
mod schedule_renames;
mod scheduler;
mod stale_runs;
mod task_health;
mod trigger;
mod watermark;
