//! Parses and evaluates a DolphinScheduler time expression, such as `yyyyMMdd-1` or `add_months(yyyyMMdd,-1)`.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};
use shared::error::format_suggestion;

use super::arithmetic::evaluate_offset;
use super::pattern::Pattern;
use crate::template::dates::{check_year_range, find_week_start};

const MINUTES_PER_DAY: i64 = 24 * 60;
const FUNCTIONS: [&str; 13] = [
    "add_months",
    "this_day",
    "last_day",
    "month_first_day",
    "month_last_day",
    "week_first_day",
    "week_last_day",
    "month_begin",
    "month_end",
    "week_begin",
    "week_end",
    "year_week",
    "timestamp",
];

#[derive(Debug, Clone)]
pub(in crate::template) struct Expression {
    shift: Shift,
    output: OutputFormat,
}

/// Adjustments to the scheduled time, applied in the order of the fields.
#[derive(Debug, Clone, Default)]
struct Shift {
    months: i64,
    boundary: Option<Boundary>,
    days: i64,
    minutes: i64,
}

#[derive(Debug, Clone, Copy)]
enum Boundary {
    MonthStart,
    MonthEnd,
    WeekStart,
    WeekEnd,
}

#[derive(Debug, Clone)]
enum OutputFormat {
    Pattern(Pattern),
    /// Formats the time, parses the text as a local time, and outputs its Unix time.
    EpochSeconds(Pattern),
    /// The week-based year and week number. `first_day` is from 1 (Monday) to 7 (Sunday).
    YearWeek {
        first_day: i64,
        separator: &'static str,
    },
}

/// Returns the expression that a `${system.…}` parameter is short for.
pub(in crate::template) fn resolve_system_parameter(name: &str) -> Option<Expression> {
    let text = match name {
        "system.biz.date" => "yyyyMMdd-1",
        "system.biz.curdate" => "yyyyMMdd",
        "system.datetime" => "yyyyMMddHHmmss",
        _ => return None,
    };
    Expression::parse(text).ok()
}

/// Whether `text`, which failed to parse, is a mistyped expression rather than part of a JSON path.
pub(in crate::template) fn resembles_expression(text: &str) -> bool {
    let text = text.trim_start();
    let is_call = text.split_once('(').is_some_and(|(name, _)| FUNCTIONS.contains(&name.trim_end()));
    let has_fields = ["yy", "YY", "MM", "dd", "HH"].iter().any(|field| text.starts_with(field))
        || text.contains("yyyy")
        || text.contains("YYYY");
    is_call || (has_fields && !text.starts_with(['\'', '"']))
}

