//! Format versions and required features of messages.
//!
//! Unknown fields are ignored, so a field that changes what a run may do, such as a check, also needs an entry in
//! `requires`. sqlstamp 0.1.0 ignores `requires` but rejects version 2, so only such messages are written as version 2.

use serde::Deserialize;
use serde_json::Value;

use super::identity::parse_json_object;
use crate::error::{Error, Result};

/// The version of a message with no required features.
pub(super) const BASE_VERSION: u32 = 1;
/// The version of a message with required features.
pub(super) const REQUIRES_VERSION: u32 = 2;
/// Required by a message with a `receipt_id`, which would otherwise take effect beside the run that it replaces.
pub(super) const RECEIPT_ID_FEATURE: &str = "receipt_id";
/// The script has client commands, `COPY` rows or other text that version 0.1.0 would split wrongly.
pub const CLIENT_SYNTAX_FEATURE: &str = "client_syntax";
/// The sync has `into.source_encoding`.
pub const SOURCE_ENCODING_FEATURE: &str = "source_encoding";
/// The entries of `requires` that this build implements.
const SUPPORTED_FEATURES: &[&str] = &[RECEIPT_ID_FEATURE, CLIENT_SYNTAX_FEATURE, SOURCE_ENCODING_FEATURE];

pub(super) fn select_version(required_features: &[String]) -> u32 {
    if required_features.is_empty() { BASE_VERSION } else { REQUIRES_VERSION }
}

/// Fails unless this build reads `version` and implements every feature in `requires`.
pub(super) fn check_compatibility(version: u32, requires: Option<&[String]>) -> Result<()> {
    if !(BASE_VERSION..=REQUIRES_VERSION).contains(&version) {
        return Err(Error::UnsupportedVersion { format: "message", actual: version, supported: "versions 1 and 2" });
    }
    if version == REQUIRES_VERSION && requires.is_none() {
        let error = format!("the message has version {version}, which needs `requires`, a list of feature names");
        return Err(Error::InvalidMessage(error));
    }
    let features = requires.unwrap_or_default().iter();
    let unsupported: Vec<String> =
        features.filter(|name| !SUPPORTED_FEATURES.contains(&name.as_str())).cloned().collect();
    if unsupported.is_empty() { Ok(()) } else { Err(Error::UnsupportedFeatures(unsupported)) }
}

/// Applies [`check_compatibility`] to a body that failed to deserialize, reading only its `v` and `requires`.
pub(super) fn check_body_compatibility(body: &[u8]) -> Result<()> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Requirements {
        v: Option<u32>,
        /// Untyped, so that `v` is still read if a later version changes this field.
        requires: Value,
    }

    let Requirements { v, requires } = parse_json_object(body).unwrap_or_default();
    let features: Option<Vec<String>> = serde_json::from_value(requires).ok();
    check_compatibility(v.unwrap_or(BASE_VERSION), features.as_deref())
}
