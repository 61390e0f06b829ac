//! Parses `watermark = { columns, start, lookback }`.

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use shared::config::ConfigDuration;
use shared::error::ValidationError;
use shared::protocol::watermark::{Watermark, WatermarkType};
use shared::sql::Dialect;

use crate::config::table_reader::{StringOrList, TableReader};
use crate::model::{Lookback, WatermarkConfig};

pub fn parse_watermark(table: &mut TableReader, source_dialect: Option<Dialect>) -> Option<WatermarkConfig> {
    if !table.contains("columns") || !table.contains("start") {
        table.add_error("`watermark` needs `columns` and `start`, the initial value of `{@watermark}`");
    }
    let columns = table.take_with("columns", |names: StringOrList| {
        names.into_non_empty_vec().map_err(|_| "`columns` must not be empty")
    });
    let start = table.take_with("start", |start: toml::Value| parse_start(&start, source_dialect));
    let lookback = table.take_with("lookback", parse_lookback);
    let start = start?;
    if matches!(lookback, Some(Lookback::Count(1..))) && start.value_type != WatermarkType::Number {
        table.add_error("a numeric `lookback` needs a numeric `start`; use a duration such as \"5m\"");
        return None;
    }
    Some(WatermarkConfig { columns: columns?, start, lookback, is_key_column: false })
}

fn parse_lookback(lookback: toml::Value) -> Result<Lookback, ValidationError> {
    match lookback {
        toml::Value::Integer(count @ 0..) => Ok(Lookback::Count(count.into())),
        toml::Value::String(text) => {
            text.parse().map(|ConfigDuration(duration)| Lookback::Duration(duration.try_into().unwrap_or_default()))
        }
        _ => Err(ValidationError::new("`lookback` must be a duration such as \"5m\", or a non-negative integer")),
    }
}

/// Infers the watermark's type from `start`.
fn parse_start(start: &toml::Value, source_dialect: Option<Dialect>) -> Result<Watermark, &'static str> {
    let (value_type, value) = match start {
        toml::Value::Integer(number) => (WatermarkType::Number, number.to_string()),
        toml::Value::Float(number) if number.is_finite() => (WatermarkType::Number, number.to_string()),
        toml::Value::Datetime(time) => (WatermarkType::Text, time.to_string().replacen('T', " ", 1)),
        toml::Value::String(text) => (WatermarkType::Text, text.clone()),
        _ => return Err("`start` must be a time such as \"2020-01-01 00:00:00\", a number or a string"),
    };
    // A database without temporal types compares times as text.
    let has_temporal_types = source_dialect.is_none_or(|dialect| dialect.spec().capabilities.has_temporal_types);
    let time = Pieces::parse(&value).ok().filter(|_| value.contains('-') && has_temporal_types);
    Ok(match time.map(|time| time.offset().is_some()) {
        Some(true) => {
            let instant: Timestamp = value.parse().map_err(|_| "`start` is outside the supported time range")?;
            Watermark { value_type: WatermarkType::Instant, value: instant.strftime("%F %T%.f+00:00").to_string() }
        }
        Some(false) => Watermark { value_type: WatermarkType::Time, value },
        None if value.parse::<i64>().is_ok_and(|number| number.to_string() == value) => {
            Watermark { value_type: WatermarkType::Number, value }
        }
        None => Watermark { value_type, value },
    })
}
