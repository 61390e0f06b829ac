//! The registry of `{@name}` macros: the built-in ones, and those that a project defines.

use std::collections::BTreeMap;
use std::sync::Arc;

use shared::error::{ValidationError, format_suggestion};

use super::macro_definition::{MacroDefinition, Unit};
use super::segment::{Source, TimeExpression, TimeReference};

/// Macros that have no unit, and therefore take no offset.
const UNITLESS_MACROS: [(&str, Source); 5] = [
    ("now", Source::Instant(TimeReference::Scheduled)),
    ("window_end", Source::Instant(TimeReference::Scheduled)),
    ("window_start", Source::Instant(TimeReference::WindowStart)),
    ("live_now", Source::Instant(TimeReference::Live)),
    ("watermark", Source::Watermark),
];
const BUILT_IN_DEFINITIONS: [(&str, Unit, &str); 4] = [
    ("date", Unit::Day, "%Y%m%d"),
    ("date_timestamp", Unit::Second, "%s"),
    ("date_minute_timestamp", Unit::Minute, "%s"),
    ("date_hour_timestamp", Unit::Hour, "%s"),
];

/// Macro definitions by lower-case name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Macros(Arc<BTreeMap<String, Arc<MacroDefinition>>>);

impl Default for Macros {
    fn default() -> Self {
        let entries = BUILT_IN_DEFINITIONS
            .map(|(name, unit, format)| (name.into(), Arc::new(MacroDefinition { unit, format: format.into() })));
        Self(Arc::new(entries.into()))
    }
}

impl Macros {
    pub fn define(&mut self, name: &str, definition: MacroDefinition) -> Result<(), ValidationError> {
        if !name.starts_with(|c: char| !c.is_numeric()) || !name.chars().all(is_macro_name_char) {
            return Err(ValidationError(format!(
                "`{name}` is not a valid macro name: use letters, digits and `_`, and do not start with a digit"
            )));
        }
        if self.contains(name) {
            return Err(ValidationError(format!("there is already a macro `{{@{}}}`", name.to_lowercase())));
        }
        definition.validate()?;
        Arc::make_mut(&mut self.0).insert(name.to_lowercase(), Arc::new(definition));
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).chain(UNITLESS_MACROS.map(|(name, _)| name))
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        let lowercase_name = name.to_lowercase();
        self.names().any(|known_name| known_name == lowercase_name)
    }

    /// Resolves `{@name}` or `{@name+offset}`.
    pub(super) fn resolve(&self, name: &str, offset: Option<i64>) -> Result<Source, String> {
        let lowercase_name = name.to_lowercase();
        if let Some(definition) = self.0.get(&lowercase_name) {
            let expression = TimeExpression::Macro { definition: definition.clone(), offset: offset.unwrap_or(0) };
            return Ok(Source::FormattedTime(expression));
        }
        match (UNITLESS_MACROS.into_iter().find(|(name, _)| *name == lowercase_name), offset) {
            (Some((_, source)), None) => Ok(source),
            (Some(_), Some(_)) => {
                Err(format!("`{{@{name}}}` has no unit, so it takes no offset: add or subtract outside the braces"))
            }
            (None, _) => Err(format!("unknown macro `{{@{name}}}`{}", format_suggestion(name, self.names()))),
        }
    }
}

pub(super) fn is_macro_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
