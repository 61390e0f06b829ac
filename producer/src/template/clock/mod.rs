//! Pins the database's clock functions, such as `now()`, to the run's scheduled time.
//!
//! A clock function is replaced by an expression of the same type, which the server converts to the session's time
//! zone. The producer therefore does not need to know that zone.

mod ambiguous;
mod column_alias;
mod date_spec;
mod definitions;
mod detection;
mod dialects;
mod functions;
mod mode;
mod pinner;
mod positions;
mod postgres;
mod replacement;
mod session_date;
mod spec;
mod sqlite;
mod token_stream;
mod validation;

pub(super) use detection::may_read_clock;
pub(super) use functions::{write_live_timestamp, write_timestamp};
pub use mode::ClockMode;
pub(super) use pinner::ClockPinner;
pub(super) use postgres::is_clock_word;
pub(super) use replacement::ClockEdit;
pub(super) use session_date::DateUsage;
pub(super) use validation::{check_clock_words, check_dynamic_sql, check_raw_value};
