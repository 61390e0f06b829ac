//! Idempotency keys of triggers, and the fingerprint that detects reuse of a key for a different request.

use itertools::Itertools;

use super::hashing::{hash_text, quote_for_hash};
use crate::template::{Param, ParamValue, Params, Scalar, TemporalType};

/// The request that first used an idempotency key, and the runs that it returned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdempotencyRecord {
    pub request_fingerprint: String,
    pub run_ids: Vec<String>,
}

/// Returns the form in which the store holds `key`.
pub fn hash_idempotency_key(key: &str) -> String {
    hash_text(key)
}

/// Hashes a trigger's task keys, unparsed `at` argument and parameters.
pub fn compute_request_fingerprint(tasks: &[String], at: Option<&str>, params: &Params) -> String {
    hash_text(&encode_request(tasks, at, params))
}

/// Reproduces the `Debug` output that version 0.1.0 hashed, with that version's type and field names. After a change
/// to any literal, a client that retries a request across the upgrade would receive a conflict.
fn encode_request(tasks: &[String], at: Option<&str>, params: &Params) -> String {
    let tasks = tasks.iter().map(|task| quote_for_hash(task)).join(", ");
    let at = at.map_or_else(|| "None".into(), |at| format!("Some({})", quote_for_hash(at)));
    let params = params.iter().map(|(name, param)| format!("{}: {}", quote_for_hash(name), encode_param(param)));
    format!("([{tasks}], {at}, {{{}}})", params.format(", "))
}

fn encode_param(param: &Param) -> String {
    let value = match param.value() {
        ParamValue::Single(scalar) => format!("One({})", encode_scalar(scalar)),
        ParamValue::List(items) => format!("List([{}])", items.iter().map(encode_scalar).format(", ")),
    };
    let temporal_type = match param.temporal_type() {
        None => "None".into(),
        Some(TemporalType::LocalDateTime) => "Some(Time)".into(),
        Some(TemporalType::Instant(instant)) => format!("Some(Instant({instant}))"),
    };
    format!("Param {{ value: {value}, is_from_definition: {}, typed: {temporal_type} }}", param.is_from_definition())
}

fn encode_scalar(scalar: &Scalar) -> String {
    match scalar {
        Scalar::Text(text) => format!("Text({})", quote_for_hash(text)),
        Scalar::Number(digits) => format!("Number({})", quote_for_hash(digits)),
        Scalar::Boolean(value) => format!("Boolean({value})"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_params<const N: usize>(entries: [(&str, Param); N]) -> Params {
        entries.into_iter().map(|(name, param)| (name.to_owned(), param)).collect()
    }

    #[test]
    fn key_hash_matches_version_0_1_0() {
        assert_eq!(hash_idempotency_key("order-1"), "C6/iIVbSaYwUO4YEBEbTZurYY7pgDVySTz0Vx4bvQFc=");
    }

    #[test]
    fn fingerprint_matches_version_0_1_0() {
        assert_eq!(
            compute_request_fingerprint(&["a".into()], None, &Params::new()),
            "DqPwrdgLIlSZhE1Xe6DGKzcAUgjULZ1Y58Yx/0gTLLw="
        );

        let params = build_params([
            ("big", Param::from_text("123456789012345678901234567890")),
            ("flag", Param::from_json(&json!(true)).unwrap()),
            ("list", Param::from_json(&json!([1, "a", false])).unwrap()),
            ("number", Param::from_text("1.5")),
            ("text", Param::new_text("it's \"x\"\\\n\u{0}é\u{301}\u{200b}数")),
        ]);
        let fingerprint = compute_request_fingerprint(&["a".into(), "b".into()], Some("2020-08-31 17:05"), &params);
        assert_eq!(fingerprint, "mx48WjUcR24/DYDedtDqiQCFrLVNq4wTgzF0xGP40Is=");

        let instant = "2020-09-13T12:26:40Z".parse().unwrap();
        let params = build_params([
            ("default", Param::from_toml(&toml::Value::Array(Vec::new())).unwrap()),
            ("instant", Param::new_text("i").with_temporal_type(TemporalType::Instant(instant))),
            ("time", Param::new_text("t").with_temporal_type(TemporalType::LocalDateTime)),
        ]);
        assert_eq!(compute_request_fingerprint(&[], None, &params), "I23Pma+v0TTvcoDrMH6fyZfeLc8lVWYktEvP64/3Qcs=");
    }
}
