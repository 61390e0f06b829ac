//! Parses and formats dates and times in the text formats that [`DataType`](super::DataType) specifies.

use jiff::civil::{Date, DateTime, Time};

use super::number::write_padded;

/// The offset that follows every `DataType::Instant` value.
pub const UTC_SUFFIX: &str = "+00:00";

/// A date with an optional time and UTC offset, parsed from ISO 8601 or SQL format.
#[derive(Debug, Clone, Copy)]
pub struct ParsedDateTime {
    pub civil: DateTime,
    /// Seconds east of UTC.
    pub offset_seconds: Option<i32>,
    /// The text had the format of [`write_datetime`], except possibly for trailing zeros in the fraction.
    pub is_canonical: bool,
}

impl ParsedDateTime {
    /// Accepts the years 1 to 9999.
    pub fn parse(text: &str) -> Option<Self> {
        let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, ref rest @ ..] = *text.as_bytes() else { return None };
        let year = i16::from(parse_two_digits(y0, y1)?) * 100 + i16::from(parse_two_digits(y2, y3)?);
        let date = Date::new(year, parse_two_digits(m0, m1)?, parse_two_digits(d0, d1)?).ok().filter(|_| year > 0)?;
        let (time, suffix) = match rest {
            [] => (Time::midnight(), rest),
            [b' ' | b'T' | b't', time @ ..] => parse_time_prefix(time)?,
            _ => return None,
        };
        let offset_seconds = match suffix.trim_ascii_start() {
            [] => None,
            b"Z" | b"z" | b"UTC" => Some(0),
            [b'+', offset @ ..] => Some(parse_offset_seconds(offset)?),
            [b'-', offset @ ..] => Some(-parse_offset_seconds(offset)?),
            _ => return None,
        };
        let is_canonical = rest.len() >= 9 && rest[0] == b' ' && suffix.is_empty();
        Some(Self { civil: date.to_datetime(time), offset_seconds, is_canonical })
    }
}

fn parse_two_digits(tens: u8, ones: u8) -> Option<i8> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| ((tens - b'0') * 10 + ones - b'0') as i8)
}

/// Parses `09:05[:00[.5]]` at the start of `text`, and returns the time and the remaining bytes.
pub fn parse_time_prefix(text: &[u8]) -> Option<(Time, &[u8])> {
    let [h0, h1, b':', m0, m1, ref rest @ ..] = *text else { return None };
    let (second, rest) = match *rest {
        [b':', s0, s1, ref rest @ ..] => (parse_two_digits(s0, s1)?, rest),
        _ => (0, rest),
    };
    let (nanos, rest) = match rest {
        [b'.', rest @ ..] => {
            let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let scale = 10i32.pow(9u32.checked_sub(digits.len() as u32).filter(|missing| *missing < 9)?);
            (digits.iter().fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0')) * scale, rest)
        }
        _ => (0, rest),
    };
    Some((Time::new(parse_two_digits(h0, h1)?, parse_two_digits(m0, m1)?, second, nanos).ok()?, rest))
}

fn parse_offset_seconds(text: &[u8]) -> Option<i32> {
    let (hours, minutes) = match *text {
        [h0, h1] => (parse_two_digits(h0, h1)?, 0),
        [h0, h1, m0, m1] | [h0, h1, b':', m0, m1] => (parse_two_digits(h0, h1)?, parse_two_digits(m0, m1)?),
        _ => return None,
    };
    Some(i32::from(hours) * 3600 + i32::from(minutes) * 60)
}

fn write_two_digits(output: &mut String, value: u8) {
    output.push(char::from(b'0' + value / 10 % 10));
    output.push(char::from(b'0' + value % 10));
}

/// Does not validate the date, because MySQL can store invalid ones.
pub fn write_date(output: &mut String, year: u32, month: u8, day: u8) {
    write_padded(output, year, 4);
    for part in [month, day] {
        output.push('-');
        write_two_digits(output, part);
    }
}

pub fn write_time(output: &mut String, hour: u32, minute: u8, second: u8, nanos: u32) {
    write_padded(output, hour, 2);
    for part in [minute, second] {
        output.push(':');
        write_two_digits(output, part);
    }
    if nanos > 0 {
        output.push('.');
        write_padded(output, nanos, 9);
        output.truncate(output.trim_end_matches('0').len());
    }
}

pub fn write_civil_time(output: &mut String, time: Time) {
    write_time(output, time.hour() as u32, time.minute() as u8, time.second() as u8, time.subsec_nanosecond() as u32);
}

/// The year must be at least 1.
pub fn write_datetime(output: &mut String, civil: DateTime) {
    write_date(output, civil.year() as u32, civil.month() as u8, civil.day() as u8);
    output.push(' ');
    write_civil_time(output, civil.time());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iso_and_sql_formats_are_parsed() {
        for (text, expected, offset_seconds, is_canonical) in [
            ("2020-08-31", "2020-08-31 00:00:00", None, false),
            ("2020-08-31 09:05:00.250", "2020-08-31 09:05:00.25", None, true),
            ("2020-08-31T09:05Z", "2020-08-31 09:05:00", Some(0), false),
            ("0001-01-01 00:00:00 -0530", "0001-01-01 00:00:00", Some(-19_800), false),
            ("9999-12-31 23:59:59.999999999+08", "9999-12-31 23:59:59.999999999", Some(28_800), false),
        ] {
            let (parsed, mut output) = (ParsedDateTime::parse(text).unwrap(), String::new());
            write_datetime(&mut output, parsed.civil);
            assert_eq!(
                (&*output, parsed.offset_seconds, parsed.is_canonical),
                (expected, offset_seconds, is_canonical)
            );
        }
    }

    #[test]
    fn invalid_dates_and_times_are_rejected() {
        for text in
            ["0000-01-01", "2021-02-29", "2020-8-31", "2020-08-31 24:00", "2020-08-31 09:05:00.", "2020-08-31 BC"]
        {
            assert!(ParsedDateTime::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn mysql_zero_date_and_long_time_are_written() {
        let mut output = String::new();
        write_date(&mut output, 0, 0, 0);
        output.push(' ');
        write_time(&mut output, 838, 59, 59, 1000);
        assert_eq!(output, "0000-00-00 838:59:59.000001");
    }
}
