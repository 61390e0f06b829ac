//! The limit on how many runs with one key execute at once, and the order in which they start.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::identity::{MAX_NAME_BYTES, build_name_schema, is_valid_name};
use crate::error::ValidationError;

/// Limits the runs that execute at once, across workers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Concurrency {
    /// Runs of one project and datasource with the same key share the limit.
    #[schemars(schema_with = "build_name_schema")]
    pub key: String,
    #[schemars(range(min = 1))]
    pub limit: u32,
}

impl Concurrency {
    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        if is_valid_name(&self.key) && self.limit > 0 {
            return Ok(());
        }
        Err(ValidationError(format!(
            "`concurrency` needs a `limit` above zero, and a `key` of 1 to {MAX_NAME_BYTES} bytes with no control \
             characters"
        )))
    }
}

/// The header format: `LIMIT:KEY`.
impl fmt::Display for Concurrency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.limit, self.key)
    }
}

impl FromStr for Concurrency {
    type Err = ValidationError;

    fn from_str(text: &str) -> Result<Self, ValidationError> {
        let (limit, key) = text.split_once(':').unwrap_or_default();
        let concurrency = Self { key: key.to_owned(), limit: limit.parse().unwrap_or(0) };
        concurrency.validate().map(|()| concurrency)
    }
}

/// Returns the current Unix time in microseconds, adjusted to be greater than every earlier result in this process.
pub fn next_position() -> i64 {
    static LAST_POSITION: AtomicI64 = AtomicI64::new(0);
    let now = crate::clock::now().as_microsecond();
    let advance = |last_position: i64| now.max(last_position + 1);
    advance(LAST_POSITION.update(Ordering::Relaxed, Ordering::Relaxed, advance))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_value_round_trips_and_is_validated() {
        assert_eq!("2:a:b".parse::<Concurrency>().unwrap().to_string(), "2:a:b");
        for text in ["", "a", "0:a", "1:", "-1:a", "1:a\n"] {
            assert!(text.parse::<Concurrency>().is_err(), "{text}");
        }
    }

    #[test]
    fn positions_increase_strictly() {
        assert!((0..1000).map(|_| next_position()).is_sorted_by(|left, right| left < right));
    }
}
