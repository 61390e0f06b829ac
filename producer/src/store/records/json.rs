//! JSON encoding of records.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

pub fn encode_json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("a record has only string keys and infallible fields")
}

/// `description` names the record in the error.
pub fn decode_json<T: DeserializeOwned>(json: &str, description: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| build_corruption_error(description, error))
}

pub fn build_corruption_error(description: &str, error: impl std::fmt::Display) -> Error {
    Error::Internal(format!("the stored {description} is corrupt: {error}"))
}
