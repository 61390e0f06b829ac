//! The crate's error types, and spelling suggestions for error messages.

use std::fmt::Display;

use itertools::Itertools;

/// The Jaro-Winkler similarity above which a known name is suggested.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.7;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Validation(#[from] ValidationError),
    /// A body is malformed, or one of its fields has an invalid value.
    #[error("{0}")]
    InvalidMessage(String),
    /// The `v` field of a body is not a version that this build reads.
    #[error("the {format} has version {actual}, and this sqlstamp reads {supported}")]
    UnsupportedVersion { format: &'static str, actual: u32, supported: &'static str },
    /// The entries of a message's `requires` that this build does not implement.
    #[error(
        "the message requires features that this sqlstamp does not support: `{}`; \
         upgrade the worker, then redrive the message",
        .0.join("`, `")
    )]
    UnsupportedFeatures(Vec<String>),
    /// The broker is unavailable, or an operation on it failed. The text includes the whole cause chain.
    #[error("{0}")]
    Broker(String),
}

/// Invalid usage, settings or input: exit code 2 on the command line, status 4xx over HTTP. One error per line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ValidationError(pub String);

impl ValidationError {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// Returns `Ok` if `errors` is empty, and otherwise one error that lists all of them.
    pub fn ensure_none(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let mut errors = errors.into_iter().peekable();
        if errors.peek().is_none() { Ok(()) } else { Err(Self(errors.join("\n"))) }
    }
}

/// Returns "; did you mean `x`?" for the known name most similar to `input`, or an empty string if none is similar.
pub fn format_suggestion<'a>(input: &str, known_names: impl IntoIterator<Item = &'a str>) -> String {
    let input = input.to_lowercase();
    known_names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&input, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity > MIN_SUGGESTION_SIMILARITY)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

/// Returns the text of `error` and of each of its sources, separated by colons.
pub fn format_error_chain(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ensure_none_lists_one_error_per_line() {
        assert_eq!(ValidationError::ensure_none([]), Ok(()));
        let errors = ["first", "second"].map(ValidationError::new);
        assert_eq!(ValidationError::ensure_none(errors), Err(ValidationError::new("first\nsecond")));
    }

    #[test]
    fn only_a_similar_name_is_suggested() {
        assert_eq!(format_suggestion("TIMEOT", ["cron", "timeout"]), "; did you mean `timeout`?");
        assert_eq!(format_suggestion("xyz", ["cron", "timeout"]), "");
    }
}
