//! The options that a template is parsed with.

use shared::sql::Dialect;

use super::clock::ClockMode;
use super::macros::Macros;

/// The language of a template, which determines how values are escaped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Sql(Dialect),
    /// A URL path, with an optional query string.
    Url,
    Json,
    Text,
    /// SQL in which nothing is replaced.
    Verbatim(Dialect),
}

#[derive(Debug, Clone)]
pub(super) struct ParseOptions {
    pub syntax: Syntax,
    pub clock_mode: ClockMode,
    pub macros: Macros,
    /// The text is a parameter's default value, in which only times are substituted.
    pub is_param_default: bool,
}
