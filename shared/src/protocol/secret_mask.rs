//! Masks the secrets that a message itself contains: parameters and SQL literals whose name marks them as credentials.
//!
//! The scan needs no dialect, because it must also find a password inside a string, as in dynamic SQL or a connection
//! string. Where dialects differ, it masks more rather than less.

use std::borrow::Cow;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::message::Message;
use super::report::ResultSet;
use crate::config::secret::MASK;

/// A name is sensitive if it ends with one of these, in any case.
const SENSITIVE_SUFFIXES: [&str; 12] = [
    "password",
    "passwd",
    "pwd",
    "passphrase",
    "secret",
    "token",
    "credentials",
    "apikey",
    "api_key",
    "access_key",
    "secret_key",
    "private_key",
];
/// A shorter value is masked only as a whole word, because it may also be a part of ordinary text.
const MIN_SUBSTRING_BYTES: usize = 8;
/// A shorter parameter is not masked in a result, where it would probably match unrelated values.
const MIN_RESULT_VALUE_BYTES: usize = 6;
/// If the number of values times the length of a text exceeds this, the text is masked entirely instead of searched.
const MAX_SEARCHED_BYTES: usize = 1 << 28;

pub fn is_sensitive_name(name: &str) -> bool {
    SENSITIVE_SUFFIXES.iter().any(|suffix| {
        name.len()
            .checked_sub(suffix.len())
            .is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(suffix.as_bytes()))
    })
}

/// The secret values, longest first, in each form in which a text may contain them.
#[derive(Debug, Default)]
pub struct SecretMask(Vec<String>);

impl SecretMask {
    pub fn from_message(message: &Message) -> Self {
        let payload = message.format_payload();
        Self::from_values(list_secret_params(message).chain(find_secret_literals(&payload).map(str::to_owned)))
    }

    /// Finds the secrets in a template, or in any other text.
    pub fn from_text(text: &str) -> Self {
        Self::from_values(find_secret_literals(text).filter(|value| !value.contains("${")).map(str::to_owned))
    }

    /// Finds the secrets in an encoded message, which may be malformed or truncated.
    pub fn from_body(body: &[u8]) -> Self {
        match Message::decode(body) {
            Ok(message) => Self::from_message(&message),
            Err(_) => Self::from_text(&String::from_utf8_lossy(body)),
        }
    }

    fn from_values(values: impl Iterator<Item = String>) -> Self {
        let mut forms = Vec::new();
        for value in values.filter(|value| !value.is_empty()) {
            let doubled = value.replace('\'', "''");
            let backslashed = value.replace('\\', r"\\");
            let sql_forms = [
                value.replace("''", "'"),
                doubled.replace('\\', r"\\"),
                backslashed.replace('\'', r"\'"),
                utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string(),
                doubled,
                value,
            ];
            for form in sql_forms {
                let json = Value::from(form.as_str()).to_string();
                forms.extend([json[1..json.len() - 1].to_owned(), form]);
            }
        }
        forms.sort_unstable_by(|first, second| (second.len(), second).cmp(&(first.len(), first)));
        forms.dedup();
        Self(forms)
    }

    /// Returns `text` with each secret replaced by `***`. The result is borrowed if `text` contains none.
    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.0.len().saturating_mul(text.len()) > MAX_SEARCHED_BYTES {
            return MASK.to_owned().into();
        }
        let mut text = Cow::Borrowed(text);
        for value in &self.0 {
            let (mut masked, mut copied_length) = (String::new(), 0);
            for (start, _) in text.match_indices(value.as_str()) {
                let end = start + value.len();
                let is_inside_word =
                    text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
                if value.len() >= MIN_SUBSTRING_BYTES || !is_inside_word {
                    masked.extend([&text[copied_length..start], MASK]);
                    copied_length = end;
                }
            }
            if copied_length > 0 {
                text = (masked + &text[copied_length..]).into();
            }
        }
        text
    }
}

/// Masks the sensitive parameters of `message` in its result, which is written to the log and to history.
pub fn mask_result_set(result_set: &mut ResultSet, message: &Message) {
    let mask =
        SecretMask::from_values(list_secret_params(message).filter(|value| value.len() >= MIN_RESULT_VALUE_BYTES));
    if !mask.0.is_empty() {
        for text in result_set.columns.iter_mut().chain(result_set.rows.iter_mut().flatten().flatten()) {
            *text = mask.apply(text).into_owned();
        }
    }
}

fn list_secret_params(message: &Message) -> impl Iterator<Item = String> {
    let values = message.params.iter().filter(|(name, _)| is_sensitive_name(name)).map(|(_, value)| value);
    let scalars = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    scalars.filter_map(|value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Splits `text` after its first word, which is empty if `text` starts with another character.
fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !is_word_byte(byte)).unwrap_or(text.len()))
}

/// Returns the text after `keyword`, if that is the next word of `text`.
fn strip_keyword<'a>(text: &'a str, keyword: &str) -> Option<&'a str> {
    let (word, rest) = split_word(text.trim_start());
    word.eq_ignore_ascii_case(keyword).then_some(rest)
}

/// Returns the value after each sensitive name and each `IDENTIFIED BY`, as it is written in `text`.
fn find_secret_literals(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            let word;
            (word, text) = split_word(&text[text.bytes().position(is_word_byte)?..]);
            let value = match word {
                _ if word.eq_ignore_ascii_case("identified") => parse_identified_clause(text),
                _ if is_sensitive_name(word) => parse_assigned_value(text),
                _ => None,
            };
            if value.is_some() {
                return value;
            }
        }
    })
}

