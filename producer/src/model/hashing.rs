//! Hashing and quoting for the stored idempotency fingerprints and lineage digests.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

/// Returns the base64 SHA-256 of `text`.
pub fn hash_text(text: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(text))
}

/// Quotes `text` for a hash input, with the escapes of a Rust string literal.
pub fn quote_for_hash(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '\'' => quoted.push(character),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_escapes_every_character_like_a_rust_string_literal() {
        let text: String = ('\0'..=char::MAX).collect();
        assert!(quote_for_hash(&text) == format!("{text:?}"));
    }
}
