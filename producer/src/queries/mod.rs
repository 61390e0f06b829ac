//! Read-only operations. They return plain data, which the CLI, the API and the console format.

pub mod alert_channels;
pub mod audit_log;
pub mod backfills;
pub mod dead_letters;
pub mod downstream;
pub mod health;
pub mod lineage;
mod pagination;
pub mod runs;
pub mod stale_runs;
pub mod task_health;
pub mod tasks;

pub use pagination::{MAX_PAGE_SIZE, RunPage};
