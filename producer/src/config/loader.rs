//! Parses the producer's sections of the settings file, and the files that it includes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use shared::config::{ConfigDuration, ConfigFile, Entry, ParsedSettings, Settings};
use shared::error::ValidationError;

use super::alerts::ChannelsConfig;
use super::file_watcher::FileSnapshot;
use super::params::parse_params;
use super::table_reader::{StringOrList, TableReader};
use super::task_spec::{ParseContext, parse_task};
use crate::model::{ParamDefinitions, Task};
use crate::template::Macros;

/// The top-level keys that an included file may have.
const INCLUDED_FILE_KEYS: [&str; 2] = ["tasks", "macros"];
const DEFAULT_RETENTION: Duration = Duration::from_hours(90 * 24);

/// The content of the configuration files, before tasks are linked to their parents.
#[derive(Default)]
pub struct ParsedConfig {
    pub tasks: BTreeMap<String, Task>,
    pub invalid_tasks: BTreeMap<String, Vec<ValidationError>>,
    /// Errors outside any task.
    pub errors: Vec<ValidationError>,
    pub warnings: Vec<ValidationError>,
    /// True if a file or section was unreadable, so that `tasks` may be incomplete.
    pub is_partial: bool,
    pub retention: Option<Duration>,
    pub macros: Macros,
    /// Parameter types and defaults for every task.
    pub params: ParamDefinitions,
    pub channels: ChannelsConfig,
    pub file_snapshot: FileSnapshot,
}

/// Returns the settings that every process needs, their errors, and the producer's configuration.
pub fn load_config(path: &Path) -> Result<(Settings, Vec<ValidationError>, ParsedConfig), ValidationError> {
    let mut config = ParsedConfig { retention: Some(DEFAULT_RETENTION), ..ParsedConfig::default() };
    config.file_snapshot.add_file(path);
    let file = Settings::read_file(path)?;
    let ParsedSettings { settings, errors, producer_sections } = Settings::parse(&file)?;
    config.parse_sections(&settings, producer_sections);
    Ok((settings, errors, config))
}

impl ParsedConfig {
    fn parse_sections(&mut self, settings: &Settings, main_sections: Vec<Entry<'_>>) {
        let (mut definition_sections, mut included_files) = (Vec::new(), Vec::new());
        for section in main_sections {
            match section.key() {
                "include" => included_files = self.read_included_files(&settings.file, section),
                "history" => self.parse_history(&settings.file, section),
                "params" => self.parse_params(&settings.file, section),
                "alerts" => self.errors.extend(self.channels.parse_alerts(&settings.file, section)),
                "lineage" => self.errors.extend(self.channels.parse_lineage(&settings.file, section)),
                "tasks" | "macros" => definition_sections.push((&settings.file, section)),
                _ => {}
            }
        }
        for file in &included_files {
            for section in self.unwrap_or_mark_partial(file.parse_entries()) {
                if INCLUDED_FILE_KEYS.contains(&section.key()) {
                    definition_sections.push((file, section));
                } else {
                    self.mark_partial(section.to_unknown_key_error(INCLUDED_FILE_KEYS.into_iter()));
                }
            }
        }
        // Macros are parsed first, because a task may use a macro from any file.
        definition_sections.sort_by_key(|(_, section)| section.key() != "macros");
        for (file, section) in definition_sections {
            let is_macro_section = section.key() == "macros";
            for entry in self.unwrap_or_mark_partial(section.into_entries()) {
                if is_macro_section { self.add_macro(entry) } else { self.add_task(settings, file, entry) }
            }
        }
    }

    /// Records an error in something that may define tasks, so that those tasks are not treated as removed.
    fn mark_partial(&mut self, error: ValidationError) {
        self.errors.push(error);
        self.is_partial = true;
    }

    fn unwrap_or_mark_partial<T>(&mut self, result: Result<Vec<T>, ValidationError>) -> Vec<T> {
        result.map_err(|error| self.mark_partial(error)).unwrap_or_default()
    }

