//! A task's settings that concern its dependencies: the windows in `after`, `depends_on_past` and `restate`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::OnceLock;

use shared::config::ConfigDuration;
use shared::error::{ValidationError, format_suggestion};
use shared::text::truncate;

use super::calendar_unit::CalendarUnit;

const WINDOW_NAMES: [&str; 5] = ["previous_hour", "previous_day", "previous_week", "previous_month", "latest"];

#[derive(Debug, Clone)]
pub struct DependencyConfig {
    /// The parents whose entry in `after` has a `window`.
    pub windows: BTreeMap<String, NamedWindow>,
    /// `None` if the setting is absent. [`crate::lineage::depends_on_past`] returns the effective value.
    pub depends_on_past: Option<bool>,
    /// The default of `depends_on_past`. It is computed on first use, because that parses the task's SQL.
    pub(crate) inferred_depends_on_past: OnceLock<bool>,
    /// False if no repair of another task may repeat this task's runs.
    pub is_restatable: bool,
}

/// The `window` of an entry in `after`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NamedWindow {
    /// The parent's runs that compute the calendar period before that of the child's scheduled time.
    Previous(CalendarUnit),
    /// The parent's latest run at or before the child's scheduled time.
    Latest,
    /// The parent's runs in this duration up to the child's scheduled time.
    Trailing(ConfigDuration),
}

impl FromStr for NamedWindow {
    type Err = ValidationError;

    fn from_str(text: &str) -> Result<Self, ValidationError> {
        if let Some(unit) = text.strip_prefix("previous_").and_then(|name| name.parse().ok()) {
            return Ok(Self::Previous(unit));
        }
        if text == "latest" {
            return Ok(Self::Latest);
        }
        if !text.starts_with(|character: char| character.is_ascii_digit()) {
            return Err(ValidationError(format!(
                "unknown window `{}`; expected {} or a duration such as \"7d\"{}",
                truncate(text, 80),
                WINDOW_NAMES.join(", "),
                format_suggestion(text, WINDOW_NAMES.into_iter())
            )));
        }
        match text.parse::<ConfigDuration>()? {
            duration if duration.0.is_zero() => Err(ValidationError("a window must be longer than zero".into())),
            duration => Ok(Self::Trailing(duration)),
        }
    }
}
