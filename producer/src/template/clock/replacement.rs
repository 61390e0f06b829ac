//! A clock reference in SQL, and the text that replaces it.

use std::ops::Range;

use jiff::Timestamp;

use crate::template::sql_text::append_word_separator;

/// An expression that reads the database's clock. The ranges are token indexes.
pub(super) struct ClockReference {
    pub replaced_tokens: Range<usize>,
    /// The whole expression, if its value is the unmodified current time or date.
    pub bare_expression: Option<Range<usize>>,
    /// The replacement, or the reason why the reference cannot be pinned.
    pub replacement: Result<Replacement, &'static str>,
}

impl ClockReference {
    pub(super) fn new_unpinnable(replaced_tokens: Range<usize>, reason: &'static str) -> Self {
        Self { replaced_tokens, bare_expression: None, replacement: Err(reason) }
    }
}

/// Replaces the byte range `span` of the template. An empty span is an insertion.
#[derive(Debug, Clone)]
pub(in crate::template) struct ClockEdit {
    pub span: Range<usize>,
    pub replacement: Replacement,
}

#[derive(Debug, Clone)]
pub(in crate::template) enum Replacement {
    /// SQL that contains `{seconds}` (the Unix time), `{fraction}` (a decimal point and `fraction_digits` digits) or
    /// `{utc}` (the date and time in UTC).
    Timestamp {
        sql: String,
        fraction_digits: usize,
    },
    Verbatim(String),
}

impl Replacement {
    pub(super) fn new_timestamp(sql: impl Into<String>, fraction_digits: usize) -> Self {
        Self::Timestamp { sql: sql.into(), fraction_digits }
    }

    /// Appends the replacement for the time `instant`.
    pub(in crate::template) fn write(&self, instant: Timestamp, output: &mut String) -> Result<(), String> {
        match self {
            Self::Verbatim(text) => output.push_str(text),
            Self::Timestamp { sql, .. } if instant < Timestamp::UNIX_EPOCH && sql.contains("{seconds}") => {
                return Err("this database's clock cannot be set to a time before 1970".into());
            }
            Self::Timestamp { sql, fraction_digits } => {
                let fraction = instant.strftime(".%9f").to_string();
                let fraction = fraction[..=*fraction_digits].trim_end_matches('.');
                let utc =
                    format!("{}{}", instant.strftime("%F %T"), fraction.trim_end_matches('0').trim_end_matches('.'));
                let sql = sql.replace("{seconds}", &instant.as_second().to_string());
                append_word_separator(output);
                output.push_str(&sql.replace("{fraction}", fraction).replace("{utc}", &utc));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(sql: &str, fraction_digits: usize, instant: &str) -> Result<String, String> {
        let mut output = String::new();
        Replacement::new_timestamp(sql, fraction_digits).write(instant.parse().unwrap(), &mut output).map(|()| output)
    }

    #[test]
    fn the_fraction_is_truncated_to_the_precision() {
        let (sql, instant) = ("{seconds}{fraction} {utc}", "1970-01-01T00:00:05.2509Z");
        assert_eq!(render(sql, 3, instant).unwrap(), "5.250 1970-01-01 00:00:05.25");
        assert_eq!(render(sql, 0, instant).unwrap(), "5 1970-01-01 00:00:05");
    }

    #[test]
    fn a_negative_unix_time_is_rejected() {
        assert!(render("{seconds}", 0, "1969-12-31T00:00:00Z").is_err());
        assert!(render("{utc}", 0, "1969-12-31T00:00:00Z").is_ok());
    }
}
