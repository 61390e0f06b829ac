//! The column `sqlstamp_requests.request`.

use serde::{Deserialize, Serialize};

use super::json::{decode_json, encode_json};
use crate::error::Result;
use crate::model::IdempotencyRecord;

#[derive(Serialize, Deserialize)]
struct RequestRecord {
    request: String,
    ids: Vec<String>,
}

pub fn encode_idempotency_record(IdempotencyRecord { request_fingerprint, run_ids }: IdempotencyRecord) -> String {
    encode_json(&RequestRecord { request: request_fingerprint, ids: run_ids })
}

pub fn decode_idempotency_record(json: &str) -> Result<IdempotencyRecord> {
    let RequestRecord { request, ids } = decode_json(json, "idempotency record")?;
    Ok(IdempotencyRecord { request_fingerprint: request, run_ids: ids })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idempotency_record_matches_version_0_1_0() {
        let json = r#"{"request":"hash","ids":["t@1"]}"#;
        let record = IdempotencyRecord { request_fingerprint: "hash".into(), run_ids: vec!["t@1".into()] };
        assert_eq!(decode_idempotency_record(json).unwrap(), record);
        assert_eq!(encode_idempotency_record(record), json);
    }
}
