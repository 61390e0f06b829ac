//! Identifies a session's time zone from what its server reports.

use itertools::Itertools;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};
use shared::config::find_time_zone;

use super::error::DbError;
use super::session::{Session, TextRow};
use crate::data::datetime::ParsedDateTime;

const PROBE_INTERVAL: SignedDuration = SignedDuration::from_hours(7 * 24);
const PROBE_COUNT: i32 = 53;

/// A session's time zone. A server's name for it may be an ambiguous abbreviation such as `CST`, or an offset with
/// either sign convention, so the rules are identified by how the server converts a year of instants.
#[derive(Debug, Clone)]
pub struct SessionZone {
    /// The server's name for the zone.
    pub name: String,
    pub rules: TimeZone,
}

impl SessionZone {
    /// Runs `sql`, which must be a [`Driver::build_time_zone_query`](super::Driver::build_time_zone_query) for `probes`.
    pub async fn query(session: &mut dyn Session, sql: &str, probes: &[Timestamp]) -> Result<Self, DbError> {
        Self::from_row(session.query_first_row(sql).await?.unwrap_or_default(), probes)
    }

    fn from_row(row: TextRow, probes: &[Timestamp]) -> Result<Self, DbError> {
        let mut cells = row.into_iter().map(Option::unwrap_or_default);
        let name = cells.next().unwrap_or_default();
        let parse_offset = |(local_time, instant): (String, &Timestamp)| {
            let difference =
                ParsedDateTime::parse(&local_time)?.civil.duration_since(TimeZone::UTC.to_datetime(*instant));
            Some((*instant, Offset::try_from(difference).ok()?))
        };
        let offsets: Option<Vec<_>> = cells.zip(probes).map(parse_offset).collect();
        let rules = offsets.and_then(|offsets| {
            let named = find_time_zone(&name).or_else(|| DateTimeParser::new().parse_time_zone(&name).ok());
            let fixed = offsets.first().map(|(_, offset)| offset.to_time_zone());
            let database = TimeZoneDatabase::bundled();
            let all_zones = database.available().filter_map(|name| database.get(name.as_str()).ok());
            let mut candidates = named.into_iter().chain(fixed).chain(all_zones.take_while(|_| !offsets.is_empty()));
            candidates.find(|zone| offsets.iter().all(|(instant, offset)| zone.to_offset(*instant) == *offset))
        });
        let rules = rules.ok_or_else(|| {
            DbError::permanent(format_args!(
                "the session's time zone `{name}` is unknown; set the datasource's `timezone`"
            ))
        })?;
        let name = if name.is_empty() { rules.to_offset(probes[0]).to_string() } else { name };
        Ok(Self { name, rules })
    }
}

/// Returns one instant for each week of the year up to `now`, in whole seconds.
pub fn list_probe_instants(now: Timestamp) -> Vec<Timestamp> {
    let latest = Timestamp::from_second(now.as_second()).unwrap_or(now);
    (0..PROBE_COUNT).map(|week_count| latest - PROBE_INTERVAL * week_count).collect()
}

/// Builds a query for `name_expression` and, for each of `probes`, the expression that `format_local_time` returns.
pub fn build_probe_query(
    name_expression: &str,
    probes: &[Timestamp],
    format_local_time: impl Fn(Timestamp) -> String,
) -> String {
    format!("SELECT {name_expression}, {}", probes.iter().copied().map(format_local_time).format(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Identifies a session that the server calls `name`, and that converts like `actual_name`.
    fn identify_zone(name: &str, actual_name: &str) -> TimeZone {
        let (probes, actual) =
            (list_probe_instants("2027-01-08T01:00:00.5Z".parse().unwrap()), find_time_zone(actual_name).unwrap());
        let local_times = probes.iter().map(|instant| actual.to_datetime(*instant).to_string());
        let row = std::iter::once(name.to_owned()).chain(local_times).map(Some).collect();
        SessionZone::from_row(row, &probes).unwrap().rules
    }

    #[test]
    fn conversions_outrank_a_misleading_name() {
        for (name, actual_name, winter_hours, summer_hours) in [
            ("CST", "Asia/Shanghai", 8, 8),
            ("CST", "America/Chicago", -6, -5),
            ("EST", "America/New_York", -5, -4),
            ("+08:00", "Etc/GMT+8", -8, -8),
            ("", "Europe/Berlin", 1, 2),
        ] {
            let zone = identify_zone(name, actual_name);
            let get_hours = |text: &str| zone.to_offset(text.parse().unwrap()).seconds() / 3600;
            assert_eq!((get_hours("2027-01-15T00:00Z"), get_hours("2027-07-15T00:00Z")), (winter_hours, summer_hours));
        }
    }

    #[test]
    fn a_name_alone_must_be_a_zone_or_an_offset() {
        let probes = list_probe_instants(Timestamp::UNIX_EPOCH);
        let identify = |name: &str| SessionZone::from_row(vec![Some(name.into())], &probes);
        assert_eq!(identify("+05:30").unwrap().rules.to_offset(probes[0]).seconds(), 19_800);
        assert_eq!(identify("Asia/Shanghai").unwrap().rules.iana_name(), Some("Asia/Shanghai"));
        assert!(identify("LOCAL").unwrap_err().message.contains("`LOCAL` is unknown"));
    }
}
