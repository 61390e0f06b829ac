//! The encoding of messages, and how versions and required features are handled.

use jiff::Timestamp;
use sqlstamp_shared::Error;
use sqlstamp_shared::protocol::concurrency::Concurrency;
use sqlstamp_shared::protocol::identity::MessageIdentity;
use sqlstamp_shared::protocol::message::Message;
use sqlstamp_shared::protocol::payload::Payload;

const DEFAULTS: &str = r#""timeout":"2h","retry":{"attempts":10,"initial":"2s","max":"10m"}"#;

fn build_sql_message() -> Message {
    Message::new("a".into(), "t".into(), "d".into(), Payload::Sql("select 1".into()))
}

#[test]
fn every_kind_round_trips_to_the_same_bytes() {
    let sync = concat!(
        r#"{"v":1,"id":"a","task":"t","kind":"sync","scheduled_for":"2020-08-31T09:05:00Z","datasource":"d","#,
        r#""sql":"select 1","into":{"datasource":"e","table":"t","mode":"replace","where":"a","continues":true,"#,
        r#""key":["k"],"rename":{"a":"b"},"exclude":["c"],"unfit":"null","timezone":"UTC","version":["v"]},"#,
        r#""watermark":["w"],"resolved_at":"2020-08-31T09:05:01Z","params":{"p":[1]},"timeout":"1h30m","#,
        r#""retry":{"attempts":3,"initial":"1s","max":"5s","permanent":true},"idempotent":true,"#,
        r#""expires_at":"2020-11-29T09:05:00Z"}"#,
    );
    let other_kinds = [
        r#""sql","datasource":"d","sql":"select 1""#,
        r#""http","datasource":"d","http":{"method":"PUT","path":"/a","headers":{"a":"b"},"body":"c","expect":{"d":1}}"#,
        r#""kafka","datasource":"d","kafka":{"topic":"a","key":"b","value":"c","headers":{"d":"e"}}"#,
    ];
    let bodies = other_kinds.map(|fields| format!(r#"{{"v":1,"id":"a","task":"t","kind":{fields},{DEFAULTS}}}"#));
    for body in bodies.into_iter().chain([sync.to_owned()]) {
        assert_eq!(Message::decode(body.as_bytes()).unwrap().encode(), body);
    }
}

#[test]
fn a_message_with_required_features_is_encoded_as_version_2() {
    let message = Message { requires: vec!["checks".into()], ..build_sql_message() };
    let fields = r#""id":"a","task":"t","kind":"sql","datasource":"d","sql":"select 1""#;
    assert_eq!(message.encode(), format!(r#"{{"v":2,"requires":["checks"],{fields},{DEFAULTS}}}"#));
}

#[test]
fn version_2_needs_a_list_of_features_which_may_be_empty() {
    let fields = r#""id":"a","task":"t","datasource":"d","sql":"select 1""#;
    assert_eq!(Message::decode(format!(r#"{{"v":2,"requires":[],{fields}}}"#).as_bytes()), Ok(build_sql_message()));
    for body in [r#"{"v":2}"#.to_owned(), format!(r#"{{"v":2,{fields}}}"#)] {
        let error = Message::decode(body.as_bytes()).unwrap_err();
        assert!(error.to_string().contains("version 2, which needs `requires`"), "{error}");
    }
}

#[test]
fn unsupported_features_are_named_whatever_the_other_fields() {
    for version in ["", r#""v":1,"#, r#""v":2,"#] {
        for fields in [r#""datasource":"d","sql":"x""#, r#""kind":"email""#, r#""datasource":"d","timeout":{"soft":1}"#]
        {
            let body = format!(r#"{{{version}"id":"a","task":"t",{fields},"requires":["checks","outputs"]}}"#);
            let error = Message::decode(body.as_bytes()).unwrap_err();
            assert_eq!(error, Error::UnsupportedFeatures(vec!["checks".into(), "outputs".into()]), "{body}");
            assert!(error.to_string().ends_with("`checks`, `outputs`; upgrade the worker, then redrive the message"));

            let identity = MessageIdentity::from_body(body.as_bytes());
            assert_eq!((identity.id(), identity.task()), (Some("a"), Some("t")));
            assert_eq!(Message::validate_for_publishing(body.as_bytes()), Ok(()));
        }
    }
}

#[test]
fn an_unsupported_version_takes_precedence_over_other_errors() {
    for fields in
        [r#""id":"a","task":"t","datasource":"d","sql":"x""#, r#""requires":["a"]"#, r#""requires":{},"id":7"#]
    {
        let error = Message::validate_for_publishing(format!(r#"{{"v":3,{fields}}}"#).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "the message has version 3, and this sqlstamp reads versions 1 and 2");
    }
}

#[test]
fn publishing_needs_a_valid_identity_and_a_list_of_features() {
    for body in [
        r#"{"v":2,"requires":["checks"],"task":"t"}"#,
        r#"{"v":2,"requires":["checks"],"id":"a","task":""}"#,
        r#"{"v":2,"requires":"checks","id":"a","task":"t","datasource":"d","sql":"x"}"#,
        r#"{"v":2,"requires":["checks",1],"id":"a","task":"t","datasource":"d","sql":"x"}"#,
    ] {
        assert!(matches!(Message::validate_for_publishing(body.as_bytes()), Err(Error::InvalidMessage(_))), "{body}");
    }
}

#[test]
fn a_sql_message_keeps_its_unused_target_for_the_receipt_hash() {
    let body = br#"{"id":"a","task":"t","datasource":"d","sql":"x","into":{"datasource":"e","table":"u"}}"#;
    let message = Message::decode(body).unwrap();
    assert_eq!(message.payload, Payload::Sql("x".into()));
    assert_eq!(message.declared_target().unwrap().table, "u");
}

#[test]
fn only_a_replacement_needs_version_2() {
    let mut message = Message { timezone: Some("UTC".into()), work_digest: Some("0a".into()), ..build_sql_message() };
    message.concurrency = Some(Concurrency::for_message(&message, 2));
    assert!(message.encode().starts_with(br#"{"v":1,"id":"a","task":"t","#));
    message.share_receipt("original", Timestamp::MIN, Timestamp::UNIX_EPOCH);
    assert!(message.encode().starts_with(br#"{"v":2,"requires":["receipt_id"],"id":"a","receipt_id":"original","#));
    assert_eq!(Message::decode(&message.encode()), Ok(message));
}

#[test]
fn a_replacement_expires_with_an_original_that_can_still_run() {
    let to_timestamp = |second| Timestamp::from_second(second).unwrap();
    for (original_expires_at, expected) in [(50, 50), (200, 100), (10, 100)] {
        let mut message = Message { expires_at: Some(to_timestamp(100)), ..build_sql_message() };
        message.share_receipt("original", to_timestamp(original_expires_at), to_timestamp(10));
        assert_eq!(message.expires_at, Some(to_timestamp(expected)));
    }
}

#[test]
fn an_invalid_receipt_id_or_concurrency_is_named() {
    for (field, value) in [("receipt_id", r#""""#), ("concurrency", r#"{"key":"k","limit":0}"#)] {
        let body = format!(r#"{{"id":"a","task":"t","datasource":"d","sql":"x","{field}":{value}}}"#);
        assert!(Message::decode(body.as_bytes()).unwrap_err().to_string().contains(field), "{body}");
    }
}
