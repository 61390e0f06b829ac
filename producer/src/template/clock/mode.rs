//! The `clock` setting of a task.

use std::str::FromStr;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

/// How the database's clock functions in a template are handled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClockMode {
    /// Like `Pinned`, except that storing a clock function's value unmodified is an error: the intent may be either
    /// the scheduled time or the time of execution.
    #[default]
    #[serde(skip)]
    Unset,
    /// Clock functions are replaced by the scheduled time.
    Pinned,
    /// Clock functions are left unchanged.
    Live,
}

impl FromStr for ClockMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(StrDeserializer::new(name))
    }
}