    fn read_included_files(&mut self, main_file: &ConfigFile, entry: Entry<'_>) -> Vec<Arc<ConfigFile>> {
        let directory = main_file.path.parent().unwrap_or(Path::new(""));
        let escaped_directory = glob::Pattern::escape(&directory.to_string_lossy());
        let mut seen_paths: BTreeSet<_> = main_file.path.canonicalize().into_iter().collect();
        let mut files = Vec::new();
        for pattern in self.unwrap_or_mark_partial(entry.clone().parse().map(StringOrList::into_vec)) {
            let paths =
                match self.file_snapshot.add_glob(&Path::new(&escaped_directory).join(&pattern).to_string_lossy()) {
                    Ok(paths) if paths.is_empty() => match find_missing_path(directory, &pattern) {
                        Some(error) => Err(error),
                        None => {
                            self.warnings.push(entry.to_error(format!("`include` finds no file for `{pattern}`")));
                            continue;
                        }
                    },
                    paths => paths,
                };
            let paths = paths.map_err(|error| entry.to_error(format!("cannot include `{pattern}`: {error}")));
            for path in self.unwrap_or_mark_partial(paths) {
                if seen_paths.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                    files.extend(ConfigFile::read(&path).map(Arc::new).map_err(|error| self.mark_partial(error)));
                }
            }
        }
        files
    }

    fn parse_history(&mut self, file: &ConfigFile, section: Entry<'_>) {
        let errors = match TableReader::new(file, section) {
            Ok(mut table) => {
                self.retention = table.take_with("keep", parse_retention).unwrap_or(self.retention);
                table.finish()
            }
            Err(error) => vec![error],
        };
        // An invalid section may have been meant to extend the retention, so nothing is pruned.
        self.retention = self.retention.filter(|_| errors.is_empty());
        self.errors.extend(errors);
    }

    fn parse_params(&mut self, file: &ConfigFile, section: Entry<'_>) {
        match TableReader::new(file, section) {
            Ok(mut table) => {
                self.params = parse_params(&mut table).unwrap_or_default();
                self.errors.extend(table.finish());
            }
            Err(error) => self.errors.push(error),
        }
    }

    fn add_macro(&mut self, entry: Entry<'_>) {
        let name = entry.key().to_owned();
        let result = entry.parse_with(|definition| self.macros.define(&name, definition));
        self.errors.extend(result.err());
    }

    fn add_task(&mut self, settings: &Settings, file: &Arc<ConfigFile>, entry: Entry<'_>) {
        let key = entry.key().to_owned();
        if let Some(duplicate) = self.tasks.remove(&key) {
            self.invalid_tasks
                .insert(key.clone(), vec![duplicate.build_error("another file defines a task with the same key")]);
        }
        if let Some(errors) = self.invalid_tasks.get_mut(&key) {
            errors.push(entry.to_error(format!("task `{key}` is already defined in another file")));
            return;
        }
        let dotted_key = entry.find_path_to("datasource").filter(|path| *path != key && !path.ends_with(".into"));
        let Self { macros, params, file_snapshot, .. } = self;
        let result = match dotted_key {
            Some(path) => {
                Err(vec![entry.to_error(format!("a task key that contains a dot must be quoted: [tasks.\"{path}\"]"))])
            }
            None => parse_task(entry, &mut ParseContext { settings, macros, params, file, file_snapshot }),
        };
        match result {
            Ok(task) => drop(self.tasks.insert(key, task)),
            Err(errors) => drop(self.invalid_tasks.insert(key, errors)),
        }
    }
}

/// Parses `history.keep`; `None` means that runs are never pruned.
fn parse_retention(text: String) -> Result<Option<Duration>, String> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(None);
    }
    text.parse().map(|ConfigDuration(duration)| Some(duration)).map_err(|error| format!("{error}, or \"forever\""))
}

/// For a `pattern` without matches, returns an error if the file or directory that it names literally is missing.
fn find_missing_path(base_directory: &Path, pattern: &str) -> Option<ValidationError> {
    let Some(wildcard_index) = pattern.find(['*', '?', '[']) else {
        return Some(ValidationError::new("there is no such file"));
    };
    let directory = &pattern[..pattern[..wildcard_index].rfind('/')? + 1];
    (!base_directory.join(directory).is_dir()).then(|| ValidationError(format!("there is no directory {directory}")))
}
