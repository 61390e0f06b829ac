//! The internal error for a statement that cannot be parsed or analyzed.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Location;

use crate::limits::MAX_NESTING_DEPTH;
use crate::template::unmask_macros;

/// An error in one statement. The analyzer converts it to a [`Diagnostic`](crate::Diagnostic) and continues.
#[derive(Debug)]
pub(crate) struct StatementError {
    pub message: String,
    /// The location of the error. If `None`, the start of the statement is reported.
    pub location: Option<Location>,
}

pub(crate) type Result<T> = std::result::Result<T, StatementError>;

impl StatementError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), location: None }
    }
}

impl From<ParserError> for StatementError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new(format!("nested too deeply: the limit is {MAX_NESTING_DEPTH} levels"));
        };
        match split_location(&text) {
            Some((message, location)) => Self { message: unmask_macros(message), location: Some(location) },
            None => Self::new(unmask_macros(&text)),
        }
    }
}

/// Splits `text` into a message and a location. sqlparser exposes the location only as a suffix of its error text.
fn split_location(text: &str) -> Option<(&str, Location)> {
    let (message, location) = text.rsplit_once(" at Line: ")?;
    let (line, column) = location.split_once(", Column: ")?;
    Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn location_suffix_is_moved_out_of_the_message() {
        let error = StatementError::from(ParserError::ParserError("found: x at Line: 2, Column: 7".into()));
        assert_eq!((&*error.message, error.location), ("found: x", Some(Location::new(2, 7))));
        let error = StatementError::from(ParserError::ParserError("found: EOF".into()));
        assert_eq!((&*error.message, error.location), ("found: EOF", None));
    }
}
