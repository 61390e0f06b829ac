//! Plans and stores the runs of a backfill or a rerun that spans several tasks.
//!
//! A repair stores no order of its own. Its runs are created parents first, and each waits for its dependency windows
//! as any run does, so the runs that do not depend on each other proceed side by side. Only a dependency that lineage
//! shows, and `after` does not, is stored on the runs.

mod downstream;
mod missing_parents;
mod payload_changes;
mod plan;
mod planner;
mod task_selection;
mod writer;

pub(super) use plan::{Demand, Demands, RepairOptions, RepeatMode};
pub use plan::{MissingParent, PlannedRun, RepairPlan, TaskPlan};
pub(super) use planner::plan_repair;
pub(super) use task_selection::{add_upstream_demands, select_tasks_by_glob};
pub(super) use writer::RepairWriter;

/// The most scheduled times that one repair may consider, across its tasks.
pub const MAX_FIRE_TIMES: usize = 1_000_000;
const RUNS_PER_BATCH: usize = 5000;
