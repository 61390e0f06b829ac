//! Watermarks of incremental syncs: their configuration, their state, and the value of `{@watermark}`.

use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, Timestamp};
use shared::error::ValidationError;
use shared::protocol::watermark::{Watermark, WatermarkType, infer_epoch_unit_nanos};

use crate::template::{Param, TemporalType};

/// Covers rows whose transactions commit after rows with greater values were copied.
const DEFAULT_LOOKBACK: SignedDuration = SignedDuration::from_mins(5);
/// Scopes retained per task. The next run in an evicted scope copies from `start`.
const MAX_SCOPES: usize = 256;
const DATE_BYTES: usize = "2020-08-31".len();
const DATE_TIME_BYTES: usize = "2020-08-31 09:05:00".len();

/// The `watermark` setting of a sync task.
#[derive(Debug, Clone)]
pub struct WatermarkConfig {
    pub columns: Vec<String>,
    pub start: Watermark,
    pub(crate) lookback: Option<Lookback>,
    /// True if the column is `into.key`. Its numbers are then ids, even if they resemble Unix times.
    pub(crate) is_key_column: bool,
}

/// The distance below the maximum copied value at which the next run starts.
#[derive(Debug, Clone, Copy)]
pub enum Lookback {
    Duration(SignedDuration),
    Count(i128),
}

/// The values that the succeeded runs of one watermark scope have observed.
#[derive(Debug, Clone, PartialEq)]
pub struct WatermarkState {
    pub(crate) max_value: Watermark,
    /// All rows below this value have committed: a run read the source at least one lookback after it was observed.
    pub(crate) settled_value: Option<Watermark>,
    /// The next candidate for `settled_value`, and an upper bound of the time at which it was observed.
    pub(crate) pending_value: Option<(Watermark, Timestamp)>,
    pub latest_scheduled_for: Option<Timestamp>,
}

/// The maximum value that one succeeded run read.
pub struct WatermarkObservation<'a> {
    pub max_value: &'a Watermark,
    pub scheduled_for: Timestamp,
    /// Lower bound of the time at which the run read the source, if known.
    pub read_after: Option<Timestamp>,
    /// Upper bound of the time at which the run read the source.
    pub read_before: Timestamp,
}

impl WatermarkState {
    /// Merges `observation` into `previous`. If the column's type has changed, `previous` is discarded.
    pub fn from_observation(
        previous: Option<&Self>,
        observation: &WatermarkObservation,
        config: Option<&WatermarkConfig>,
    ) -> Self {
        let observed = observation.max_value;
        let previous = previous.filter(|previous| previous.max_value.value_type == observed.value_type);
        let mut state = previous.cloned().unwrap_or_else(|| Self {
            max_value: observed.clone(),
            settled_value: None,
            pending_value: None,
            latest_scheduled_for: None,
        });
        state.latest_scheduled_for = state.latest_scheduled_for.max(Some(observation.scheduled_for));
        if state.max_value.is_before(observed) {
            state.max_value = observed.clone();
        }
        let has_settled = |(_, observed_before): &mut (Watermark, Timestamp)| {
            let elapsed = observation.read_after.map(|read_after| read_after.duration_since(*observed_before));
            elapsed.zip(config).is_some_and(|(elapsed, config)| elapsed >= config.max_commit_delay())
        };
        if let Some((value, _)) = state.pending_value.take_if(has_settled) {
            state.settled_value = Some(value);
        }
        let is_unsettled = state.settled_value.as_ref().is_none_or(|settled| settled.is_before(observed));
        if state.pending_value.is_none() && is_unsettled {
            state.pending_value = Some((observed.clone(), observation.read_before));
        }
        state
    }
}

/// The watermarks of one task by scope key, most recently advanced first.
#[derive(Debug, Default, PartialEq)]
pub struct WatermarksByScope(pub(crate) Vec<(String, WatermarkState)>);

impl WatermarksByScope {
    pub fn get(&self, scope: &str) -> Option<&WatermarkState> {
        self.0.iter().find(|(key, _)| key == scope).map(|(_, state)| state)
    }

    /// Sets the state of `scope`. Returns false if it is unchanged.
    pub fn advance(&mut self, scope: &str, state: WatermarkState) -> bool {
        if self.get(scope) == Some(&state) {
            return false;
        }
        self.0.retain(|(key, _)| key != scope);
        self.0.insert(0, (scope.to_owned(), state));
        self.0.truncate(MAX_SCOPES);
        true
    }
}

impl WatermarkConfig {
    /// The longest time that a source transaction is assumed to remain uncommitted.
    fn max_commit_delay(&self) -> SignedDuration {
        if let Some(Lookback::Duration(duration)) = self.lookback { duration } else { DEFAULT_LOOKBACK }
    }

