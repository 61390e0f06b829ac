//! The crate's public error type.

use itertools::Itertools;

/// An invalid argument. Errors in the analyzed SQL are reported as [`Diagnostic`](crate::Diagnostic)s instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unknown dialect `{name}`: use {}", join_alternatives(.supported_names))]
    UnknownDialect { name: String, supported_names: Vec<&'static str> },
}

/// Formats `names` as `a, b or c`.
fn join_alternatives(names: &[&str]) -> String {
    match names {
        [leading @ .., last] if !leading.is_empty() => format!("{} or {last}", leading.iter().format(", ")),
        _ => names.concat(),
    }
}
