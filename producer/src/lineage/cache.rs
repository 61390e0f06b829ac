//! Caches the lineage of each set of definitions that is in use.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::project_lineage::ProjectLineage;
use super::task_lineage::Catalogs;
use crate::config::Definitions;
use crate::error::Result;

type LineageCell = Arc<OnceLock<Arc<ProjectLineage>>>;

/// Keyed by the address of the definitions, which the weak reference reserves. After a reload, a caller that still
/// holds the previous definitions has its own entry, so it does not evict that of the current ones.
#[derive(Default)]
pub struct LineageCache(Mutex<Vec<(Weak<Definitions>, LineageCell)>>);

impl LineageCache {
    /// Returns the lineage of `definitions`. Concurrent callers share one analysis on a blocking thread.
    pub async fn get(&self, definitions: &Arc<Definitions>) -> Result<Arc<ProjectLineage>> {
        let cell = self.get_or_insert_cell(definitions);
        if let Some(lineage) = cell.get() {
            return Ok(lineage.clone());
        }
        let definitions = definitions.clone();
        let analyze = move || Arc::new(ProjectLineage::analyze(&definitions, &Catalogs::new()));
        Ok(tokio::task::spawn_blocking(move || cell.get_or_init(analyze).clone()).await?)
    }

    /// Also evicts the entries whose definitions have been dropped.
    fn get_or_insert_cell(&self, definitions: &Arc<Definitions>) -> LineageCell {
        let mut entries = self.0.lock();
        entries.retain(|(key, _)| key.strong_count() > 0);
        match entries.iter().find(|(key, _)| key.as_ptr() == Arc::as_ptr(definitions)) {
            Some((_, cell)) => cell.clone(),
            None => entries.push_mut((Arc::downgrade(definitions), LineageCell::default())).1.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lineage_is_cached_until_its_definitions_are_dropped() {
        let empty_file = tempfile::NamedTempFile::new().unwrap();
        let [previous, current] = [(); 2].map(|()| Arc::new(Definitions::load(empty_file.path()).unwrap()));
        let cache = LineageCache::default();
        let current_lineage = cache.get(&current).await.unwrap();
        let previous_lineage = Arc::downgrade(&cache.get(&previous).await.unwrap());
        drop(previous);
        assert!(Arc::ptr_eq(&cache.get(&current).await.unwrap(), &current_lineage));
        assert!(previous_lineage.upgrade().is_none());
    }
}
