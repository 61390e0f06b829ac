//! The top-level settings that every process needs. The producer parses its own sections from the same file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::datasource::DatasourceConfig;
use super::file::{ConfigFile, Entry};
use super::secret::Secret;
use super::time_zone::parse_time_zone;
use crate::error::{ValidationError, format_suggestion};

const SHARED_KEYS: [&str; 5] = ["name", "timezone", "broker", "store", "datasources"];
/// A worker does not parse these sections, so an invalid task cannot prevent it from starting.
const PRODUCER_KEYS: [&str; 8] = ["include", "macros", "params", "tasks", "alerts", "history", "lineage", "console"];
/// A project name, a queue name and a suffix must fit SQS's limit of 80 characters together.
const MAX_NAME_LENGTH: usize = 32;

#[derive(Debug, Clone)]
pub struct Settings {
    pub file: Arc<ConfigFile>,
    /// The base of relative paths: the directory that contains `file`.
    pub directory: PathBuf,
    /// The project name, which scopes queues and receipts.
    pub name: String,
    pub timezone: TimeZone,
    pub broker: Option<Secret>,
    pub store: Option<Secret>,
    pub datasources: BTreeMap<String, DatasourceConfig>,
    invalid_datasource_names: Vec<String>,
}

/// The result of [`Settings::parse`].
pub struct ParsedSettings<'a> {
    /// The valid entries. A key whose entry is invalid has its default value.
    pub settings: Settings,
    pub errors: Vec<ValidationError>,
    /// The top-level entries that only the producer and the console parse.
    pub producer_sections: Vec<Entry<'a>>,
}

impl Settings {
    /// Reads and parses the file at `path`, and fails if any shared entry is invalid.
    pub fn load(path: &Path) -> Result<Self, ValidationError> {
        let file = Self::read_file(path)?;
        let ParsedSettings { settings, errors, .. } = Self::parse(&file)?;
        ValidationError::ensure_none(errors).map(|()| settings)
    }

    /// Reads the settings file. If it does not exist, the error explains how to create one.
    pub fn read_file(path: &Path) -> Result<Arc<ConfigFile>, ValidationError> {
        if matches!(path.try_exists(), Ok(false)) {
            let hint = "`sqlstamp init` creates a settings file, and `-c FILE` selects another one";
            return Err(ValidationError(format!("cannot read {}: there is no such file; {hint}", path.display())));
        }
        ConfigFile::read(path).map(Arc::new)
    }

    /// Parses every shared entry and collects the errors. Fails only if `file` is not valid TOML.
    pub fn parse(file: &Arc<ConfigFile>) -> Result<ParsedSettings<'_>, ValidationError> {
        let absolute_path = std::path::absolute(&file.path).map_err(ValidationError::new)?;
        let mut settings = Self {
            file: file.clone(),
            directory: absolute_path.parent().map(Path::to_owned).unwrap_or_default(),
            name: "sqlstamp".into(),
            timezone: TimeZone::UTC,
            broker: None,
            store: None,
            datasources: BTreeMap::new(),
            invalid_datasource_names: Vec::new(),
        };
        let mut errors = Vec::new();
        let (producer_sections, shared_entries) =
            file.parse_entries()?.into_iter().partition(|entry| PRODUCER_KEYS.contains(&entry.key()));
        for entry in shared_entries {
            if let Err(error) = settings.apply_entry(entry, &mut errors) {
                errors.push(error);
            }
        }
        Ok(ParsedSettings { settings, errors, producer_sections })
    }

    fn apply_entry(&mut self, entry: Entry<'_>, errors: &mut Vec<ValidationError>) -> Result<(), ValidationError> {
        match entry.key() {
            "name" => self.name = entry.parse_with(|name: String| validate_queue_name(&name).map(|()| name))?,
            "timezone" => self.timezone = entry.parse_with(|name: String| parse_time_zone(&name))?,
            "broker" => self.broker = Some(entry.parse()?),
            "store" => self.store = Some(entry.parse()?),
            "datasources" => {
                for entry in entry.into_entries()? {
                    let name = entry.key().to_owned();
                    match entry.parse_with(|config: DatasourceConfig| config.validate().map(|()| config)) {
                        Ok(config) => drop(self.datasources.insert(name, config)),
                        Err(error) => {
                            errors.push(error);
                            self.invalid_datasource_names.push(name);
                        }
                    }
                }
            }
            _ => return Err(entry.to_unknown_key_error(SHARED_KEYS.into_iter().chain(PRODUCER_KEYS))),
        }
        Ok(())
    }

    /// The directory of the embedded queue and store.
    pub fn state_directory(&self) -> PathBuf {
        self.directory.join(".sqlstamp")
    }

    pub fn get_datasource(&self, name: &str) -> Result<&DatasourceConfig, ValidationError> {
        self.datasources.get(name).ok_or_else(|| {
            if self.invalid_datasource_names.iter().any(|invalid_name| invalid_name == name) {
                return ValidationError(format!("the settings of datasource `{name}` are invalid"));
            }
            let hint = format_suggestion(name, self.datasources.keys().map(String::as_str));
            ValidationError(format!("unknown datasource `{name}`{hint}"))
        })
    }
}

/// Validates a project name or a task's `queue`, both of which become part of the broker's queue names.
pub fn validate_queue_name(name: &str) -> Result<(), ValidationError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(ValidationError(format!(
        "`{name}` becomes part of queue names: use 1 to {MAX_NAME_LENGTH} ASCII letters, digits, `-` and `_`"
    )))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn parsing_collects_every_error_and_keeps_the_valid_entries() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("sqlstamp.toml");
        let text = "name = 'a b'\nbrokr = 'x'\n[datasources]\ngood.url = 'sqlite:a'\nbad.uri = 'x'\n[tasks.a]\nb = 1\n";
        std::fs::write(&path, text).unwrap();
        let file = Settings::read_file(&path).unwrap();
        let ParsedSettings { settings, errors, producer_sections } = Settings::parse(&file).unwrap();

        let expected =
            [":1:1: `a b` becomes", ":2:1: unknown key `brokr`; did you mean `broker`?", ":5:5: unknown key"];
        for (error, expected) in errors.iter().zip_eq(expected) {
            assert!(error.0.contains(expected), "{error}");
        }
        assert_eq!(settings.name, "sqlstamp");
        assert!(settings.get_datasource("good").is_ok());
        assert_eq!(settings.get_datasource("bad").unwrap_err().0, "the settings of datasource `bad` are invalid");
        assert_eq!(producer_sections.iter().map(Entry::key).collect_vec(), ["tasks"]);
    }
}
