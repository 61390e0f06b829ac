//! Groups dead runs by a hash of their error message without the values that vary between runs.

use sha2::{Digest, Sha256};

/// Quoted text after one of these prefixes is a value and is removed. Other quoted text is an identifier and is kept.
const VALUE_PREFIXES: [&str; 4] = [": ", "entry ", "value ", "="];
/// A number after one of these prefixes is an error code and is kept.
const CODE_PREFIXES: [&str; 4] = ["HTTP ", "status ", "Code: ", "ORA-"];
const MAX_NORMALIZED_BYTES: usize = 400;

/// Returns 16 hex digits that are equal for errors that differ only in numbers, ids and quoted values.
/// The fingerprint is stored and appears in URLs.
pub fn compute_error_fingerprint(error: &str) -> String {
    let digest = Sha256::digest(normalize_error(error));
    digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the first line of `error` without digits, hexadecimal ids and quoted values.
fn normalize_error(error: &str) -> String {
    let mut remaining = error.trim_start().lines().next().unwrap_or_default();
    let mut normalized = String::new();
    while let Some(first_char) = remaining.chars().next().filter(|_| normalized.len() < MAX_NORMALIZED_BYTES) {
        let is_after = |prefixes: [&str; 4]| prefixes.iter().any(|prefix| normalized.ends_with(prefix));
        let word = &remaining[..remaining.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(remaining.len())];
        let is_number = word.contains(|c: char| c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_hexdigit());
        let consumed_bytes = if "'\"(".contains(first_char) && is_after(VALUE_PREFIXES) {
            let closing_delimiter = if first_char == '(' { ')' } else { first_char };
            remaining[1..].find(closing_delimiter).map_or(remaining.len(), |end| end + 2)
        } else if word.is_empty() || is_after(CODE_PREFIXES) {
            let length = word.len().max(first_char.len_utf8());
            normalized.push_str(&remaining[..length]);
            length
        } else {
            normalized.extend(word.chars().filter(|c| !is_number && !c.is_ascii_digit()));
            word.len()
        };
        remaining = &remaining[consumed_bytes..];
    }
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_ids_and_later_lines_do_not_affect_the_fingerprint() {
        for (first, second) in [
            ("Duplicate entry 'a' for key 'k'", "Duplicate entry 'b c' for key 'k'"),
            ("Key (id)=(1) already exists", "Key (id)=(two) already exists"),
            ("query 3fa9 timed out after 10s", "query 77b0c timed out after 200s"),
            ("  failed\nline one", "failed\nline two"),
        ] {
            assert_eq!(compute_error_fingerprint(first), compute_error_fingerprint(second), "{first}");
        }
    }

    #[test]
    fn identifiers_and_error_codes_affect_the_fingerprint() {
        for (first, second) in [
            ("relation \"orders\" does not exist", "relation \"shops\" does not exist"),
            ("HTTP 500", "HTTP 404"),
            ("ORA-00001", "ORA-00942"),
        ] {
            assert_ne!(compute_error_fingerprint(first), compute_error_fingerprint(second), "{first}");
        }
    }

    #[test]
    fn normalization_accepts_unterminated_quotes_and_limits_the_length() {
        assert_eq!(normalize_error("invalid value '数据"), "invalid value ");
        assert_eq!(normalize_error(&"é".repeat(1000)).len(), MAX_NORMALIZED_BYTES);
    }

    #[test]
    fn fingerprint_matches_version_0_1_0() {
        assert_eq!(compute_error_fingerprint("duplicate key: (id)=(42) in \"orders\", HTTP 500"), "c57b5d398fc4b38b");
    }
}
