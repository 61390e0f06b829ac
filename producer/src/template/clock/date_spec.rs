//! The functions through which each dialect reads a date in the session's time zone.

use shared::sql::Dialect;

/// All names are matched case-insensitively.
pub(super) struct DateSpec {
    /// Clock functions whose value is, or is computed from, the session's date.
    pub date_clocks: &'static [&'static str],
    /// Clock functions that do not depend on the session's zone.
    pub fixed_zone_clocks: &'static [&'static str],
    /// Functions that take the date, or a part of it, from a timestamp.
    pub date_functions: &'static [&'static str],
    /// Functions that do so if they are given a unit of a day or longer.
    pub unit_functions: &'static [&'static str],
    /// Functions that do so if their second argument is a format.
    pub format_functions: &'static [&'static str],
    /// Functions that convert a timestamp to a zone that the call names.
    pub zone_functions: &'static [&'static str],
    /// The last word in the name of each setting that selects the session's zone.
    pub zone_settings: &'static [&'static str],
}

/// Returns `None` if the database's sessions have no time zone.
pub(super) fn get_date_spec(dialect: Dialect) -> Option<&'static DateSpec> {
    match dialect {
        Dialect::Postgres => Some(&POSTGRES),
        Dialect::Mysql => Some(&MYSQL),
        Dialect::Sqlite => None,
        Dialect::Clickhouse => Some(&CLICKHOUSE),
        Dialect::Hive => Some(&HIVE),
        Dialect::Oracle => Some(&ORACLE),
    }
}

const POSTGRES: DateSpec = DateSpec {
    date_clocks: &["current_date", "age"],
    fixed_zone_clocks: &[],
    date_functions: &["date"],
    unit_functions: &["date_trunc", "date_part", "extract"],
    format_functions: &["to_char"],
    zone_functions: &["timezone"],
    zone_settings: &["zone", "timezone"],
};

#[rustfmt::skip]
const MYSQL: DateSpec = DateSpec {
    date_clocks: &["curdate", "current_date"],
    fixed_zone_clocks: &["utc_timestamp", "utc_date", "utc_time"],
    date_functions: &[
        "date", "datediff", "day", "dayname", "dayofmonth", "dayofweek", "dayofyear", "last_day", "left", "month",
        "monthname", "quarter", "to_days", "week", "weekday", "weekofyear", "year", "yearweek",
    ],
    unit_functions: &["extract"],
    format_functions: &["date_format", "from_unixtime", "to_char"],
    zone_functions: &["convert_tz"],
    zone_settings: &["time_zone"],
};

#[rustfmt::skip]
const CLICKHOUSE: DateSpec = DateSpec {
    date_clocks: &["today", "yesterday", "curdate", "current_date"],
    fixed_zone_clocks: &["UTCTimestamp", "UTC_timestamp"],
    date_functions: &[
        "date", "day", "month", "quarter", "year", "toDate", "toDate32", "toDayOfMonth", "toDayOfWeek", "toDayOfYear",
        "toISOWeek", "toISOYear", "toLastDayOfMonth", "toLastDayOfWeek", "toMonday", "toMonth", "toQuarter",
        "toRelativeDayNum", "toStartOfDay", "toStartOfISOYear", "toStartOfMonth", "toStartOfQuarter", "toStartOfWeek",
        "toStartOfYear", "toWeek", "toYear", "toYearWeek", "toYYYYMM", "toYYYYMMDD",
    ],
    unit_functions: &["date_trunc", "dateTrunc", "date_diff", "dateDiff", "dateName", "extract", "toStartOfInterval"],
    format_functions: &["formatDateTime", "date_format"],
    zone_functions: &["toTimeZone"],
    zone_settings: &["session_timezone"],
};

#[rustfmt::skip]
const HIVE: DateSpec = DateSpec {
    date_clocks: &["curdate", "current_date"],
    fixed_zone_clocks: &[],
    date_functions: &[
        "add_months", "date", "date_add", "date_sub", "datediff", "day", "dayofmonth", "dayofweek", "dayofyear",
        "last_day", "month", "next_day", "quarter", "substr", "substring", "to_date", "trunc", "weekday", "weekofyear",
        "year",
    ],
    unit_functions: &["date_trunc", "date_part", "extract"],
    format_functions: &["date_format", "from_unixtime"],
    zone_functions: &["from_utc_timestamp", "to_utc_timestamp", "convert_timezone"],
    zone_settings: &["zone", "timezone"],
};

const ORACLE: DateSpec = DateSpec {
    date_clocks: &["current_date"],
    fixed_zone_clocks: &["sysdate", "systimestamp"],
    date_functions: &["last_day", "next_day", "trunc"],
    unit_functions: &["extract"],
    format_functions: &["to_char"],
    zone_functions: &["sys_extract_utc"],
    zone_settings: &["time_zone"],
};
