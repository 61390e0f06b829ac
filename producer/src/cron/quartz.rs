//! Implements the parts of Quartz's cron syntax that croner lacks, mostly by rewriting fields.

use std::fmt;

use itertools::Itertools;
use jiff::civil::{Date, Weekday};

pub(super) const DAY_OF_MONTH: usize = 3;
const MONTH: usize = 4;
pub(super) const DAY_OF_WEEK: usize = 5;
const YEAR: usize = 6;
/// The minimum and maximum value of each field.
const FIELD_BOUNDS: [(u32, u32); 7] = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (1, 7), (1970, 2199)];
const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const LONG_NAMES: &str = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY \
    JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

/// `L-3` or `L-3W`: a number of days before the last day of the month, optionally moved to the nearest weekday.
#[derive(Debug, Clone, Copy)]
pub(super) struct LastDayOffset {
    days: i8,
    uses_nearest_weekday: bool,
}

impl LastDayOffset {
    /// Returns `None` if the day-of-month `field` does not start with `L-`.
    pub(super) fn parse(field: &str) -> Result<Option<Self>, String> {
        let Some(rest) = field.strip_prefix("L-") else { return Ok(None) };
        match rest.strip_suffix('W').unwrap_or(rest).parse() {
            Ok(days @ 0..=30) => Ok(Some(Self { days, uses_nearest_weekday: rest.ends_with('W') })),
            _ => Err("`L-n` takes n from 0 to 30, and no range or step".into()),
        }
    }

    pub(super) fn matches(self, date: Date) -> bool {
        let last_day = date.days_in_month();
        let Ok(target) = date.with().day(last_day - self.days).build() else { return false };
        // The nearest weekday is never in another month.
        let shift = match target.weekday() {
            _ if !self.uses_nearest_weekday => 0,
            Weekday::Saturday if target.day() == 1 => 2,
            Weekday::Saturday => -1,
            Weekday::Sunday if target.day() == last_day => -2,
            Weekday::Sunday => 1,
            _ => 0,
        };
        date.day() == target.day() + shift
    }
}

impl fmt::Display for LastDayOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.uses_nearest_weekday { "on the weekday nearest to " } else { "" };
        let plural = if self.days == 1 { "" } else { "s" };
        write!(f, "{prefix}{} day{plural} before the last day of the month", self.days)
    }
}

/// Splits a day-of-month `field` into fields whose union it is: one for each item with `L` or `W`, and one for the rest.
pub(super) fn split_days_of_month(field: &str) -> Vec<String> {
    if field.split(',').any(str::is_empty) {
        return vec![field.to_owned()];
    }
    let (marked_items, plain_items): (Vec<&str>, Vec<&str>) =
        field.split(',').partition(|item| item.contains(['L', 'W']));
    let plain_field = (!plain_items.is_empty()).then(|| plain_items.join(","));
    plain_field.into_iter().chain(marked_items.into_iter().unique().map(str::to_owned)).collect()
}

/// Rewrites the field at `index` into croner's syntax.
pub(super) fn rewrite_field(index: usize, field: &str) -> Result<String, String> {
    if field.contains('?') && field != "?" {
        return Err("`?` must be the whole field".into());
    }
    let field = &if matches!(index, MONTH | DAY_OF_WEEK) { abbreviate_names(field) } else { field.to_owned() };
    let has_marker = match index {
        DAY_OF_MONTH => field.contains(['L', 'W']),
        DAY_OF_WEEK => field.contains(['L', '#']),
        _ => false,
    };
    if has_marker && field.contains([',', '-', '/']) {
        return Err("Quartz allows `L`, `W` and `#` only with a single day; join several expressions with `|`".into());
    }
    if index == DAY_OF_WEEK && field == "L" {
        return Ok("SAT".into());
    }
    Ok(field.split(',').map(|item| rewrite_item(index, item)).collect::<Result<Vec<_>, _>>()?.join(","))
}

/// Truncates names such as `MONDAY` and `SEPT` to the three letters that Quartz reads.
fn abbreviate_names(field: &str) -> String {
    let abbreviate = |part: &str| {
        let name = part.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
        let is_long = name.len() > 3 && LONG_NAMES.split(' ').any(|long_name| long_name.starts_with(name));
        if is_long { part.replace(name, &name[..3]) } else { part.to_owned() }
    };
    field.split_inclusive([',', '-', '#', '/']).map(abbreviate).collect()
}

/// Rewrites one list item of the field at `index`. A range that wraps around, such as `22-2`, becomes a list.
fn rewrite_item(index: usize, item: &str) -> Result<String, String> {
    let (min, max) = FIELD_BOUNDS[index];
    let (range, step) = match item.split_once('/').map(|(range, step)| (range, step.parse::<u32>())) {
        None => (item, 1),
        Some((range, _)) if range.starts_with(char::is_alphabetic) => {
            return Err("Quartz ignores a step after a name: remove the step, or use numbers".into());
        }
        Some((start, Ok(0))) if start.parse::<u32>().is_ok() => return Ok(start.to_owned()),
        // After a range, Quartz accepts a step of any size.
        Some((range, Ok(step)))
            if step > max
                && let Some((start, _)) = range.split_once('-') =>
        {
            return Ok(start.into());
        }
        Some((range, Ok(step))) if (1..=max).contains(&step) => (range, step),
        Some(_) => return Err(format!("the step must be from 1 to {max}")),
    };
    if index == YEAR {
        let is_wildcard = matches!(range, "*" | "");
        if !is_wildcard && !range.split('-').all(|year| year.parse().is_ok_and(|year| (min..=max).contains(&year))) {
            return Err(format!("the year must be from {min} to {max}"));
        }
        return Ok(if is_wildcard && step > 1 { format!("{min}/{step}") } else { item.to_owned() });
    }
    let parse_value = |text: &str| {
        let month = (1..).zip(MONTHS).find(|(_, name)| index == MONTH && *name == text).map(|(number, _)| number);
        month.or(text.parse().ok()).filter(|value| (min..=max).contains(value))
    };
    let Some((start, end)) = range.split_once('-').and_then(|(start, end)| parse_value(start).zip(parse_value(end)))
    else {
        return Ok(item.to_owned());
    };
    if start <= end {
        return Ok(item.to_owned());
    }
    let mut wrapped_values = (start..=max).chain(min..=end).step_by(step as usize);
    Ok(wrapped_values.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_rewritten_into_croner_syntax() {
        for (index, field, expected) in [
            (2, "22-2/2,5", "22,0,2,5"),
            (1, "5/0", "5"),
            (MONTH, "NOVEMBER-JAN", "11,12,1"),
            (DAY_OF_WEEK, "L", "SAT"),
            (YEAR, "*/4", "1970/4"),
        ] {
            assert_eq!(rewrite_field(index, field).as_deref(), Ok(expected));
        }
    }
}
