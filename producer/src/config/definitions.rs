//! The loaded configuration of a project. An invalid task affects only itself and its dependents.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use shared::broker::QueueName;
use shared::config::Settings;
use shared::error::{ValidationError, format_suggestion};
use shared::protocol::identity::MAX_NAME_BYTES;
use shared::text::truncate;

use super::alerts::ChannelsConfig;
use super::file_watcher::FileSnapshot;
use super::loader::{ParsedConfig, load_config};
use super::renames::reject_invalid_renames;
use super::task_graph::{Ancestry, TaskGraph};
use crate::error::{Error, Result};
use crate::model::Task;
use crate::template::Macros;

#[derive(Debug, Clone)]
pub struct Definitions {
    pub settings: Settings,
    pub macros: Macros,
    pub channels: ChannelsConfig,
    /// How long a run is kept after it has ended; `None` means forever.
    pub retention: Option<Duration>,
    /// The errors of each invalid task. After a reload, [`Self::get`] may still return its last valid definition.
    pub invalid_tasks: BTreeMap<String, Vec<ValidationError>>,
    pub warnings: Vec<ValidationError>,
    pub file_snapshot: FileSnapshot,
    /// When the files were read.
    pub(crate) loaded_at: Timestamp,
    graph: TaskGraph,
    /// Maps each former key that is not defined to the key of the task that took it over.
    current_keys: HashMap<String, String>,
    /// Errors outside any task.
    project_errors: Vec<ValidationError>,
    /// True if a file or section was unreadable, so that tasks may be missing.
    is_partial: bool,
}

impl Definitions {
    /// Fails if the settings that every process needs are invalid. Other errors are available from [`Self::errors`].
    pub fn load(path: &Path) -> Result<Self, ValidationError> {
        let (settings, settings_errors, config) = load_and_validate_config(path)?;
        ValidationError::ensure_none(settings_errors)?;
        Ok(Self::new(settings, config))
    }

    /// Fails only if the settings file is not readable TOML. Other errors are available from [`Self::errors`].
    pub fn load_lenient(path: &Path) -> Result<Self, ValidationError> {
        let (settings, settings_errors, mut config) = load_and_validate_config(path)?;
        config.errors.splice(..0, settings_errors);
        Ok(Self::new(settings, config))
    }

    /// Loads the files again. A task or channel that has become invalid keeps its definition from `self`.
    pub fn reload(&self, now: Timestamp) -> Result<Self, ValidationError> {
        let (settings, settings_errors, mut config) = load_and_validate_config(&self.settings.file.path)?;
        ValidationError::ensure_none(settings_errors)?;
        config.channels.restore_invalid_from(&self.channels);
        // Link the new definitions on their own first, to find the tasks that need their previous definition.
        let new_graph = TaskGraph::build(config.tasks.clone(), &mut config.invalid_tasks, false);
        for previous in self.tasks() {
            let key = &previous.key;
            let render_error = new_graph.get(key).and_then(|task| task.render_sample_message(now).err());
            if let Some(error) = render_error.filter(|_| previous.render_sample_message(now).is_ok()) {
                config.invalid_tasks.insert(key.clone(), vec![error]);
            }
            let is_renamed = || config.tasks.values().any(|task| task.renamed_from.contains(key));
            let is_unreadable = config.is_partial && !config.tasks.contains_key(key) && !is_renamed();
            if config.invalid_tasks.contains_key(key) || is_unreadable {
                config.tasks.insert(key.clone(), Task::clone(previous));
            }
        }
        // A new task that failed only to link may succeed now that its parent is restored, so its error is cleared.
        let is_linked_or_restored = |key: &str| new_graph.get(key).is_some() || self.get(key).is_some();
        config.invalid_tasks.retain(|key, _| is_linked_or_restored(key) || !config.tasks.contains_key(key));
        Ok(Self { loaded_at: now, ..Self::new(settings, config) })
    }

