//! A `<time>` element that shows a local time and its time zone.

use askama::Template;
use askama::filters::HtmlSafe;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::format::{format_local_time, format_time_zone_abbreviation, get_time_zone_name};

#[derive(Template)]
#[template(path = "components/time_label.html")]
pub struct TimeLabel {
    time: Timestamp,
    local_time: String,
    abbreviation: String,
    tooltip: String,
}

impl HtmlSafe for TimeLabel {}

impl TimeLabel {
    pub fn new(time: Timestamp, time_zone: &TimeZone) -> Self {
        Self::from_pattern(time, time_zone, "%F %T")
    }

    /// Omits the date if it is the date of `now`, and otherwise omits the seconds.
    pub fn new_compact(time: Timestamp, time_zone: &TimeZone, now: Timestamp) -> Self {
        let is_today = time_zone.to_datetime(time).date() == time_zone.to_datetime(now).date();
        Self::from_pattern(time, time_zone, if is_today { "%T" } else { "%F %H:%M" })
    }

    fn from_pattern(time: Timestamp, time_zone: &TimeZone, pattern: &str) -> Self {
        Self {
            time,
            local_time: format_local_time(time, time_zone, pattern),
            abbreviation: format_time_zone_abbreviation(time, time_zone),
            tooltip: format!("{}; {time:.0}", get_time_zone_name(time_zone)),
        }
    }
}
