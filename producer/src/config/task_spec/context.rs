//! The project-level settings that a task definition can reference.

use std::sync::Arc;

use shared::config::{ConfigFile, DatasourceType, Entry, Settings};
use shared::error::ValidationError;

use crate::config::file_watcher::FileSnapshot;
use crate::config::table_reader::TableReader;
use crate::model::{ParamDefinitions, SourceLocation, SourcedTemplate, TemplateSource};
use crate::template::{ClockMode, Macros, Syntax};

pub struct ParseContext<'a> {
    pub settings: &'a Settings,
    pub macros: &'a Macros,
    /// The project's parameters.
    pub params: &'a ParamDefinitions,
    /// The file that defines the task.
    pub file: &'a Arc<ConfigFile>,
    pub file_snapshot: &'a mut FileSnapshot,
}

impl ParseContext<'_> {
    /// Takes the key `datasource`, and returns the datasource's name and type.
    pub(super) fn take_datasource(&self, table: &mut TableReader) -> Option<(String, DatasourceType)> {
        table.take_with("datasource", |name: String| {
            let datasource_type = self.settings.get_datasource(&name)?.resolve_type(&self.settings.directory);
            let datasource_type =
                datasource_type.map_err(|error| ValidationError(format!("datasource `{name}`: {error}")))?;
            Ok::<_, ValidationError>((name, datasource_type))
        })
    }

    pub(super) fn locate_entry(&self, entry: &Entry) -> SourceLocation {
        SourceLocation { file: self.file.clone(), offset: entry.offset() }
    }

    /// Parses the string value of `entry` as a template whose errors name `key`.
    pub(super) fn parse_template(
        &self,
        entry: Entry,
        key: &'static str,
        syntax: Syntax,
    ) -> Result<SourcedTemplate, ValidationError> {
        let source = TemplateSource::Inline { location: self.locate_entry(&entry), key };
        SourcedTemplate::parse(&entry.parse::<String>()?, source, syntax, ClockMode::default(), self.macros)
    }

    pub(super) fn take_template(
        &self,
        table: &mut TableReader,
        key: &'static str,
        syntax: Syntax,
    ) -> Option<SourcedTemplate> {
        let result = self.parse_template(table.take_entry(key)?, key, syntax);
        table.record_result(result)
    }
}
