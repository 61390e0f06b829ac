//! The clock functions and related syntax of each dialect.

use shared::sql::Dialect;

use super::spec::{Arguments, ClockFunction, ClockSpec, ColumnNaming, ImplicitClocks, VariableSyntax};

pub(super) fn get_clock_spec(dialect: Dialect) -> &'static ClockSpec {
    match dialect {
        Dialect::Postgres => &POSTGRES,
        Dialect::Mysql => &MYSQL,
        Dialect::Sqlite => &SQLITE,
        Dialect::Clickhouse => &CLICKHOUSE,
        Dialect::Hive => &HIVE,
        Dialect::Oracle => &ORACLE,
    }
}

const fn define(
    names: &'static [&'static str],
    arguments: Arguments,
    fraction_digits: usize,
    sql: &'static str,
) -> ClockFunction {
    ClockFunction { names, arguments, fraction_digits, sql }
}

const POSTGRES: ClockSpec = ClockSpec {
    functions: POSTGRES_FUNCTIONS,
    live_timestamp: "now()",
    implicit_clocks: ImplicitClocks::SpecialLiteralsAndAge,
    allows_quoted_function_names: true,
    built_in_schema: Some("pg_catalog"),
    variable_syntax: VariableSyntax::None,
    column_naming: ColumnNaming::FunctionName,
    temporary_schema: Some("pg_temp"),
    extra_definition_verbs: &[],
    immediate_alter_keywords: &["using"],
    has_alter_table_mutations: false,
    has_multi_table_insert: false,
    has_insert_function: false,
};

#[rustfmt::skip]
const POSTGRES_FUNCTIONS: &[ClockFunction] = &[
    define(&["current_timestamp"], Arguments::Precision, 6, "CAST('{utc}+00' AS timestamptz{p})"),
    define(
        &["now()", "transaction_timestamp()", "statement_timestamp()", "clock_timestamp()"],
        Arguments::None, 6, "CAST('{utc}+00' AS timestamptz)",
    ),
    define(&["current_date"], Arguments::None, 6, "CAST(timestamptz '{utc}+00' AS date)"),
    define(&["current_time"], Arguments::Precision, 6, "CAST(timestamptz '{utc}+00' AS timetz{p})"),
    define(&["localtime"], Arguments::Precision, 6, "CAST(timestamptz '{utc}+00' AS time{p})"),
    define(&["localtimestamp"], Arguments::Precision, 6, "CAST(timestamptz '{utc}+00' AS timestamp{p})"),
    define(&["timeofday()"], Arguments::None, 6, "to_char(timestamptz '{utc}+00', 'Dy Mon DD HH24:MI:SS.US YYYY TZ')"),
];

const MYSQL: ClockSpec = ClockSpec {
    functions: MYSQL_FUNCTIONS,
    live_timestamp: "now()",
    implicit_clocks: ImplicitClocks::TimestampVariable,
    allows_quoted_function_names: false,
    built_in_schema: None,
    variable_syntax: VariableSyntax::AtSign,
    column_naming: ColumnNaming::ExpressionText,
    temporary_schema: None,
    extra_definition_verbs: &[],
    immediate_alter_keywords: &[],
    has_alter_table_mutations: false,
    has_multi_table_insert: false,
    has_insert_function: true,
};

#[rustfmt::skip]
const MYSQL_FUNCTIONS: &[ClockFunction] = &[
    define(
        &["now()", "sysdate()", "current_timestamp", "localtime", "localtimestamp"],
        Arguments::Precision, 0, "FROM_UNIXTIME({seconds}{fraction})",
    ),
    define(&["curdate()", "current_date"], Arguments::None, 0, "DATE(FROM_UNIXTIME({seconds}))"),
    define(
        &["curtime()", "current_time"],
        Arguments::Precision, 0, "CAST(FROM_UNIXTIME({seconds}{fraction}) AS TIME{p})",
    ),
    // A bare number would be a column position in GROUP BY and ORDER BY.
    define(&["unix_timestamp()"], Arguments::None, 0, "({seconds} + 0)"),
    define(&["utc_timestamp"], Arguments::Precision, 0, "CAST('{utc}' AS DATETIME{p})"),
    define(&["utc_date"], Arguments::None, 0, "DATE(TIMESTAMP '{utc}')"),
    define(&["utc_time"], Arguments::Precision, 0, "CAST(TIMESTAMP '{utc}' AS TIME{p})"),
];

const SQLITE: ClockSpec = ClockSpec {
    functions: SQLITE_FUNCTIONS,
    live_timestamp: "current_timestamp",
    implicit_clocks: ImplicitClocks::DateFunctionArguments,
    allows_quoted_function_names: false,
    built_in_schema: None,
    variable_syntax: VariableSyntax::BindParameter,
    column_naming: ColumnNaming::ExpressionText,
    temporary_schema: Some("temp"),
    extra_definition_verbs: &[],
    immediate_alter_keywords: &[],
    has_alter_table_mutations: false,
    has_multi_table_insert: false,
    has_insert_function: false,
};

const SQLITE_FUNCTIONS: &[ClockFunction] = &[
    define(&["current_timestamp"], Arguments::None, 0, "datetime('{utc}Z')"),
    define(&["current_date"], Arguments::None, 0, "date('{utc}Z')"),
    define(&["current_time"], Arguments::None, 0, "time('{utc}Z')"),
];

