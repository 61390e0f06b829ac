//! A template with its source location, so that its errors name a file and a line.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use shared::config::ConfigFile;
use shared::error::ValidationError;

use crate::template::{ClockMode, Macros, RenderContext, Syntax, Template, TemplateError};

/// A byte offset in a configuration file.
#[derive(Debug, Clone)]
pub struct SourceLocation {
    pub file: Arc<ConfigFile>,
    pub offset: usize,
}

impl SourceLocation {
    pub fn build_error(&self, message: impl Display) -> ValidationError {
        self.file.error_at(self.offset, message)
    }
}

#[derive(Debug, Clone)]
pub enum TemplateSource {
    /// The value of `key` in a configuration file.
    Inline { location: SourceLocation, key: &'static str },
    /// The whole content of a `sql_file`.
    File(Arc<Path>),
}

impl TemplateSource {
    pub(crate) fn locate_error(&self, error: TemplateError) -> ValidationError {
        let mut messages = error.diagnostics.iter().map(|diagnostic| {
            let (line, column, message) = (diagnostic.line, diagnostic.column, &diagnostic.message);
            match self {
                Self::Inline { location, key } => {
                    location.build_error(format!("in `{key}`, line {line}, column {column}: {message}")).0
                }
                Self::File(path) => format!("{}:{line}:{column}: {message}", path.display()),
            }
        });
        ValidationError(messages.join("\n"))
    }
}

#[derive(Debug, Clone)]
pub struct SourcedTemplate {
    pub source_text: Arc<str>,
    pub template: Template,
    source: TemplateSource,
}

impl SourcedTemplate {
    pub fn parse(
        text: &str,
        source: TemplateSource,
        syntax: Syntax,
        clock: ClockMode,
        macros: &Macros,
    ) -> Result<Self, ValidationError> {
        let template = Template::parse(text, syntax, clock, macros).map_err(|error| source.locate_error(error))?;
        Ok(Self { source_text: text.into(), template, source })
    }

    /// Builds an error that refers to the template as a whole.
    pub fn build_error(&self, message: impl Display) -> ValidationError {
        match &self.source {
            TemplateSource::Inline { location, key } => location.build_error(format_args!("in `{key}`: {message}")),
            TemplateSource::File(path) => ValidationError(format!("{}: {message}", path.display())),
        }
    }

    pub fn render(&self, context: &RenderContext) -> Result<String, ValidationError> {
        self.template.render(context).map_err(|error| self.source.locate_error(error))
    }
}
