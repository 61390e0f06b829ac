//! The operations that change a project. The CLI, the API and the console call the same function for the same action.

pub mod alerts;
pub mod backfill;
pub mod cancel;
pub mod dead_letters;
pub mod inline_run;
pub mod mark;
pub mod pause;
pub mod reconcile;
pub mod repair;
pub mod rerun;
pub mod rerun_downstream;
pub mod rewind;
mod submit;
pub mod trigger;
mod trigger_batcher;
mod trigger_times;

pub use submit::{SubmittedRun, SubmittedRuns};