const CLICKHOUSE: ClockSpec = ClockSpec {
    functions: CLICKHOUSE_FUNCTIONS,
    live_timestamp: "now()",
    implicit_clocks: ImplicitClocks::UncalledFunctions,
    allows_quoted_function_names: true,
    built_in_schema: None,
    variable_syntax: VariableSyntax::None,
    column_naming: ColumnNaming::NotPreserved,
    temporary_schema: None,
    extra_definition_verbs: &["attach", "replace"],
    immediate_alter_keywords: &["update", "delete", "drop", "detach", "attach", "replace", "move", "partition"],
    has_alter_table_mutations: true,
    has_multi_table_insert: false,
    has_insert_function: false,
};

#[rustfmt::skip]
const CLICKHOUSE_FUNCTIONS: &[ClockFunction] = &[
    define(
        &["now()", "nowInBlock()", "current_timestamp", "localtimestamp"],
        Arguments::Forwarded("toDateTime({seconds}, "), 0, "toDateTime({seconds})",
    ),
    define(
        &["now64()", "nowInBlock64()"],
        Arguments::Forwarded("toDateTime64(toDecimal128('{seconds}{fraction}', 9), "), 9,
        "toDateTime64(toDecimal128('{seconds}{fraction}', 9), 3)",
    ),
    define(&["today()", "curdate()", "current_date"], Arguments::None, 0, "toDate(toDateTime({seconds}))"),
    define(&["yesterday()"], Arguments::None, 0, "(toDate(toDateTime({seconds})) - 1)"),
    define(&["localtime()"], Arguments::None, 0, "CAST(toDateTime({seconds}) AS Time)"),
    define(&["UTCTimestamp()", "UTC_timestamp()"], Arguments::None, 0, "toDateTime({seconds}, 'UTC')"),
];

const HIVE: ClockSpec = ClockSpec {
    functions: HIVE_FUNCTIONS,
    live_timestamp: "current_timestamp",
    implicit_clocks: ImplicitClocks::NonPortableSpecialLiterals,
    allows_quoted_function_names: true,
    built_in_schema: None,
    variable_syntax: VariableSyntax::None,
    column_naming: ColumnNaming::NotPreserved,
    temporary_schema: None,
    extra_definition_verbs: &[],
    immediate_alter_keywords: &["partition"],
    has_alter_table_mutations: false,
    has_multi_table_insert: false,
    has_insert_function: false,
};

#[rustfmt::skip]
const HIVE_FUNCTIONS: &[ClockFunction] = &[
    define(
        &["current_timestamp", "now()"],
        Arguments::None, 3, "CAST(concat(from_unixtime({seconds}), '{fraction}') AS TIMESTAMP)",
    ),
    define(&["current_date", "curdate()"], Arguments::None, 0, "CAST(from_unixtime({seconds}, 'yyyy-MM-dd') AS DATE)"),
    define(&["unix_timestamp()"], Arguments::None, 0, "CAST({seconds} AS BIGINT)"),
    define(
        &["localtimestamp()"],
        Arguments::None, 3, "CAST(concat(from_unixtime({seconds}), '{fraction}') AS TIMESTAMP_NTZ)",
    ),
];

const ORACLE: ClockSpec = ClockSpec {
    functions: ORACLE_FUNCTIONS,
    live_timestamp: "current_timestamp",
    implicit_clocks: ImplicitClocks::None,
    allows_quoted_function_names: false,
    built_in_schema: None,
    variable_syntax: VariableSyntax::BindParameter,
    column_naming: ColumnNaming::NotPreserved,
    temporary_schema: None,
    extra_definition_verbs: &[],
    immediate_alter_keywords: &["partition"],
    has_alter_table_mutations: false,
    has_multi_table_insert: true,
    has_insert_function: false,
};

// SYSDATE and SYSTIMESTAMP are in the time zone of the server's host, whose current offset is all that SQL can read.
#[rustfmt::skip]
const ORACLE_FUNCTIONS: &[ClockFunction] = &[
    define(
        &["current_timestamp"],
        Arguments::Precision, 6,
        "CAST(TIMESTAMP '{utc} +00:00' AT TIME ZONE SESSIONTIMEZONE AS TIMESTAMP{p} WITH TIME ZONE)",
    ),
    define(
        &["localtimestamp"],
        Arguments::Precision, 6, "CAST(TIMESTAMP '{utc} +00:00' AT TIME ZONE SESSIONTIMEZONE AS TIMESTAMP{p})",
    ),
    define(
        &["current_date"],
        Arguments::None, 0, "CAST(TIMESTAMP '{utc} +00:00' AT TIME ZONE SESSIONTIMEZONE AS DATE)",
    ),
    define(
        &["sysdate"],
        Arguments::None, 0, "CAST(TIMESTAMP '{utc} +00:00' AT TIME ZONE TO_CHAR(SYSTIMESTAMP, 'TZH:TZM') AS DATE)",
    ),
    define(
        &["systimestamp"], Arguments::Precision, 6,
        "CAST(TIMESTAMP '{utc} +00:00' AT TIME ZONE TO_CHAR(SYSTIMESTAMP, 'TZH:TZM') AS TIMESTAMP{p} WITH TIME ZONE)",
    ),
];
