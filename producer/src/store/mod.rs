//! Persistent state in SQLite or PostgreSQL. Each table's file adds its queries to [`Transaction`].
//!
//! A project's write transactions are serialized, also across processes. The rows that a write transaction has read
//! are therefore unchanged when it commits, and schedulers need no leader election.

mod alert_outbox;
mod audit_log;
mod backend;
mod backfills;
mod channels;
mod concurrency_keys;
mod database;
mod dead_runs;
mod deadlines;
mod heartbeats;
mod idempotency_keys;
mod lineage;
mod migrations;
mod open_alerts;
mod outbox;
mod pending_purges;
mod projects;
mod records;
mod run_counts;
mod run_ranges;
mod run_refs;
mod run_row;
mod runs;
mod stale_runs;
mod task_rename;
mod tasks;
mod transaction;
mod undecoded_reports;

pub use alert_outbox::OutboxAlert;
pub use backend::DeadLetterLock;
pub use database::Store;
pub use dead_runs::WILDCARD;
pub use open_alerts::OpenAlertKind;
pub use records::LineageRecord;
pub use runs::PageCursor;
pub use transaction::Transaction;