    fn new(settings: Settings, mut config: ParsedConfig) -> Self {
        Self {
            graph: TaskGraph::build(config.tasks, &mut config.invalid_tasks, config.is_partial),
            current_keys: HashMap::new(),
            settings,
            macros: config.macros,
            channels: config.channels,
            retention: config.retention,
            invalid_tasks: config.invalid_tasks,
            warnings: config.warnings,
            file_snapshot: config.file_snapshot,
            loaded_at: shared::clock::now(),
            project_errors: config.errors,
            is_partial: config.is_partial,
        }
    }

    /// Returns a copy in which `tasks`, which carry their history from the store, replace those with the same keys.
    pub(crate) fn with_task_histories(&self, tasks: Vec<Task>) -> Self {
        let mut definitions = self.clone();
        definitions.graph.replace_tasks(tasks);
        let former_keys =
            definitions.tasks().flat_map(|task| task.former_keys.iter().map(move |former| (former, task)));
        let former_keys = former_keys.filter(|(former, _)| self.get(&former.key).is_none());
        definitions.current_keys = former_keys.map(|(former, task)| (former.key.clone(), task.key.clone())).collect();
        definitions
    }

    pub fn errors(&self) -> impl Iterator<Item = &ValidationError> {
        self.project_errors.iter().chain(self.invalid_tasks.values().flatten())
    }

    /// The usable tasks, sorted by key.
    pub fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.graph.tasks()
    }

    pub(crate) fn iter_parents_first(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.graph.iter_parents_first()
    }

    /// Returns the key of the task that has taken over `key`, or else `key` itself.
    pub fn get_current_key<'a>(&'a self, key: &'a str) -> &'a str {
        self.current_keys.get(key).map_or(key, String::as_str)
    }

    /// Returns `key` and the former keys of its task, any of which a message of that task may have.
    pub fn list_message_keys(&self, key: &str) -> Vec<String> {
        let former_keys = self
            .get(key)
            .into_iter()
            .flat_map(|task| task.renamed_from.iter().chain(task.former_keys.iter().map(|former| &former.key)));
        let unused_keys = former_keys.map(String::as_str).filter(|former| self.get(former).is_none());
        unused_keys.chain([key]).unique().map(str::to_owned).collect()
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Task>> {
        self.graph.get(key)
    }

    /// Fails with the task's validation errors if it is invalid, and with [`Error::NotFound`] if it is undefined.
    pub fn require_task(&self, key: &str) -> Result<&Arc<Task>> {
        if let Some(task) = self.get(key) {
            return Ok(task);
        }
        ValidationError::ensure_none(self.invalid_tasks.get(key).into_iter().flatten().cloned())?;
        Err(self.build_unknown_task_error(key))
    }

    /// Builds an [`Error::NotFound`] that suggests a similar key and lists the errors that may hide the task.
    pub fn build_unknown_task_error(&self, key: &str) -> Error {
        if let Some(task) = self.tasks().find(|task| task.renamed_from.iter().any(|former| former == key)) {
            return Error::NotFound(format!("the task `{key}` was renamed to `{}`", task.key));
        }
        let known_keys = self.tasks().map(|task| &task.key).chain(self.invalid_tasks.keys());
        let suggestion = format_suggestion(key, known_keys.map(String::as_str));
        let load_errors: String =
            self.project_errors.iter().filter(|_| self.is_partial).map(|error| format!("\n{error}")).collect();
        Error::NotFound(format!("unknown task `{}`{suggestion}{load_errors}", truncate(key, MAX_NAME_BYTES)))
    }

    /// The default work queue and every queue that a task names.
    pub fn queue_names(&self) -> BTreeSet<QueueName> {
        self.tasks().map(|task| task.queue_name.clone()).chain([QueueName::default()]).collect()
    }

    /// Returns the task's time zone, or the project's if the task is undefined.
    pub fn get_time_zone(&self, key: &str) -> &TimeZone {
        self.get(key).map_or(&self.settings.timezone, |task| &task.time_zone)
    }

    /// True if all files were readable and none defines the task, even invalidly.
    pub fn is_removed(&self, key: &str) -> bool {
        !self.is_partial && self.get(key).is_none() && !self.invalid_tasks.contains_key(key)
    }

    /// The tasks whose `after` contains `key`, sorted by key.
    pub fn children(&self, key: &str) -> &[Arc<Task>] {
        self.graph.children(key)
    }

    pub fn compute_ancestry(&self) -> Ancestry {
        self.graph.compute_ancestry()
    }

    /// Returns a warning for each channel filter that matches no task, and for each `deadline` without a channel.
    pub fn find_unrouted_alerts(&self) -> Vec<String> {
        self.channels.find_unrouted_alerts(&self.tasks().map(Arc::as_ref).collect::<Vec<_>>())
    }
}

