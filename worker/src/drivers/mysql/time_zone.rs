//! Selects a session's time zone, also on a server whose time zone tables are not loaded.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mysql_async::Error;

use super::sql::quote_literal;
use crate::driver::DbError;

const UNKNOWN_TIME_ZONE: u16 = 1298;
/// A zone whose offset has not changed for this long, and will not, may be replaced by that offset.
const MIN_FIXED_OFFSET_AGE: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);

/// Builds the statement that runs after connecting and after each reset.
pub fn build_setup_statement(time_zone_name: Option<&str>, now: Timestamp) -> String {
    let Some(name) = time_zone_name else { return "SET NAMES utf8mb4".into() };
    let literal = quote_literal(name);
    let value = match shared::config::find_time_zone(name).and_then(|zone| format_fixed_offset(&zone, now)) {
        Some(offset) => format!("IF(CONVERT_TZ('2000-01-01', '+00:00', {literal}) IS NULL, '{offset}', {literal})"),
        None => literal,
    };
    format!("SET NAMES utf8mb4, time_zone = {value}")
}

/// Returns `None` for a zone with daylight saving, in which any one offset would shift the times of the other season.
fn format_fixed_offset(zone: &TimeZone, now: Timestamp) -> Option<String> {
    let (start, offset) = (now - MIN_FIXED_OFFSET_AGE, zone.to_offset(now));
    let is_fixed =
        zone.to_offset(start) == offset && zone.following(start).all(|transition| transition.offset() == offset);
    let (sign, minutes) = (if offset.is_negative() { '-' } else { '+' }, offset.seconds().abs() / 60);
    is_fixed.then(|| format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60))
}

/// Converts the error of a connection attempt, with advice if the server does not know the zone.
pub fn convert_connect_error(error: Error) -> DbError {
    let is_unknown_zone = matches!(&error, Error::Server(error) if error.code == UNKNOWN_TIME_ZONE);
    let error = DbError::from(error);
    if !is_unknown_zone {
        return error;
    }
    DbError::permanent(format_args!(
        "{error}: the server's time zone tables lack the datasource's `timezone`, and no fixed offset can replace it; \
         load the tables with mysql_tzinfo_to_sql, or set `timezone = \"server\"` if the server runs in that zone"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_zone_without_recent_or_future_transitions_has_a_fixed_offset() {
        for (name, expected) in [
            ("UTC", Some("+00:00")),
            ("Asia/Kathmandu", Some("+05:45")),
            ("America/Phoenix", Some("-07:00")),
            ("America/Mexico_City", None),
            ("Europe/Berlin", None),
        ] {
            let offset = format_fixed_offset(&TimeZone::get(name).unwrap(), "2027-01-08T00:00Z".parse().unwrap());
            assert_eq!(offset.as_deref(), expected, "{name}");
        }
    }
}
