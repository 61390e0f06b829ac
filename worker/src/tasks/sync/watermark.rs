//! Computes a sync's watermark: the maximum of its watermark columns, excluding future times and numeric outliers.
//!
//! Such values would move the watermark past rows that are not written yet. Excluding a value is always safe, because
//! its row is only read again.

use core::fmt::NumBuffer;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use shared::protocol::watermark::{Watermark, WatermarkType, infer_epoch_unit_nanos};

use super::plan::CopyPlan;
use crate::data::datetime::ParsedDateTime;
use crate::data::number::{DecimalView, write_decimal};
use crate::data::{Batch, Column, DataType, Value};
use crate::driver::DbError;
use crate::drivers::get_driver;
use crate::error::RunError;
use crate::pool::PooledSession;

/// If more values than this lie above a gap, they are not outliers: the sequence itself has jumped.
const MAX_OUTLIERS: u64 = 100;
/// All numbers up to this one share the lowest magnitude bucket.
const MIN_BUCKET_VALUE: i128 = 1000;
const DATE_LENGTH: usize = "2020-08-31".len();

/// The time at which the source was queried.
#[derive(Clone, Copy)]
pub struct SourceClock {
    instant: Timestamp,
    /// The same time in the time zone of the source's session.
    local_time: DateTime,
}

impl SourceClock {
    pub async fn read(source: &mut PooledSession<'_>) -> Result<Self, DbError> {
        let query = source.driver().current_time_query();
        let text = source.query_value(query).await?.unwrap_or_default();
        let parsed = ParsedDateTime::parse(&text).ok_or_else(|| {
            DbError::permanent(format_args!("expected a date and time from the server's clock, got `{text}`"))
        })?;
        Ok(Self { instant: shared::clock::now(), local_time: parsed.civil })
    }

    /// Lowers `local_time` to the earliest time that a row written from now on could have. A time without an offset
    /// may be in the session's zone or in `time_zone`, whose next transition may set the clock back.
    fn with_earliest_local_time(self, time_zone: &TimeZone) -> Self {
        let next_transition = time_zone.following(self.instant).next().map(|transition| transition.timestamp());
        let local_times =
            [self.instant].into_iter().chain(next_transition).map(|instant| time_zone.to_datetime(instant));
        Self { local_time: local_times.fold(self.local_time, DateTime::min), ..self }
    }

    fn is_future_time(self, time: ParsedDateTime) -> bool {
        match time.offset_seconds {
            None => self.local_time < time.civil,
            Some(offset_seconds) => {
                time.civil.duration_since(TimeZone::UTC.to_datetime(self.instant)).as_secs() > offset_seconds.into()
            }
        }
    }
}

/// Groups numbers of similar size. All values of other types share the default bucket.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct MagnitudeBucket {
    /// True for numbers that are plausible Unix timestamps in the past.
    is_past_timestamp: bool,
    log2: u32,
}

struct BucketStats {
    value_count: u64,
    max: Watermark,
}

pub struct WatermarkTracker {
    /// Each watermark column, with its index in the query.
    columns: Vec<(usize, Column)>,
    /// True if the source compares stored values regardless of the column's declared type, as SQLite does.
    has_dynamic_typing: bool,
    /// True if the watermark columns are the target's key, whose numbers are ids even if they resemble timestamps.
    is_key: bool,
    clock: SourceClock,
    buckets: BTreeMap<MagnitudeBucket, BucketStats>,
}

impl WatermarkTracker {
    pub fn new(plan: &CopyPlan, query_columns: &[Column], clock: SourceClock) -> Result<Self, RunError> {
        let columns = plan.watermark_indexes.iter().map(|index| (*index, query_columns[*index].clone())).collect_vec();
        if let Some((_, Column { name, .. })) = columns.iter().find(|(_, column)| !is_watermark_type(column.data_type))
        {
            return Err(RunError::permanent(format_args!(
                "the watermark's column `{name}` must be a date, a timestamp, a number or text"
            )));
        }
        Ok(Self {
            columns,
            has_dynamic_typing: get_driver(plan.load.source_dialect).capabilities().has_dynamic_typing,
            is_key: plan.load.key_indexes.iter().map(|index| &plan.query_indexes[*index]).eq(&plan.watermark_indexes),
            clock: clock.with_earliest_local_time(plan.converter.source_time_zone.as_ref().unwrap_or(&TimeZone::UTC)),
            buckets: BTreeMap::new(),
        })
    }