/// Parses `[WITH plugin] BY value`, where `VIA`, `AS` and `USING` are alternatives, and the value may be unquoted.
fn parse_identified_clause(text: &str) -> Option<&str> {
    let after_plugin = ["with", "via"].iter().find_map(|keyword| strip_keyword(text, keyword));
    let text = after_plugin.map_or(text, |rest| rest.trim_start().trim_start_matches(|c: char| !c.is_whitespace()));
    let text = ["by", "as", "using"].iter().find_map(|keyword| strip_keyword(text, keyword))?.trim_start();
    let text = ["password", "values"].iter().find_map(|keyword| strip_keyword(text, keyword)).unwrap_or(text);
    parse_quoted_value(text).or_else(|| parse_unquoted_value(text))
}

/// Parses what follows a sensitive name: `'x'`, `= 'x'`, `('x')`, `FOR user = 'x'`, JSON's `": "x"`, or `=x`.
fn parse_assigned_value(text: &str) -> Option<&str> {
    let value_text = match strip_keyword(text, "for") {
        Some(rest) => &rest[rest.find(['=', ';', '\n'])?..],
        None => text.strip_prefix("\":").unwrap_or(text),
    };
    parse_quoted_value(value_text.trim_start_matches(|c: char| c.is_whitespace() || "=:>(".contains(c)))
        .or_else(|| parse_unquoted_value(text.strip_prefix('=')?))
}

fn parse_unquoted_value(text: &str) -> Option<&str> {
    text.split(|c: char| c.is_whitespace() || "'\";&,()".contains(c)).next().filter(|value| !value.is_empty())
}

/// Returns the contents of the string at the start of `text`. An unterminated string extends to the end of `text`.
fn parse_quoted_value(text: &str) -> Option<&str> {
    let text = text.trim_start();
    let text = text.strip_prefix(['E', 'e', 'N', 'n']).filter(|rest| rest.starts_with('\'')).unwrap_or(text);
    let delimiter = match text.as_bytes() {
        [b'$', ..] => text.get(..split_word(&text[1..]).0.len() + 2).filter(|tag| tag.ends_with('$'))?,
        // A string inside a string has doubled quotes. Before these bytes, they are an empty string instead.
        [b'\'', b'\'', next, ..] if !next.is_ascii_whitespace() && !b"';,)".contains(next) => "''",
        [b'\'' | b'"', ..] => &text[..1],
        _ => return None,
    };
    let (body, delimiter, mut index) = (&text[delimiter.len()..], delimiter.as_bytes(), 0);
    let has_escapes = delimiter[0] != b'$';
    while let Some(rest @ [first, ..]) = body.as_bytes().get(index..) {
        index += match rest.strip_prefix(delimiter) {
            Some(after) if has_escapes && after.starts_with(delimiter) => 2 * delimiter.len(),
            Some(_) => return Some(&body[..index]),
            None if has_escapes && *first == b'\\' => 2,
            None => 1,
        };
    }
    Some(body)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_message(sql: &str, params: Value) -> Message {
        let body = json!({"id": "a", "task": "t", "datasource": "db", "sql": sql, "params": params});
        Message::decode(body.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn the_value_of_each_credential_clause_is_masked() {
        for (template, secret) in [
            ("alter role app with encrypted PASSWORD '{}' valid until 'infinity'", "it''s 密"),
            ("alter role app password E'{}'", r"a\'b"),
            ("alter role app password $pw${}$pw$", "a'b"),
            ("do 'begin alter role app password ''{}''; end'", "s3"),
            ("create user 'app'@'%' identified with mysql_native_password by '{}'", "s3"),
            ("create user app identified via ed25519 using password('{}')", "s3"),
            ("alter user app identified by {} account unlock", "S3#cret"),
            ("alter user app identified by \"{}\"", "s 3"),
            ("set password for 'app'@'%' = '{}'", "s3"),
            ("select dblink('host=db password={} user=app', 'select 1')", "s3"),
            ("copy t from 's3://b' secret_access_key '{}'", "k/1+"),
            (r#"select '{"client_secret": "{}"}'"#, "s4"),
            ("alter role app password '{}", "unterminated"),
        ] {
            let sql = template.replace("{}", secret);
            assert_eq!(SecretMask::from_text(&sql).apply(&sql), template.replace("{}", MASK));
        }
    }

    #[test]
    fn text_without_a_secret_is_unchanged() {
        for sql in [
            "select password, 'x' from users where password = other_password",
            "alter role app password null; alter role app password ''; select 'x'",
            "alter role app password '${password}'; select password $1",
        ] {
            assert_eq!(SecretMask::from_text(sql).apply(sql), sql);
        }
    }

    #[test]
    fn a_sensitive_parameter_is_masked_in_each_of_its_encodings() {
        let params = json!({"dbPassword": "o'k\"\\", "api_key": 12, "max_tokens": 5});
        let message = build_message(r#"call f('o''k"\', 'o''k"\\', 12, 123, 5)"#, params);
        let mask = SecretMask::from_message(&message);
        assert_eq!(mask.apply(&message.format_payload()), "call f('***', '***', ***, 123, 5)");
        let params = serde_json::to_string(&message.params).unwrap();
        assert_eq!(mask.apply(&params), r#"{"api_key":***,"dbPassword":"***","max_tokens":5}"#);
    }
}
