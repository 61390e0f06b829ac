//! The lineage of the current definitions.

use std::sync::Arc;

use crate::context::Context;
use crate::error::Result;
use crate::lineage::ProjectLineage;

/// Returns the cached lineage. The first call after a reload analyzes all tasks on a blocking thread.
pub async fn get_project_lineage(context: &Context) -> Result<Arc<ProjectLineage>> {
    context.lineage_cache().get(&context.definitions()).await
}
