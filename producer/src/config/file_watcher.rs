//! Detects changes to the configuration files by comparing snapshots of their metadata.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use shared::error::ValidationError;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileSnapshot {
    /// Modification time and size by path; `None` for a missing file.
    files: HashMap<OsString, Option<(SystemTime, u64)>>,
    glob_patterns: Vec<String>,
}

impl FileSnapshot {
    /// Records the metadata of `path`. Call it before reading the file, so that a concurrent write is detected later.
    pub(super) fn add_file(&mut self, path: &Path) {
        let read_metadata = || std::fs::metadata(path).and_then(|file| Ok((file.modified()?, file.len()))).ok();
        self.files.entry(path.into()).or_insert_with(read_metadata);
    }

    /// Records and returns the files that `pattern` matches. Hidden files, such as editor locks, match only a
    /// literal dot.
    pub(super) fn add_glob(&mut self, pattern: &str) -> Result<Vec<PathBuf>, ValidationError> {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(pattern, options)
            .map_err(|error| ValidationError(format!("invalid glob pattern: {}", error.msg)))?;
        self.glob_patterns.push(pattern.to_owned());
        let paths: Vec<PathBuf> = matches.collect::<Result<_, _>>().map_err(ValidationError::new)?;
        paths.iter().for_each(|path| self.add_file(path));
        Ok(paths)
    }

    /// Takes a new snapshot of the same files, and of any that the glob patterns now match.
    pub fn rescan(&self) -> Self {
        let mut current = Self::default();
        self.files.keys().for_each(|path| current.add_file(path.as_ref()));
        // A failing pattern changes the snapshot, and the resulting reload reports the error.
        self.glob_patterns.iter().for_each(|pattern| drop(current.add_glob(pattern)));
        current
    }
}
