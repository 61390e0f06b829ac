//! Template errors, with their lines and columns.

use itertools::Itertools;
use shared::error::ValidationError;
use shared::text::find_line_and_column;

const MAX_DIAGNOSTICS: usize = 100;

/// One error in a template. `line` and `column` are 1-based, and relative to the template.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Diagnostic {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// At least one diagnostic, in the order of the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .diagnostics.iter().format("\n"))]
pub struct TemplateError {
    pub diagnostics: Vec<Diagnostic>,
}

impl From<TemplateError> for ValidationError {
    fn from(error: TemplateError) -> Self {
        Self::new(error)
    }
}

/// Collects up to [`MAX_DIAGNOSTICS`] error messages, each with its byte offset in the template.
#[derive(Default)]
pub(super) struct Diagnostics(Vec<(usize, String)>);

impl Diagnostics {
    pub(super) fn add(&mut self, offset: usize, message: impl Into<String>) {
        if !self.is_full() {
            self.0.push((offset, message.into()));
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= MAX_DIAGNOSTICS
    }

    /// Returns `Ok` if there are no errors. `text` is the template that the offsets refer to.
    pub(super) fn into_result(mut self, text: &str) -> Result<(), TemplateError> {
        self.0.sort();
        let to_diagnostic = |(offset, message)| {
            let (line, column) = find_line_and_column(text, offset);
            Diagnostic { line, column, message }
        };
        let diagnostics = self.0.into_iter().map(to_diagnostic).collect_vec();
        if diagnostics.is_empty() { Ok(()) } else { Err(TemplateError { diagnostics }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diagnostics_are_sorted_by_offset() {
        let mut diagnostics = Diagnostics::default();
        diagnostics.add(3, "second");
        diagnostics.add(0, "first");
        let error = diagnostics.into_result("a\nbc").unwrap_err();
        assert_eq!(error.to_string(), "line 1, column 1: first\nline 2, column 2: second");
    }
}
