//! State changes of runs: the write transaction, and the rules that it applies before it commits.

mod concurrency;
pub(crate) mod concurrency_headers;
pub(crate) mod dead_letter_lock;
mod dependencies;
mod dependency_check;
mod dependency_status;
pub(crate) mod dependent_runs;
pub mod effective_run;
mod events;
pub(crate) mod message_builder;
pub mod outbox;
mod replacements;
pub mod reports;
pub(crate) mod run_identity;
mod run_index;
mod shared_slots;
mod staleness;
pub mod task_history;
mod telemetry;
#[cfg(test)]
pub(crate) mod test_support;
mod transaction;
mod watermarks;

pub(crate) use run_index::RunIndex;
pub(crate) use transaction::RunTransaction;
