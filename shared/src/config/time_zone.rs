//! Looks up IANA time zones by name.

use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::error::{ValidationError, format_suggestion};

pub fn find_time_zone(name: &str) -> Option<TimeZone> {
    // The system database has newer rules than the bundled one, but a minimal image may omit some zones.
    let zone = TimeZone::get(name.trim()).or_else(|_| TimeZoneDatabase::bundled().get(name.trim()));
    zone.ok().filter(|zone| !zone.is_unknown())
}

pub fn parse_time_zone(name: &str) -> Result<TimeZone, ValidationError> {
    find_time_zone(name).ok_or_else(|| {
        let hint = format_hint(name.trim());
        ValidationError(format!("unknown time zone `{name}` (names look like Asia/Shanghai){hint}"))
    })
}

/// Offsets and abbreviations get no spelling suggestion: the most similar name is usually an unrelated zone.
fn format_hint(input: &str) -> String {
    let uppercase = input.to_ascii_uppercase();
    let offset = uppercase.trim_start_matches("GMT").trim_start_matches("UTC").trim_start();
    if offset.starts_with(['+', '-']) {
        let hours = offset.trim_end_matches(":00").parse::<i8>().ok().filter(|hours| (-12..=14).contains(hours));
        return hours
            .map(|hours| format!("; a fixed UTC{hours:+} is `Etc/GMT{:+}`, with the sign reversed", -hours))
            .unwrap_or_default();
    }
    if input.len() <= 4 && input == uppercase {
        return "; an abbreviation may stand for several zones".into();
    }
    let zone_names: Vec<String> = TimeZoneDatabase::bundled().available().map(|zone| zone.to_string()).collect();
    format_suggestion(input, zone_names.iter().map(String::as_str))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_zone_gets_a_hint_for_its_form() {
        for (name, expected) in [("UTC+8", "`Etc/GMT-8`"), ("CST", "abbreviation"), ("Asia/Shangai", "`Asia/Shanghai`")]
        {
            let error = parse_time_zone(name).unwrap_err();
            assert!(error.0.contains(expected), "{error}");
        }
    }
}
