//! Parses a `[tasks.KEY]` table into a task, with one file for the keys of each kind.

mod content;
mod context;
mod dependencies;
mod http;
mod kafka;
mod sql;
mod sync;
mod task;
mod watermark;

pub use context::ParseContext;
pub use task::parse_task;