    pub fn observe_batch(&mut self, batch: &Batch) -> Result<(), RunError> {
        let mut scratch = String::new();
        for (column_index, column) in &self.columns {
            let data_type = if self.has_dynamic_typing { DataType::Any } else { column.data_type };
            for value in batch.column(*column_index) {
                scratch.clear();
                let Some((value_type, text)) = normalize_value(value, data_type, self.clock, &mut scratch) else {
                    continue;
                };
                if let Some(other) = self.buckets.values().next().filter(|stats| stats.max.value_type != value_type) {
                    return Err(RunError::permanent(format_args!(
                        "the watermark's columns must have one type, but `{}` contains {value} and \
                         another value is {:?}",
                        column.name, other.max.value
                    )));
                }
                let is_number = value_type == WatermarkType::Number;
                let bucket = if is_number { self.compute_bucket(text) } else { MagnitudeBucket::default() };
                let stats = self.buckets.entry(bucket).or_insert_with(|| BucketStats {
                    value_count: 0,
                    max: Watermark { value_type, value: text.to_owned() },
                });
                stats.value_count += 1;
                if value_type.compare(text, &stats.max.value).is_gt() {
                    text.clone_into(&mut stats.max.value);
                }
            }
        }
        Ok(())
    }

    fn compute_bucket(&self, decimal: &str) -> MagnitudeBucket {
        let digits = decimal.split_once('.').map_or(decimal, |(integer_part, _)| integer_part);
        let integer = digits.parse().unwrap_or(if digits.starts_with('-') { i128::MIN } else { i128::MAX });
        let is_past = |unit_nanos: i128| integer * unit_nanos <= self.clock.instant.as_nanosecond();
        MagnitudeBucket {
            is_past_timestamp: !self.is_key && infer_epoch_unit_nanos(integer).is_some_and(is_past),
            log2: integer.max(MIN_BUCKET_VALUE).ilog2(),
        }
    }

    /// Returns the maximum, excluding up to [`MAX_OUTLIERS`] values that lie above an empty bucket. If any number is a
    /// past Unix timestamp, only those count: the column's other numbers are future times or sentinels.
    pub fn into_watermark(self) -> Option<Watermark> {
        let mut buckets = self.buckets.into_iter().rev();
        let (mut higher_bucket, BucketStats { value_count: mut higher_count, mut max }) = buckets.next()?;
        for (bucket, stats) in buckets {
            if higher_count > MAX_OUTLIERS || bucket.is_past_timestamp != higher_bucket.is_past_timestamp {
                break;
            }
            if bucket.log2 + 1 < higher_bucket.log2 {
                max = stats.max;
            }
            higher_bucket = bucket;
            higher_count += stats.value_count;
        }
        Some(max)
    }
}

fn is_watermark_type(data_type: DataType) -> bool {
    !matches!(
        data_type,
        DataType::Bool | DataType::Bytes { .. } | DataType::Time { .. } | DataType::Json | DataType::Other
    )
}

