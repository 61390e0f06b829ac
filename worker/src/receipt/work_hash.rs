//! The hash that binds a run id to its work.
//!
//! Receipts store it, so the encoding must never change: with another value, the redelivery of a completed run would
//! become a dead letter instead of a duplicate.

use sha2::{Digest, Sha256};
use shared::protocol::message::Message;

/// Hashes the concatenation of the message's SQL (empty for `http` and `kafka`) and, if the message has an `into`, the
/// canonical encoding of that target and the name of the source datasource.
pub fn compute_work_hash(message: &Message) -> u128 {
    let sql = message.payload.sql().unwrap_or_default().as_bytes();
    match message.declared_target() {
        Some(target) => hash_parts(&[sql, &target.to_canonical_bytes(), message.datasource.as_bytes()]),
        None => hash_parts(&[sql]),
    }
}

/// Returns the first 16 bytes of the SHA-256 of the concatenated `parts`, as a big-endian integer.
pub fn hash_parts(parts: &[&[u8]]) -> u128 {
    let digest = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
    u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::test_support::build_run;

    /// Every `expected` value was computed by sqlstamp 0.1.0.
    #[track_caller]
    fn assert_work_hash(fields: Value, expected: &str) {
        assert_eq!(format!("{:032x}", compute_work_hash(&build_run(fields).message)), expected);
    }

    #[test]
    fn sql_hash_matches_version_0_1_0() {
        assert_work_hash(json!({"sql": "insert into t values ('茶')"}), "93b07cdeb27d30d84ce62ca2d570317d");
        let unused_target = json!({"datasource": "mart", "table": "t"});
        assert_work_hash(json!({"sql": "select 1", "into": unused_target}), "09f8bbc2bc5be68ad2f85e992b2a541e");
    }

    #[test]
    fn sync_hash_matches_version_0_1_0() {
        let minimal = json!({"datasource": "mart", "table": "t"});
        let all_fields = json!({
            "version": ["at"], "timezone": "Asia/Shanghai", "unfit": "null", "exclude": ["x"],
            "rename": {"b": "c", "a": "茶\""}, "key": ["id"], "continues": true, "where": "n > 1", "mode": "replace",
            "table": "s.t", "datasource": "mart",
        });
        let explicit_defaults = json!({
            "datasource": "mart", "table": "t", "mode": "upsert", "key": ["id"], "unfit": "fail", "version": [],
        });
        for (target, expected) in [
            (minimal, "09f8bbc2bc5be68ad2f85e992b2a541e"),
            (all_fields, "cca579fc0f3155a69a2fedb3f5b42738"),
            (explicit_defaults, "b61ec0d49ee4b5ad6ed6debf0625aefe"),
        ] {
            assert_work_hash(json!({"kind": "sync", "sql": "select 1", "into": target}), expected);
        }
    }

    #[test]
    fn http_and_kafka_hashes_match_version_0_1_0() {
        let expected = "e3b0c44298fc1c149afbf4c8996fb924";
        assert_work_hash(json!({"kind": "http", "http": {"method": "POST", "path": "/a"}}), expected);
        assert_work_hash(json!({"kind": "kafka", "kafka": {"topic": "a", "value": "b"}}), expected);
    }
}
