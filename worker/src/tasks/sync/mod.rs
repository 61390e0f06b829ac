//! The `sync` task kind: streams the rows of a query from one datasource into another.

mod commit_strategy;
mod copy;
mod handler;
mod job;
mod last_write;
mod plan;
mod redis_commit;
mod source_encoding;
mod staged_commit;
mod time_zones;
mod transactional_commit;
mod watermark;

pub use handler::{execute_sync, recover_sync};
pub use redis_commit::check_redis;
