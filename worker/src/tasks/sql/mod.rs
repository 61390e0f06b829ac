//! The `sql` task kind: executes a script with the strongest guarantee that its statements allow.

mod batchable_write;
pub mod group_commit;
mod handler;
mod statement;
mod stepwise;
mod table_behavior;
mod transaction;

pub use batchable_write::BatchableWrite;
pub use handler::{execute_script, recover_script};
