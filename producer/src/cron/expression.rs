//! Parses one cron expression, and matches it against local times with croner.

use croner::Cron;
use croner::parser::{CronParser, CronParserBuilder};
use itertools::Itertools;
use jiff::civil::{DateTime, Time, date, time};

use super::quartz::{self, DAY_OF_MONTH, DAY_OF_WEEK, LastDayOffset};

const MAX_EXPRESSION_BYTES: usize = 1000;
const FIELD_NAMES: [&str; 7] = ["second", "minute", "hour", "day-of-month", "month", "day-of-week", "year"];
const NICKNAMES: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(Debug, Clone)]
pub(super) struct Expression {
    cron: Cron,
    /// A day-of-month rule that croner lacks. If it is set, the day-of-month field of `cron` is a wildcard.
    last_day_offset: Option<LastDayOffset>,
    /// Whether neither the minute nor the hour is a wildcard.
    pub is_fixed_time: bool,
}

impl Expression {
    /// Returns the expressions whose union is `text`.
    pub(super) fn parse(text: &str) -> Result<Vec<Self>, String> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes"));
        }
        if text.starts_with('@') {
            let nickname = NICKNAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            let format_error = || format!("the short forms are {}", NICKNAMES.map(|(name, _)| name).join(", "));
            return Self::parse(nickname.ok_or_else(format_error)?.1);
        }
        if let Some(invalid_char) =
            text.chars().find(|c| !(c.is_ascii_alphanumeric() || c.is_whitespace() || "*?/,-#".contains(*c)))
        {
            return Err(format!("`{invalid_char}` is not a valid character in a cron expression"));
        }
        let text = text.to_ascii_uppercase();
        let fields: Vec<&str> = text.split_whitespace().collect();
        match fields.len() {
            5 => Ok(vec![Self::parse_unix(&fields)?]),
            6 | 7 => {
                let parse_with_days = |days: &String| {
                    Self::parse_quartz(
                        &[&fields[..DAY_OF_MONTH], &[days.as_str()], &fields[DAY_OF_MONTH + 1..]].concat(),
                    )
                };
                quartz::split_days_of_month(fields[DAY_OF_MONTH]).iter().map(parse_with_days).collect()
            }
            count => Err(format!("it has {count} fields; Unix cron has 5, Quartz has 6 or 7")),
        }
    }

    fn parse_unix(fields: &[&str]) -> Result<Self, String> {
        let is_wildcard = |index: usize| fields[index].starts_with(['*', '?']);
        // Debian's cron matches if either day field matches, unless one of them starts with `*`.
        let parser = CronParser::builder().dom_and_dow(is_wildcard(2) || is_wildcard(4));
        // Weekdays range up to 7, so `1/2` includes Sunday. croner would stop at 6.
        let extend_step_to_sunday = |item: &str| match item.split_once('/') {
            Some((start, step)) if !start.is_empty() && !start.contains(['*', '-']) => format!("{start}-7/{step}"),
            _ => item.to_owned(),
        };
        let weekdays = fields[4].split(',').map(extend_step_to_sunday).join(",");
        let cron = compile_fields(parser, &[&fields[..4], &[&weekdays]].concat(), fields, &FIELD_NAMES[1..])?;
        let expression = Self { cron, last_day_offset: None, is_fixed_time: !is_wildcard(0) && !is_wildcard(1) };
        match expression.find_first_match(date(2000, 1, 1).to_datetime(Time::MIN)) {
            Some(_) => Ok(expression),
            None => Err("the day of the month does not exist in any of the selected months".into()),
        }
    }

    fn parse_quartz(fields: &[&str]) -> Result<Self, String> {
        if (fields[DAY_OF_MONTH] == "?") == (fields[DAY_OF_WEEK] == "?") {
            return Err("with 6 or 7 fields (Quartz), exactly one of day-of-month and day-of-week is `?`".into());
        }
        let last_day_offset = LastDayOffset::parse(fields[DAY_OF_MONTH])
            .map_err(|reason| format_field_error(FIELD_NAMES[DAY_OF_MONTH], fields[DAY_OF_MONTH], reason))?;
        let mut rewritten = Vec::new();
        for (index, field) in fields.iter().enumerate() {
            let croner_field = if index == DAY_OF_MONTH && last_day_offset.is_some() { "*" } else { field };
            rewritten.push(
                quartz::rewrite_field(index, croner_field)
                    .map_err(|reason| format_field_error(FIELD_NAMES[index], field, reason))?,
            );
        }
        let rewritten: Vec<&str> = rewritten.iter().map(String::as_str).collect();
        let cron = compile_fields(CronParser::builder().alternative_weekdays(true), &rewritten, fields, &FIELD_NAMES)?;
        // `0/5` and `/5` are Quartz's ways to write `*/5`.
        let is_wildcard = |index: usize| rewritten[index].starts_with(['*', '/']) || rewritten[index].starts_with("0/");
        Ok(Self { cron, last_day_offset, is_fixed_time: !is_wildcard(1) && !is_wildcard(2) })
    }

    /// Returns the first matching local time at or after `from`.
    pub(super) fn find_first_match(&self, mut from: DateTime) -> Option<DateTime> {
        loop {
            let local_time = self.cron.find_next_occurrence(&from, true).ok()?;
            if self.last_day_offset.is_none_or(|rule| rule.matches(local_time.date())) {
                return Some(local_time);
            }
            from = local_time.date().tomorrow().ok()?.to_datetime(Time::MIN);
        }
    }

    /// Returns the last matching local time at or before `until`.
    pub(super) fn find_last_match(&self, mut until: DateTime) -> Option<DateTime> {
        loop {
            let local_time = self.cron.find_previous_occurrence(&until, true).ok()?;
            if self.last_day_offset.is_none_or(|rule| rule.matches(local_time.date())) {
                return Some(local_time);
            }
            until = local_time.date().yesterday().ok()?.to_datetime(time(23, 59, 59, 0));
        }
    }

    pub(super) fn describe(&self) -> String {
        let description = self.cron.describe();
        let description = description.trim_end_matches('.');
        self.last_day_offset.map_or_else(|| description.to_owned(), |rule| format!("{description}, {rule}"))
    }
}

