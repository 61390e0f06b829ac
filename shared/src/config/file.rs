//! Parses a TOML file entry by entry, so that every error is reported, each with its line and column.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue, ValueDeserializer};

use super::secret::redact;
use crate::error::{ValidationError, format_suggestion};
use crate::text::{find_line_and_column, read_file};

pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
    /// Cached so that locating thousands of errors does not rescan `text` for each.
    newline_offsets: OnceLock<Vec<usize>>,
}

/// Omits `text`, which may contain passwords.
impl fmt::Debug for ConfigFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.path, f)
    }
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ValidationError> {
        Ok(Self { path: path.to_owned(), text: read_file(path)?, newline_offsets: OnceLock::new() })
    }

    /// Parses the file into its top-level entries.
    pub fn parse_entries(&self) -> Result<Vec<Entry<'_>>, ValidationError> {
        let table = DeTable::parse(&self.text).map_err(|error| self.convert_toml_error(&error, 0))?;
        Ok(self.collect_entries(table.into_inner()))
    }

    /// Returns an error that starts with the `path:line:column` of the byte `offset`. The source line is not quoted,
    /// because it may contain a password.
    pub fn error_at(&self, offset: usize, message: impl Display) -> ValidationError {
        let newlines = self.newline_offsets.get_or_init(|| memchr::memchr_iter(b'\n', self.text.as_bytes()).collect());
        let line_index = newlines.partition_point(|newline| *newline < offset);
        let line_start = newlines[..line_index].last().map_or(0, |newline| newline + 1);
        let (_, column) = find_line_and_column(&self.text[line_start..], offset - line_start);
        let line = line_index + 1;
        ValidationError(format!("{}:{line}:{column}: {}", self.path.display(), redact(&message.to_string())))
    }

    fn collect_entries<'a>(&'a self, table: DeTable<'a>) -> Vec<Entry<'a>> {
        table.into_iter().map(|(key, value)| Entry { file: self, key, value }).collect()
    }

    fn convert_toml_error(&self, error: &toml::de::Error, default_offset: usize) -> ValidationError {
        let offset = error.span().map_or(default_offset, |span| span.start);
        let message = error.message();
        // Serde's format is "unknown field `x`, expected one of `a`, `b`".
        let mut quoted_names = message.split('`').skip(1).step_by(2);
        match quoted_names.next() {
            Some(key) if message.starts_with("unknown field") => {
                self.error_at(offset, format_unknown_key(key, quoted_names))
            }
            _ => self.error_at(offset, replace_rust_type_name(&remove_quoted_value(message))),
        }
    }
}

/// Removes the rejected value from a serde error, because it may be a secret under the wrong key.
fn remove_quoted_value(message: &str) -> String {
    let quotes_value = message.starts_with("invalid type: ") || message.starts_with("invalid value: ");
    match message.rsplit_once(", expected ").filter(|_| quotes_value) {
        Some((actual, expected)) => {
            format!("{}, expected {expected}", actual.split(['"', '`']).next().unwrap_or(actual).trim_end())
        }
        None => message.to_owned(),
    }
}

/// Replaces the Rust integer type at the end of a serde error by a description of its range.
fn replace_rust_type_name(message: &str) -> String {
    let (actual, expected) = message.rsplit_once(", expected ").unwrap_or_default();
    match expected {
        "u16" | "u32" | "u64" | "usize" => format!("{actual}, expected a whole number from 0"),
        _ if expected.starts_with("a nonzero u") => format!("{actual}, expected a whole number from 1"),
        _ => message.to_owned(),
    }
}

fn format_unknown_key<'a>(key: &str, mut known_keys: impl Iterator<Item = &'a str> + Clone) -> String {
    match format_suggestion(key, known_keys.clone()) {
        hint if hint.is_empty() => format!("unknown key `{key}`; the keys here are {}", known_keys.join(", ")),
        hint => format!("unknown key `{key}`{hint}"),
    }
}

/// A key and its value, not yet deserialized.
#[derive(Clone)]
pub struct Entry<'a> {
    file: &'a ConfigFile,
    key: Spanned<DeString<'a>>,
    value: Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub fn key(&self) -> &str {
        self.key.get_ref()
    }

    /// The key's byte offset in the file, for [`ConfigFile::error_at`].
    pub fn offset(&self) -> usize {
        self.key.span().start
    }

    /// Returns an error located at this entry's key.
    pub fn to_error(&self, message: impl Display) -> ValidationError {
        self.file.error_at(self.offset(), message)
    }

    pub fn to_unknown_key_error<'k>(&self, known_keys: impl Iterator<Item = &'k str> + Clone) -> ValidationError {
        self.to_error(format_unknown_key(self.key(), known_keys))
    }

    /// Returns the dotted path from this entry to the first nested table that contains `key`. The search descends
    /// only through tables whose values are all tables.
    pub fn find_path_to(&self, key: &str) -> Option<String> {
        let (mut path, mut table) = (self.key().to_owned(), self.value.get_ref().as_table()?);
        while !table.iter().any(|(name, _)| name.get_ref() == key) {
            let (name, value) =
                table.iter().next().filter(|_| table.values().all(|value| value.get_ref().is_table()))?;
            (path, table) = (format!("{path}.{name}"), value.get_ref().as_table()?);
        }
        Some(path)
    }

    /// Returns the entries of the value, which must be a table.
    pub fn into_entries(self) -> Result<Vec<Entry<'a>>, ValidationError> {
        let offset = self.offset();
        match self.value.into_inner() {
            DeValue::Table(table) => Ok(self.file.collect_entries(table)),
            other => {
                Err(self.file.error_at(offset, format!("`{}` must be a table, not {}", self.key, other.type_str())))
            }
        }
    }

    pub fn parse<T: DeserializeOwned>(self) -> Result<T, ValidationError> {
        self.parse_with(Ok::<T, ValidationError>)
    }

    /// Deserializes the value and passes it to `convert`. An error from either step includes its location.
    pub fn parse_with<T: DeserializeOwned, U, E: Display>(
        self,
        convert: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<U, ValidationError> {
        let offset = self.offset();
        let value = T::deserialize(ValueDeserializer::from(self.value))
            .map_err(|error| self.file.convert_toml_error(&error, offset))?;
        convert(value).map_err(|error| self.file.error_at(offset, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_error_omits_the_value_and_the_rust_type() {
        let text = "\nlimit = 'hunter2'".to_owned();
        let file = ConfigFile { path: "a.toml".into(), text, newline_offsets: OnceLock::new() };
        let error = file.parse_entries().unwrap().remove(0).parse::<u32>().unwrap_err();
        assert_eq!(error.0, "a.toml:2:9: invalid type: string, expected a whole number from 0");
    }
}