impl Expression {
    pub(in crate::template) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let call = text.strip_suffix(')').and_then(|call| call.split_once('('));
        let is_function =
            |name: &str| name.len() > 3 && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        match call.map(|(name, arguments)| (name.trim_end(), arguments)) {
            Some((name, arguments)) if is_function(name) && name != "yyyy" => Self::parse_call(name, arguments),
            _ => Self::parse_pattern_with_offset(text),
        }
    }

    /// Parses `pattern`, `pattern+days` or `pattern-days`. The number of days may be a fraction.
    fn parse_pattern_with_offset(text: &str) -> Result<Self, String> {
        let sign_index = text.rfind('+').or_else(|| text.rfind('-'));
        let starts_offset = |index: &usize| text[index + 1..].trim_start().starts_with(|c: char| c.is_ascii_digit());
        let (format, minutes) = match sign_index.filter(starts_offset) {
            Some(index) => {
                let minutes = evaluate_offset(&text[index + 1..], MINUTES_PER_DAY)?;
                (text[..index].trim_end(), if text[index..].starts_with('-') { -minutes } else { minutes })
            }
            None => (text, 0),
        };
        let shift = match minutes % MINUTES_PER_DAY {
            0 => Shift { days: minutes / MINUTES_PER_DAY, ..Shift::default() },
            _ => Shift { minutes, ..Shift::default() },
        };
        Ok(Self { shift, output: OutputFormat::Pattern(Pattern::parse(format)?) })
    }

    fn parse_call(name: &str, arguments: &str) -> Result<Self, String> {
        if name == "timestamp" {
            return Self::parse_timestamp_call(arguments);
        }
        let (format, count) = match arguments.rsplit_once(',') {
            Some((format, count)) => (format, Some(evaluate_offset(count, 1)?)),
            None => (arguments, None),
        };
        let require_count =
            || count.ok_or_else(|| format!("`{name}` takes a pattern and a number: {name}(yyyyMMdd,0)"));
        let boundary = Some(match (name.starts_with("month"), name.contains("first") || name.contains("begin")) {
            (true, true) => Boundary::MonthStart,
            (true, false) => Boundary::MonthEnd,
            (false, true) => Boundary::WeekStart,
            (false, false) => Boundary::WeekEnd,
        });
        let no_shift = Shift::default();
        let shift = match name {
            "this_day" | "last_day" if count.is_some() => return Err(format!("`{name}` takes only a pattern")),
            "this_day" | "year_week" => no_shift,
            "last_day" => Shift { days: -1, ..no_shift },
            "add_months" => Shift { months: require_count()?, ..no_shift },
            "month_first_day" | "month_last_day" => Shift { months: count.unwrap_or(0), boundary, ..no_shift },
            "week_first_day" | "week_last_day" => {
                Shift { days: count.unwrap_or(0).saturating_mul(7), boundary, ..no_shift }
            }
            "month_begin" | "month_end" | "week_begin" | "week_end" => {
                Shift { days: require_count()?, boundary, ..no_shift }
            }
            _ => return Err(format!("unknown function `{name}`{}", format_suggestion(name, FUNCTIONS))),
        };
        let pattern = Pattern::parse(format.trim())?;
        let output = match (name, count.unwrap_or(1)) {
            ("year_week", first_day @ 1..=7) => {
                OutputFormat::YearWeek { first_day, separator: if format.contains('-') { "-" } else { "" } }
            }
            ("year_week", _) => return Err("a week starts on a day from 1 (Monday) to 7 (Sunday)".into()),
            _ => OutputFormat::Pattern(pattern),
        };
        Ok(Self { shift, output })
    }

    fn parse_timestamp_call(argument: &str) -> Result<Self, String> {
        let Self { shift, output: OutputFormat::Pattern(pattern) } = Self::parse(argument)? else {
            return Err("`timestamp` takes a time in the format yyyyMMddHHmmss".into());
        };
        let sample_time = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        format_epoch_seconds(&pattern, &sample_time)?;
        Ok(Self { shift, output: OutputFormat::EpochSeconds(pattern) })
    }

    pub(in crate::template) fn render(&self, scheduled_time: &ZonedDateTime) -> Result<String, String> {
        let time = check_year_range(self.shift.apply(scheduled_time))?;
        match &self.output {
            OutputFormat::Pattern(pattern) => Ok(pattern.format(&time)),
            OutputFormat::EpochSeconds(pattern) => format_epoch_seconds(pattern, &time),
            OutputFormat::YearWeek { first_day, separator } => {
                // A week belongs to the year of its fourth day.
                let days_into_week = (i64::from(time.weekday().to_monday_one_offset()) - first_day).rem_euclid(7);
                let fourth_day = time.date().saturating_add(Span::new().days(3 - days_into_week));
                Ok(format!("{:04}{separator}{:02}", fourth_day.year(), (fourth_day.day_of_year() - 1) / 7 + 1))
            }
        }
    }
}

impl Shift {
    fn apply(&self, scheduled_time: &ZonedDateTime) -> Option<ZonedDateTime> {
        let add_days = |date: Date, days: i64| date.checked_add(Span::new().try_days(days).ok()?).ok();
        let date = scheduled_time.date().checked_add(Span::new().try_months(self.months).ok()?).ok()?;
        let date = match self.boundary {
            None => date,
            Some(Boundary::MonthStart) => date.first_of_month(),
            Some(Boundary::MonthEnd) => date.last_of_month(),
            Some(Boundary::WeekStart) => find_week_start(date)?,
            Some(Boundary::WeekEnd) => add_days(find_week_start(date)?, 6)?,
        };
        let shifted =
            resolve_local_time(scheduled_time, add_days(date, self.days)?.to_datetime(scheduled_time.time()))?;
        shifted.checked_add(SignedDuration::from_secs(self.minutes.checked_mul(60)?)).ok()
    }
}

/// Resolves `local` in the time zone of `reference`. In a repeated DST hour, keeps the UTC offset of `reference`.
fn resolve_local_time(reference: &ZonedDateTime, local: DateTime) -> Option<ZonedDateTime> {
    reference.with().date(local.date()).time(local.time()).build().ok()
}

fn format_epoch_seconds(pattern: &Pattern, time: &ZonedDateTime) -> Result<String, String> {
    let text = pattern.format(time);
    let local = DateTime::strptime("%Y%m%d%H%M%S", &text).ok().filter(|_| text.len() == 14);
    let local = local.ok_or_else(|| format!("`timestamp` takes a time in the format yyyyMMddHHmmss, not `{text}`"))?;
    Ok(check_year_range(resolve_local_time(time, local))?.timestamp().as_second().to_string())
}
