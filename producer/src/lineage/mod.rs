//! Table and column lineage of a project's tasks, and impact analysis. This module only reads the definitions.

mod cache;
mod dependencies;
mod digest;
mod downstream;
mod project_lineage;
mod sync_lineage;
mod task_lineage;

pub use cache::LineageCache;
pub use dependencies::{
    depends_on_past, describe_dependencies, has_dependents, list_child_dependencies, list_parent_dependencies,
};
pub use downstream::Downstream;
pub(crate) use downstream::traverse_postorder;
pub use project_lineage::ProjectLineage;
pub use task_lineage::{Catalogs, TaskLineage, to_lineage_dialect};
