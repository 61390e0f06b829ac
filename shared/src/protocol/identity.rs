//! Reads the id and task of a message body, including a body that is not a valid message.

use jiff::Timestamp;
use schemars::{Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};

/// The maximum length of a message's `id`, `task` and `datasource`.
pub const MAX_NAME_BYTES: usize = 255;

/// Whether `text` is valid as a message's `id`, `task` or `datasource`.
pub fn is_valid_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.chars().any(char::is_control)
}

/// The JSON Schema of [`is_valid_name`].
pub(super) fn build_name_schema(_: &mut SchemaGenerator) -> Schema {
    let control_character = serde_json::json!({"pattern": r"[\u0000-\u001f\u007f-\u009f]"});
    schemars::json_schema!({"type": "string", "minLength": 1, "maxLength": MAX_NAME_BYTES, "not": control_character})
}

/// The fields that identify a dead letter. They have the same meaning in every version of the format.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct MessageIdentity {
    /// Unused except for its type: a body whose `v` is not a number has no identity.
    #[serde(rename = "v")]
    _version: Option<u32>,
    id: Option<String>,
    task: Option<String>,
}

impl MessageIdentity {
    /// Returns an empty identity if `body` is not a JSON object, or if one of the fields has the wrong type.
    pub fn from_body(body: &[u8]) -> Self {
        parse_json_object(body).unwrap_or_default()
    }

    pub fn id(&self) -> Option<&str> {
        self.id.as_deref().filter(|id| is_valid_name(id))
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_deref().filter(|task| is_valid_name(task))
    }
}

/// Reads only `scheduled_for`, so that it works on a message whose task kind this build does not know.
pub fn parse_scheduled_for(body: &[u8]) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Fields {
        scheduled_for: Timestamp,
    }

    parse_json_object::<Fields>(body).ok().map(|fields| fields.scheduled_for)
}

/// Deserializes `body` after an optional byte order mark. Rejects a JSON array, which serde accepts for a struct.
pub(super) fn parse_json_object<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::custom("it is not a JSON object"));
    }
    serde_json::from_slice(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_valid_names_in_a_json_object_are_returned() {
        let identity = MessageIdentity::from_body(br#"{"v":9,"id":"a","task":"b\n","kind":7}"#);
        assert_eq!((identity.id(), identity.task()), (Some("a"), None));
        assert_eq!(MessageIdentity::from_body(br#"[1,"a","b"]"#).id(), None);
    }
}
