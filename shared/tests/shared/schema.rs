//! `docs/message.schema.json` is current, and accepts the same messages as the decoder.

use serde_json::{Value, json};
use sqlstamp_shared::protocol::message::Message;

fn generate_schema() -> Value {
    schemars::schema_for!(Message).into()
}

#[test]
fn the_published_schema_is_current() {
    let path = testkit::repository_root().join("docs/message.schema.json");
    let text = format!("{:#}\n", generate_schema());
    if std::env::var_os("SQLSTAMP_REWRITE").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|published| published == text);
    assert!(is_current, "rewrite it: SQLSTAMP_REWRITE=1 cargo test --workspace --test shared schema");
}

#[test]
fn the_schema_and_the_decoder_agree() {
    let get_request = json!({"method": "GET"});
    let target = json!({"datasource": "cache", "table": "t", "mode": "upsert", "key": ["id"]});
    // Changes to a minimal message; "-" removes a field.
    let valid = [
        json!({}),
        json!({"v": 2, "requires": []}),
        json!({"requires": null}),
        json!({"v": 2, "requires": ["checks"]}),
        json!({"v": 1, "kind": "sql", "unknown": [1], "idempotent": true, "params": {"a": 1}}),
        json!({"id": "茶@2020", "task": "t".repeat(255), "scheduled_for": null}),
        json!({"kind": null, "params": null, "timeout": null, "retry": null, "idempotent": null}),
        json!({"scheduled_for": "2020-08-31T17:05:00+08:00", "expires_at": "2020-11-29T09:05:00.5Z"}),
        json!({"timeout": "1h30m", "retry": {}}),
        json!({"timeout": "500ms", "retry": {"attempts": 1, "initial": "0s", "max": "90d", "permanent": true}}),
        json!({"kind": "sync", "into": target, "watermark": ["updated_at"]}),
        json!({"kind": "http", "sql": "-", "http": get_request}),
        json!({"kind": "http", "http": {"method": "post", "path": "/a?b=..", "headers": {"X-A": "1"}, "body": "{}"}}),
        json!({"kind": "kafka", "sql": "-", "kafka": {"topic": "a.b", "value": ""}}),
    ];
    let invalid = [
        json!({"id": "-"}),
        json!({"task": "-"}),
        json!({"datasource": "-"}),
        json!({"sql": "-"}),
        json!({"sql": "-", "kind": "sql"}),
        json!({"sql": " \n"}),
        json!({"sql": null}),
        json!({"timeout": "6M"}),
        json!({"id": ""}),
        json!({"id": 7}),
        json!({"id": "a\n"}),
        json!({"task": "a\u{85}b"}),
        json!({"task": "t".repeat(256)}),
        json!({"datasource": ""}),
        json!({"v": 0}),
        json!({"v": 2}),
        json!({"v": 2, "requires": null}),
        json!({"v": 3}),
        json!({"requires": "checks"}),
        json!({"requires": [1]}),
        json!({"v": "1"}),
        json!({"kind": "shell"}),
        json!({"scheduled_for": "2020-08-31 17:05"}),
        json!({"timeout": 30}),
        json!({"timeout": "30"}),
        json!({"timeout": ""}),
        json!({"timeout": "0s"}),
        json!({"timeout": "-1s"}),
        json!({"timeout": "1s1h"}),
        json!({"retry": {"attempts": 0}}),
        json!({"retry": {"attempts": 1u64 << 32}}),
        json!({"retry": {"initial": "soon"}}),
        json!({"kind": "sync"}),
        json!({"kind": "sync", "into": target, "sql": "-"}),
        json!({"kind": "sync", "into": {"datasource": "cache"}}),
        json!({"kind": "http"}),
        json!({"kind": "http", "http": null}),
        json!({"kind": "http", "http": {"method": "TRACE"}}),
        json!({"kind": "kafka", "http": get_request}),
        json!({"kind": "kafka", "kafka": {"topic": "a b", "value": ""}}),
    ];
    let schema = jsonschema::options().should_validate_formats(true).build(&generate_schema()).unwrap();
    for (changes, expected) in valid.iter().map(|case| (case, true)).chain(invalid.iter().map(|case| (case, false))) {
        let mut message = json!({"id": "a", "task": "t", "datasource": "db", "sql": "select 1"});
        let fields = message.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| value != "-");
        let body = message.to_string().into_bytes();
        let is_publishable = Message::validate_for_publishing(&body).is_ok();
        assert_eq!((schema.is_valid(&message), is_publishable), (expected, expected), "{message}");
        if let Ok(decoded) = Message::decode(&body) {
            assert!(schema.is_valid(&serde_json::from_slice(&decoded.encode()).unwrap()), "{decoded:?}");
        }
    }
}