fn load_and_validate_config(path: &Path) -> Result<(Settings, Vec<ValidationError>, ParsedConfig), ValidationError> {
    let (settings, settings_errors, mut config) = load_config(path)?;
    reject_invalid_renames(&mut config);
    Ok((settings, settings_errors, config))
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use tempfile::TempDir;

    use super::*;
    use crate::template::Param;

    const DATASOURCES: &str = "[datasources.source]\nurl = 'sqlite:source.db'\n\
        [datasources.target]\nurl = 'sqlite:target.db'\n";

    /// Writes a SQL task for each pair of key and extra settings.
    fn write_tasks(directory: &TempDir, tasks: &[(&str, &str)]) -> std::path::PathBuf {
        let mut text = DATASOURCES.to_owned();
        for (key, settings) in tasks {
            let sql = if settings.contains("sql =") { "" } else { "sql = 'select 1'" };
            writeln!(text, "[tasks.{key}]\ndatasource = 'source'\n{sql}\n{settings}").unwrap();
        }
        let path = directory.path().join("sqlstamp.toml");
        std::fs::write(&path, text).unwrap();
        path
    }

    fn list_task_keys(definitions: &Definitions) -> Vec<&str> {
        definitions.tasks().map(|task| task.key.as_str()).collect_vec()
    }

    #[test]
    fn reload_keeps_the_previous_definition_of_a_task_that_became_invalid() {
        let directory = TempDir::new().unwrap();
        let before = Definitions::load(&write_tasks(&directory, &[("a", "max_active = 2"), ("removed", "")])).unwrap();
        write_tasks(&directory, &[("a", "max_active = 0"), ("b", "after = 'a'")]);
        let after = before.reload(Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(list_task_keys(&after), ["a", "b"]);
        assert_eq!(after.get("a").unwrap().max_active.get(), 2);
        assert_eq!(after.invalid_tasks.keys().collect_vec(), ["a"]);
        assert!(after.is_removed("removed"));
    }

    #[test]
    fn invalid_task_is_a_validation_error_and_an_undefined_task_is_not_found() {
        let directory = TempDir::new().unwrap();
        let definitions = Definitions::load(&write_tasks(&directory, &[("orders", "timeout = '0s'")])).unwrap();
        assert!(matches!(definitions.require_task("orders"), Err(Error::Validation(_))));
        let expected = Error::NotFound("unknown task `order`; did you mean `orders`?".into());
        assert_eq!(definitions.require_task("order").unwrap_err(), expected);
    }

    #[test]
    fn watermark_scope_matches_version_0_1_0() {
        let settings = r#"
            kind = "sync"
            sql = "select id, total from orders where id > {@watermark} and shop = ${shop} and kind in (${kinds})"
            params = { shop = "north", kinds = [1, 2] }
            watermark = { columns = ["id", "total"], start = 7 }
            into = { datasource = "target", table = "orders", key = ["id"], rename = { total = "amount" } }"#;
        let directory = TempDir::new().unwrap();
        let definitions = Definitions::load(&write_tasks(&directory, &[("copy", settings)])).unwrap();
        let overrides = [("shop".to_owned(), Param::new_text("s\"outh"))].into();
        assert_eq!(
            definitions.require_task("copy").unwrap().compute_watermark_scope(&overrides).unwrap(),
            r#"["source","target","orders",["id","total"],"7",[["kinds",[1,2]],["shop","s\"outh"]]]"#
        );
    }
}
