//! Parses and applies Java `DateTimeFormatter` patterns, with English month and day names.

use jiff::ZonedDateTime;

/// Sequences of pattern letters that result only from a letter in the wrong case, each with its error message.
const COMMON_MISTAKES: [(&str, &str); 4] = [
    ("ym", "`mm` is the minute: write `MM` for the month"),
    ("MD", "`DD` is the day of the year: write `dd` for the day of the month"),
    ("MdHM", "`MM` is the month: write `mm` for the minute"),
    ("mS", "`SS` is a fraction of the second: write `ss` for the second"),
];

#[derive(Debug, Clone)]
pub(super) struct Pattern(Vec<Element>);

#[derive(Debug, Clone)]
enum Element {
    Literal(char),
    /// A numeric field, and its zero-padded width.
    Number(fn(&ZonedDateTime) -> i16, usize),
    Strftime(&'static str),
    /// The fraction of a second, with this number of digits.
    Fraction(usize),
    /// The UTC offset, in the style that the pattern letter and its repeat count select.
    Offset(char, usize),
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (mut elements, mut is_quoted, mut characters) = (Vec::new(), false, text.chars().peekable());
        let mut letters = String::new();
        while let Some(c) = characters.next() {
            match c {
                '\'' if characters.next_if_eq(&'\'').is_some() => elements.push(Element::Literal(c)),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted => elements.push(Element::Literal(c)),
                '#' | '{' | '}' | '"' => return Err(format!("`{c}` is not a valid character in a date pattern")),
                _ if c.is_ascii_alphabetic() => {
                    letters.push(c);
                    elements.push(parse_field(c, 1 + std::iter::from_fn(|| characters.next_if_eq(&c)).count())?);
                }
                _ => {
                    // A comma starts another date, so it separates the letters that are checked for mistakes.
                    letters.extend(Some(c).filter(|c| *c == ','));
                    elements.push(Element::Literal(c));
                }
            }
        }
        if let Some((_, error)) = COMMON_MISTAKES.iter().find(|(fields, _)| letters.contains(fields)) {
            Err((*error).into())
        } else if text.contains("a-z") {
            Err("`a-z` is a range of letters, not a date pattern".into())
        } else if is_quoted {
            Err("a quote in this date pattern is never closed".into())
        } else if elements.iter().all(|element| matches!(element, Element::Literal(_))) {
            Err("a date pattern needs a field, such as yyyy, MM or dd".into())
        } else {
            Ok(Self(elements))
        }
    }

    pub(super) fn format(&self, time: &ZonedDateTime) -> String {
        let format_element = |element: &Element| match *element {
            Element::Literal(c) => c.to_string(),
            Element::Number(field, width) => format!("{:0width$}", field(time)),
            Element::Strftime(format) => time.strftime(format).to_string(),
            Element::Fraction(digit_count) => format!("{:09}", time.subsec_nanosecond())[..digit_count].to_owned(),
            Element::Offset('X', _) if time.offset().seconds() == 0 => "Z".to_owned(),
            Element::Offset(_, 1) if time.offset().seconds() % 3600 == 0 => time.strftime("%:::z").to_string(),
            Element::Offset(_, count) => time.strftime(if count == 3 { "%:z" } else { "%z" }).to_string(),
        };
        self.0.iter().map(format_element).collect()
    }
}

/// Parses a run of `count` repetitions of `letter`.
fn parse_field(letter: char, count: usize) -> Result<Element, String> {
    let build_number = |field| Element::Number(field, count);
    Ok(match (letter, count) {
        ('y' | 'u', 2) => build_number(|time| time.year() % 100),
        ('y' | 'u', ..=4) => build_number(|time| time.year()),
        ('Q' | 'q', ..=2) => build_number(|time| (i16::from(time.month()) + 2) / 3),
        ('Q' | 'q', 3) => Element::Strftime("Q%q"),
        ('M' | 'L', ..=2) => build_number(|time| time.month().into()),
        ('M' | 'L', 3) => Element::Strftime("%b"),
        ('M' | 'L', 4) => Element::Strftime("%B"),
        ('d', ..=2) => build_number(|time| time.day().into()),
        ('D', ..=3) => build_number(|time| time.day_of_year()),
        ('E', ..=3) => Element::Strftime("%a"),
        ('E', 4) => Element::Strftime("%A"),
        ('a', 1) => Element::Strftime("%p"),
        ('H', ..=2) => build_number(|time| time.hour().into()),
        ('k', ..=2) => build_number(|time| (i16::from(time.hour()) + 23) % 24 + 1),
        ('K', ..=2) => build_number(|time| i16::from(time.hour()) % 12),
        ('h', ..=2) => build_number(|time| (i16::from(time.hour()) + 11) % 12 + 1),
        ('m', ..=2) => build_number(|time| time.minute().into()),
        ('s', ..=2) => build_number(|time| time.second().into()),
        ('S', ..=9) => Element::Fraction(count),
        ('Z', ..=3) => Element::Strftime("%z"),
        ('X' | 'x', ..=3) => Element::Offset(letter, count),
        ('z', ..=3) => Element::Strftime("%Z"),
        ('V', 2) => Element::Strftime("%Q"),
        ('Y', _) => return Err("`YYYY` is the week-based year, which is wrong around New Year: write `yyyy`".into()),
        ('w' | 'W' | 'e' | 'c', _) => {
            return Err(format!(
                "`{letter}` depends on Java's locale: use year_week(yyyyMMdd) for weeks, `EEE` for days"
            ));
        }
        _ => {
            let letters = letter.to_string().repeat(count);
            return Err(format!("`{letters}` is not a date pattern field; put other letters in single quotes"));
        }
    })
}
