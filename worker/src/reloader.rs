//! Keeps a worker's datasources in line with the settings file.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use shared::config::Settings;

use crate::pool::Datasources;

pub struct DatasourceReloader(Mutex<LoadedDatasources>);

struct LoadedDatasources {
    datasources: Arc<Datasources>,
    /// The modification time and size of the file when it was last read; `None` until the first check.
    file_version: Option<(SystemTime, u64)>,
}

impl DatasourceReloader {
    pub fn new(settings: &Settings) -> Self {
        Self(Mutex::new(LoadedDatasources { datasources: Arc::new(Datasources::new(settings)), file_version: None }))
    }

    pub fn get_loaded(&self) -> Arc<Datasources> {
        self.0.lock().datasources.clone()
    }

    /// Returns the datasources that the file defines now. Each attempt calls this, since a periodic check would let
    /// SQL reach a URL that has been replaced. A file with an error leaves the previous datasources in use.
    pub fn reload_if_changed(&self) -> Arc<Datasources> {
        let current = self.get_loaded();
        let path = &current.settings().file.path;
        let file_version = path.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len()))).ok();
        let mut loaded = self.0.lock();
        if file_version.is_some() && std::mem::replace(&mut loaded.file_version, file_version) != file_version {
            match load_changed_settings(loaded.datasources.settings()) {
                Ok(Some(settings)) => {
                    tracing::info!("reloaded the datasources");
                    loaded.datasources = Arc::new(loaded.datasources.reconfigure(&settings));
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::error!("cannot reload the datasources, so the previous ones stay in use: {error}")
                }
            }
        }
        loaded.datasources.clone()
    }
}

/// Returns `None` if the file defines the same datasources as `current`.
fn load_changed_settings(current: &Settings) -> Result<Option<Settings>, shared::error::ValidationError> {
    if Settings::read_file(&current.file.path)?.text == current.file.text {
        return Ok(None);
    }
    let mut settings = Settings::load(&current.file.path)?;
    // Receipts and queues stay those of the name with which the worker started.
    settings.name.clone_from(&current.name);
    // A file is empty for a moment while an editor saves it.
    let has_changed = !settings.datasources.is_empty() && settings.datasources != current.datasources;
    Ok(has_changed.then_some(settings))
}