/// Returns the type and the comparable text of `value`; `None` for NULL, bytes, infinities and future times.
fn normalize_value<'a>(
    value: Value<'a>,
    data_type: DataType,
    clock: SourceClock,
    scratch: &'a mut String,
) -> Option<(WatermarkType, &'a str)> {
    match (value, data_type) {
        (Value::Null | Value::Bytes(_), _) => return None,
        (Value::Int(number), _) => scratch.push_str(number.format_into(&mut NumBuffer::new())),
        (Value::Float(number), _) => number.is_finite().then(|| write_decimal(scratch, number))?,
        (Value::Text(text), DataType::Int { .. } | DataType::Decimal(_)) => DecimalView::parse(text)?.write(scratch),
        (Value::Text(text), _) => {
            let (value_type, time) = match data_type {
                DataType::Instant { .. } => (WatermarkType::Instant, Some(ParsedDateTime::parse(text)?)),
                _ if data_type.is_temporal() => (WatermarkType::Time, Some(ParsedDateTime::parse(text)?)),
                _ => {
                    let parse_date_prefix = || ParsedDateTime::parse(text.get(..DATE_LENGTH)?);
                    (WatermarkType::Text, ParsedDateTime::parse(text).or_else(parse_date_prefix))
                }
            };
            return time.is_none_or(|time| !clock.is_future_time(time)).then_some((value_type, text));
        }
    }
    Some((WatermarkType::Number, scratch))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-01T12:00:00Z.
    const NOW_SECONDS: i64 = 1_798_804_800;

    fn create_tracker(data_type: DataType) -> WatermarkTracker {
        let instant = Timestamp::from_second(NOW_SECONDS).unwrap();
        WatermarkTracker {
            columns: vec![(0, Column::new("updated", data_type))],
            has_dynamic_typing: false,
            is_key: false,
            clock: SourceClock { instant, local_time: TimeZone::UTC.to_datetime(instant) },
            buckets: BTreeMap::new(),
        }
    }

    fn build_batch<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Batch {
        let mut batch = Batch::new(1);
        values.into_iter().for_each(|value| batch.push(value));
        batch
    }

    fn compute_watermark<'a>(
        mut tracker: WatermarkTracker,
        values: impl IntoIterator<Item = Value<'a>>,
    ) -> Option<String> {
        tracker.observe_batch(&build_batch(values)).unwrap();
        tracker.into_watermark().map(|watermark| watermark.value)
    }

    fn compute_integer_watermark(numbers: impl IntoIterator<Item = i64>) -> String {
        compute_watermark(create_tracker(DataType::BIGINT), numbers.into_iter().map(Value::Int)).unwrap()
    }

    #[test]
    fn watermark_is_the_numeric_maximum() {
        assert_eq!(compute_integer_watermark([9, 100, -500, 20]), "100");
    }

    #[test]
    fn nulls_and_infinities_yield_no_watermark() {
        assert_eq!(
            compute_watermark(create_tracker(DataType::DOUBLE), [Value::Null, Value::Float(f64::INFINITY)]),
            None
        );
    }

    #[test]
    fn values_above_a_gap_are_outliers_unless_there_are_many() {
        assert_eq!(compute_integer_watermark((1..=50).chain(900_001..=900_100)), "50");
        assert_eq!(compute_integer_watermark((1..=50).chain(900_001..=900_101)), "900101");
    }

    #[test]
    fn future_unix_timestamps_are_excluded_unless_the_column_is_the_key() {
        let numbers = [NOW_SECONDS - 1, NOW_SECONDS + 1];
        assert_eq!(compute_integer_watermark(numbers), numbers[0].to_string());
        let key_tracker = WatermarkTracker { is_key: true, ..create_tracker(DataType::BIGINT) };
        assert_eq!(compute_watermark(key_tracker, numbers.map(Value::Int)), Some(numbers[1].to_string()));
    }

    #[test]
    fn future_times_are_excluded() {
        for (data_type, past, future) in [
            (DataType::DateTime { precision: 0 }, "2027-01-01 11:59:59", "2027-01-01 12:00:01"),
            (DataType::Instant { precision: 0 }, "2027-01-01 11:59:59+00:00", "2027-01-01 12:00:01+00:00"),
            (DataType::TEXT, "2026-12-31 batch 7", "2027-01-02 batch 1"),
        ] {
            let watermark = compute_watermark(create_tracker(data_type), [past, future].map(Value::Text));
            assert_eq!(watermark.as_deref(), Some(past));
        }
    }

    #[test]
    fn mixed_value_types_are_an_error() {
        let error = create_tracker(DataType::Any).observe_batch(&build_batch([Value::Int(1), Value::Text("a")]));
        assert!(error.unwrap_err().to_string().contains("must have one type"));
    }

    #[test]
    fn hour_that_daylight_saving_will_repeat_is_in_the_future() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        for (instant, expected) in [("2027-10-31T00:40:00Z", "02:00:00"), ("2027-10-31T01:40:00Z", "02:40:00")] {
            let clock =
                SourceClock { instant: instant.parse().unwrap(), local_time: "2027-10-31 02:40".parse().unwrap() };
            assert_eq!(clock.with_earliest_local_time(&berlin).local_time.time().to_string(), expected);
        }
    }
}