    /// Returns the value of `{@watermark}` for `state`. The value is never below `start`.
    pub fn resolve(&self, state: Option<&WatermarkState>) -> Result<Param, ValidationError> {
        let lower_bound =
            state.and_then(|state| self.subtract_lookback(&state.max_value).or_else(|| state.settled_value.clone()));
        let Watermark { value_type, value } =
            lower_bound.filter(|bound| !bound.is_before(&self.start)).unwrap_or_else(|| self.start.clone());
        Ok(match value_type {
            WatermarkType::Number => Param::new_number(value),
            WatermarkType::Text => Param::new_text(value),
            WatermarkType::Time => Param::new_text(value).with_temporal_type(TemporalType::LocalDateTime),
            WatermarkType::Instant => {
                let instant =
                    value.parse().map_err(|error| ValidationError(format!("the watermark `{value}`: {error}")))?;
                Param::new_text(value).with_temporal_type(TemporalType::Instant(instant))
            }
        })
    }

    /// Returns `None` if the lookback cannot be expressed in the unit of the value.
    fn subtract_lookback(&self, Watermark { value_type, value }: &Watermark) -> Option<Watermark> {
        let value = match (self.lookback, value_type) {
            (Some(Lookback::Count(0) | Lookback::Duration(SignedDuration::ZERO)), _) => value.clone(),
            (Some(Lookback::Count(count)), WatermarkType::Number) => {
                floor_decimal(value)?.checked_sub(count)?.to_string()
            }
            (Some(Lookback::Duration(duration)), WatermarkType::Number) if !self.is_key_column => {
                subtract_from_epoch(value, duration)?
            }
            (_, WatermarkType::Number) => return None,
            _ => subtract_from_time_text(value, self.max_commit_delay())?,
        };
        Some(Watermark { value_type: *value_type, value })
    }
}

fn floor_decimal(decimal: &str) -> Option<i128> {
    let (integer_part, has_fraction) = decimal.split_once('.').map_or((decimal, false), |(integer, _)| (integer, true));
    integer_part.parse::<i128>().ok()?.checked_sub((has_fraction && decimal.starts_with('-')).into())
}

/// Subtracts `duration` from a Unix time whose unit is inferred from its magnitude.
fn subtract_from_epoch(decimal: &str, duration: SignedDuration) -> Option<String> {
    let unit_count = floor_decimal(decimal)?;
    let unit_nanos = infer_epoch_unit_nanos(unit_count)?;
    Some((unit_count * unit_nanos - duration.as_nanos()).div_euclid(unit_nanos).to_string())
}

/// Subtracts `duration` and preserves the format of `text`, because some sources compare times as text.
fn subtract_from_time_text(text: &str, duration: SignedDuration) -> Option<String> {
    if text.len() == DATE_BYTES {
        return Some(DateTime::from(text.parse::<Date>().ok()?).checked_sub(duration).ok()?.date().to_string());
    }
    let (date_time, suffix) = text.split_at_checked(DATE_TIME_BYTES)?;
    let earlier = date_time.parse::<DateTime>().ok()?.checked_sub(duration).ok()?;
    let separator = &date_time[DATE_BYTES..=DATE_BYTES];
    Some(format!("{}{separator}{}{suffix}", earlier.date(), earlier.strftime("%T")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_number(value: &str) -> Watermark {
        Watermark { value_type: WatermarkType::Number, value: value.into() }
    }

    fn build_config(lookback: Option<Lookback>) -> WatermarkConfig {
        WatermarkConfig { columns: vec!["id".into()], start: build_number("5"), lookback, is_key_column: false }
    }

    fn observe_value(
        previous: Option<&WatermarkState>,
        value: &str,
        second: i64,
        config: &WatermarkConfig,
    ) -> WatermarkState {
        let (max_value, time) = (&build_number(value), Timestamp::from_second(second).unwrap());
        let observation =
            WatermarkObservation { max_value, scheduled_for: time, read_after: Some(time), read_before: time };
        WatermarkState::from_observation(previous, &observation, Some(config))
    }

    #[test]
    fn count_lookback_is_subtracted_but_stops_at_the_start_value() {
        let config = build_config(Some(Lookback::Count(10)));
        for (observed, expected) in [("100", "90"), ("12", "5")] {
            let state = observe_value(None, observed, 0, &config);
            assert_eq!(config.resolve(Some(&state)).unwrap(), Param::from_text(expected));
        }
    }

    #[test]
    fn number_is_used_only_after_a_later_read_has_settled_it() {
        let config = build_config(None);
        let first = observe_value(None, "10", 0, &config);
        let second = observe_value(Some(&first), "20", 299, &config);
        assert_eq!(config.resolve(Some(&second)).unwrap(), Param::from_text("5"));
        let third = observe_value(Some(&second), "30", 300, &config);
        assert_eq!(config.resolve(Some(&third)).unwrap(), Param::from_text("10"));
    }

    #[test]
    fn subtraction_preserves_the_format_and_the_unit() {
        let duration = SignedDuration::from_mins(5);
        assert_eq!(subtract_from_time_text("2020-08-31", duration).unwrap(), "2020-08-30");
        assert_eq!(subtract_from_time_text("2020-08-31T00:01:00.5Z", duration).unwrap(), "2020-08-30T23:56:00.5Z");
        assert_eq!(subtract_from_epoch("1600000300000", duration).unwrap(), "1600000000000");
        assert_eq!(floor_decimal("-1.5"), Some(-2));
    }
}
