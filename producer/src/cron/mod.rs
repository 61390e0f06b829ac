//! Computes fire times from Unix and Quartz cron expressions.

mod dst;
mod expression;
mod quartz;

use std::sync::OnceLock;

use dst::RESOLUTION;
use expression::Expression;
use itertools::Itertools;
use jiff::tz::TimeZone;
use jiff::{RoundMode, SignedDuration, Timestamp, TimestampRound, Unit};
use shared::error::ValidationError;
use shared::text::truncate;

const SAMPLED_FIRE_TIMES: usize = 16;
const MAX_EXPRESSIONS: usize = 1000;
/// The maximum length of the expression that an error message quotes.
const MAX_EXCERPT_BYTES: usize = 80;

/// The union of one or more cron expressions. An instant that several of them match is one fire time.
#[derive(Debug, Clone)]
pub struct Schedule {
    expressions: Vec<Expression>,
    shortest_interval: OnceLock<Option<SignedDuration>>,
}

impl Schedule {
    /// Each of `texts` may contain several expressions separated by `|`.
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<Self, ValidationError> {
        let texts = texts.iter().flat_map(|text| text.as_ref().split('|')).map(str::trim);
        if !(1..=MAX_EXPRESSIONS).contains(&texts.clone().count()) {
            return Err(ValidationError(format!("a schedule must have 1 to {MAX_EXPRESSIONS} cron expressions")));
        }
        let parse_expression = |text| {
            Expression::parse(text).map_err(|error| {
                ValidationError(format!("invalid cron expression `{}`: {error}", truncate(text, MAX_EXCERPT_BYTES)))
            })
        };
        Ok(Self {
            expressions: texts.map(parse_expression).flatten_ok().collect::<Result<_, _>>()?,
            shortest_interval: OnceLock::new(),
        })
    }

    /// Returns the first fire time strictly after `instant`.
    pub fn find_next_fire_time(&self, instant: Timestamp, time_zone: &TimeZone) -> Option<Timestamp> {
        let from = round_to_second(instant, RoundMode::Floor)?.checked_add(RESOLUTION).ok()?;
        self.expressions.iter().filter_map(|expression| dst::find_first_fire_time(expression, from, time_zone)).min()
    }

    /// Returns the last fire time strictly before `instant`.
    pub fn find_previous_fire_time(&self, instant: Timestamp, time_zone: &TimeZone) -> Option<Timestamp> {
        let until = round_to_second(instant, RoundMode::Ceil)?.checked_sub(RESOLUTION).ok()?;
        self.expressions.iter().filter_map(|expression| dst::find_last_fire_time(expression, until, time_zone)).max()
    }

    /// Returns the shortest interval among the first fire times since 1970 in UTC, or `None` if there is only one.
    pub fn get_shortest_interval(&self) -> Option<SignedDuration> {
        *self.shortest_interval.get_or_init(|| {
            let find_next = |time: &Timestamp| self.find_next_fire_time(*time, &TimeZone::UTC);
            let times = std::iter::successors(find_next(&Timestamp::UNIX_EPOCH), find_next).take(SAMPLED_FIRE_TIMES);
            times.tuple_windows().map(|(earlier, later)| later.duration_since(earlier)).min()
        })
    }

    /// Describes the schedule in English.
    pub fn describe(&self) -> String {
        self.expressions.iter().map(Expression::describe).join("; ")
    }
}

fn round_to_second(instant: Timestamp, mode: RoundMode) -> Option<Timestamp> {
    instant.round(TimestampRound::new().smallest(Unit::Second).mode(mode)).ok()
}