/// Parses `fields`, which are `source_fields` rewritten for croner. croner's errors do not name the invalid field, so
/// on failure each field is parsed again with wildcards in all the others.
fn compile_fields(
    parser: CronParserBuilder,
    fields: &[&str],
    source_fields: &[&str],
    names: &[&str],
) -> Result<Cron, String> {
    let parser = parser.sloppy_ranges(true).build();
    parser.parse(&fields.join(" ")).map_err(|error| {
        let is_invalid_field = |index: &usize| {
            let mut isolated_fields = vec!["*"; fields.len()];
            isolated_fields[*index] = fields[*index];
            parser.parse(&isolated_fields.join(" ")).is_err()
        };
        let Some(index) = (0..fields.len()).find(is_invalid_field) else { return error.to_string() };
        let allowed_values = match names[index] {
            "second" | "minute" => "0-59",
            "hour" => "0-23",
            "day-of-month" => "1-31, and forms such as L and 15W",
            "month" => "1-12 or JAN-DEC",
            "year" => "years such as 2030",
            _ if fields.len() == 5 => "0-7 or SUN-SAT, and forms such as 5L and 1#2",
            _ => "1-7 (1 is Sunday) or SUN-SAT, and forms such as 6L and 2#1 to 2#5",
        };
        let reason = format!("it accepts {allowed_values}, alone or in lists, ascending ranges and steps of 1 or more");
        format_field_error(names[index], source_fields[index], reason)
    })
}

fn format_field_error(name: &str, field: &str, reason: String) -> String {
    format!("the {name} field is `{field}`, but {reason}")
}
