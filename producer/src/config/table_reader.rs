//! Reads a TOML table key by key and collects every error instead of stopping at the first.

use std::fmt::Display;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StringDeserializer};
use shared::config::{ConfigFile, Entry};
use shared::error::ValidationError;

pub struct TableReader<'a> {
    file: &'a ConfigFile,
    /// Byte offset of the table's key.
    offset: usize,
    unread_entries: Vec<Entry<'a>>,
    known_keys: Vec<&'static str>,
    errors: Vec<ValidationError>,
}

impl<'a> TableReader<'a> {
    pub fn new(file: &'a ConfigFile, table: Entry<'a>) -> Result<Self, ValidationError> {
        let offset = table.offset();
        Ok(Self { file, offset, unread_entries: table.into_entries()?, known_keys: Vec::new(), errors: Vec::new() })
    }

    /// True if `key` is present and has not been taken.
    pub fn contains(&self, key: &str) -> bool {
        self.unread_entries.iter().any(|entry| entry.key() == key)
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn take_entry(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.known_keys.push(key);
        let index = self.unread_entries.iter().position(|entry| entry.key() == key)?;
        Some(self.unread_entries.remove(index))
    }

    /// Takes the remaining entries, for a table whose keys the user chooses.
    pub fn take_all_entries(&mut self) -> Vec<Entry<'a>> {
        std::mem::take(&mut self.unread_entries)
    }

    /// Returns `None` if `key` is absent or invalid.
    pub fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.take_with(key, Ok::<T, String>)
    }

    /// Takes an enum whose variant name is matched case-insensitively.
    pub fn take_enum<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.take_with(key, |name: String| T::deserialize(StringDeserializer::<Error>::new(name.to_lowercase())))
    }

    /// Takes a string or a list of strings.
    pub fn take_list(&mut self, key: &'static str) -> Option<Vec<String>> {
        self.take(key).map(StringOrList::into_vec)
    }

    pub fn take_with<T: DeserializeOwned, U, E: Display>(
        &mut self,
        key: &'static str,
        convert: impl FnOnce(T) -> Result<U, E>,
    ) -> Option<U> {
        let result = self.take_entry(key)?.parse_with(convert);
        self.record_result(result)
    }

    /// Reads the nested table `key` with `parse`, and adds its errors to this reader.
    pub fn take_table<T>(&mut self, key: &'static str, parse: impl FnOnce(&mut TableReader) -> Option<T>) -> Option<T> {
        let nested = Self::new(self.file, self.take_entry(key)?);
        let mut nested = self.record_result(nested)?;
        let value = parse(&mut nested);
        self.errors.extend(nested.finish());
        value
    }

    /// Returns the value of `result`, or records its error.
    pub fn record_result<T>(&mut self, result: Result<T, ValidationError>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }

    /// Records an error that refers to the table as a whole.
    pub fn add_error(&mut self, message: impl Display) {
        self.errors.push(self.file.error_at(self.offset, message));
    }

    /// Suppresses unknown-key errors, for use when an earlier error leaves the set of valid keys undetermined.
    pub fn ignore_unread_keys(&mut self) {
        self.unread_entries.clear();
    }

    /// Returns the recorded errors, and an unknown-key error for each key that was not taken.
    pub fn finish(mut self) -> Vec<ValidationError> {
        let known_keys = self.known_keys.iter().copied();
        self.errors.extend(self.unread_entries.iter().map(|entry| entry.to_unknown_key_error(known_keys.clone())));
        self.errors
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum StringOrList {
    String(String),
    List(Vec<String>),
}

impl StringOrList {
    pub fn into_vec(self) -> Vec<String> {
        match self {
            Self::String(item) => vec![item],
            Self::List(items) => items,
        }
    }

    pub fn into_non_empty_vec(self) -> Result<Vec<String>, String> {
        Some(self.into_vec()).filter(|items| !items.is_empty()).ok_or_else(|| "the list must not be empty".into())
    }
}
