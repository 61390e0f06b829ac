//! A duration in the syntax of settings and messages: `500ms`, `2s`, `10m`, `1h30m`, `90d`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::ValidationError;

const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigDuration(pub Duration);

impl ConfigDuration {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for ConfigDuration {
    type Err = ValidationError;

    fn from_str(text: &str) -> Result<Self, ValidationError> {
        if text.trim().strip_suffix('M').is_some_and(|number| number.trim().parse::<u64>().is_ok()) {
            return Err(ValidationError(format!(
                "`{text}` may be minutes or months: write `m` for minutes, or days such as \"180d\""
            )));
        }
        let span = text.trim().to_ascii_lowercase().parse::<Span>().ok();
        span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|duration| *duration <= MAX_DURATION)
            .map(Self)
            .ok_or_else(|| {
                ValidationError(format!(
                    "`{text}` is not a duration such as \"500ms\", \"30s\" or \"1h30m\", up to \"3650d\""
                ))
            })
    }
}

impl fmt::Display for ConfigDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut remaining_millis = self.0.as_nanos().div_ceil(1_000_000);
        if remaining_millis == 0 {
            return f.write_str("0s");
        }
        for (unit, unit_millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if remaining_millis >= unit_millis {
                write!(f, "{}{unit}", remaining_millis / unit_millis)?;
                remaining_millis %= unit_millis;
            }
        }
        Ok(())
    }
}

impl Serialize for ConfigDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ConfigDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct DurationVisitor;
        impl de::Visitor<'_> for DurationVisitor {
            type Value = ConfigDuration;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration with its unit, such as \"30s\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ConfigDuration, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(DurationVisitor)
    }
}

impl schemars::JsonSchema for ConfigDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "type": "string",
            "minLength": 2,
            "pattern": "^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$",
            "examples": ["500ms", "2s", "10m", "1h30m", "7d"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_formatted_in_the_largest_units() {
        for (input, expected) in [("90m", "1h30m"), (" 2D ", "2d"), ("1500ms", "1s500ms"), ("1us", "1ms"), ("0s", "0s")]
        {
            assert_eq!(input.parse::<ConfigDuration>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn ambiguous_negative_and_excessive_durations_are_rejected() {
        for input in ["6M", "30", "-1s", "3651d", ""] {
            assert!(input.parse::<ConfigDuration>().is_err(), "{input}");
        }
    }
}
