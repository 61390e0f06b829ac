//! The JSON layout of a message, and its JSON Schema.
//!
//! The field names and their order are the wire format, and the doc comments are the schema's descriptions. The
//! fields of all kinds are in one flat struct, so that decoding takes one pass with no buffering.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::concurrency::Concurrency;
use super::identity::build_name_schema;
use super::payload::TaskKind;
use super::request::{HttpRequest, KafkaRecord};
use super::retry_policy::RetryPolicy;
use super::sync_target::SyncTarget;
use super::version::{BASE_VERSION, REQUIRES_VERSION};
use crate::config::ConfigDuration;

pub const DEFAULT_TIMEOUT: ConfigDuration = ConfigDuration::from_secs(2 * 3600);

/// One run of a task, ready to execute. Unknown fields are ignored.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "sqlstamp message", extend("allOf" = build_conditional_rules()))]
pub(super) struct MessageJson<'a> {
    /// The version of this format: 2 for a message with `requires`, otherwise 1.
    #[serde(default = "default_version")]
    #[schemars(range(min = BASE_VERSION, max = REQUIRES_VERSION))]
    pub v: u32,
    /// Features that the worker must support. A worker that lacks one dead-letters the message without running it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requires: Option<Cow<'a, [String]>>,
    /// Identifies the run: messages with the same id take effect once.
    #[schemars(schema_with = "build_name_schema")]
    pub id: Cow<'a, str>,
    /// The id of the run that this one replaces. They share a receipt, so only the first to commit takes effect. List
    /// `receipt_id` in `requires`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "build_optional_name_schema")]
    pub receipt_id: Option<Cow<'a, str>>,
    /// When this replacement was created. If two replacements share a receipt and the newer one commits, the older one
    /// is purged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub replaced_at: Option<Timestamp>,
    /// The task's key, which groups runs in history, metrics and `dlq redrive --task`.
    #[schemars(schema_with = "build_name_schema")]
    pub task: Cow<'a, str>,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    #[schemars(with = "Option<TaskKind>")]
    pub kind: TaskKind,
    /// The logical time of the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub scheduled_for: Option<Timestamp>,
    /// The task's time zone, if the SQL reads the date from the clock. The session's date must agree with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Cow<'a, str>>,
    /// `into.timezone` is only the task's zone, so each datasource's `timezone` takes precedence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into_timezone_is_default: Option<bool>,
    /// The name of a datasource in the worker's settings, never a URL.
    #[schemars(schema_with = "build_name_schema")]
    pub datasource: Cow<'a, str>,
    /// Rendered SQL: one statement or a script. Required for the kinds `sql` and `sync`.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub sql: Cow<'a, str>,
    /// Required for the kind `sync`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<Cow<'a, SyncTarget>>,
    /// Columns of a sync's query whose maximum value the run reports.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    pub watermark: Cow<'a, [String]>,
    /// When a sync's message was rendered. A run with a later `scheduled_for` that commits after this supersedes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub resolved_at: Option<Timestamp>,
    /// Runs that share a receipt and have the same digest count as the same work, even if their SQL differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "build_optional_name_schema")]
    pub work_digest: Option<Cow<'a, str>>,
    /// Required for the kind `http`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<Cow<'a, HttpRequest>>,
    /// Required for the kind `kafka`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kafka: Option<Cow<'a, KafkaRecord>>,
    /// The parameters that the SQL was rendered with. They are only logged.
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub params: Cow<'a, BTreeMap<String, Value>>,
    /// The maximum duration of one attempt.
    #[serde(default = "default_timeout", deserialize_with = "deserialize_timeout")]
    #[schemars(with = "Option<ConfigDuration>", extend("pattern" = "[1-9]"))]
    pub timeout: ConfigDuration,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    #[schemars(with = "Option<RetryPolicy>")]
    pub retry: RetryPolicy,
    /// Allows work that cannot run in one transaction to be retried after it was partially applied.
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "std::ops::Not::not")]
    #[schemars(with = "Option<bool>")]
    pub idempotent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Cow<'a, Concurrency>>,
    /// After this time the message is dead-lettered, and its receipt may be pruned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires_at: Option<Timestamp>,
}

fn default_version() -> u32 {
    BASE_VERSION
}

fn default_timeout() -> ConfigDuration {
    DEFAULT_TIMEOUT
}

/// Reads `null` as the default value, because publishers in other languages write it for an unset field.
fn deserialize_or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or_default())
}

fn deserialize_timeout<'de, D: Deserializer<'de>>(field: D) -> Result<ConfigDuration, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or(DEFAULT_TIMEOUT))
}

fn build_optional_name_schema(generator: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({"anyOf": [build_name_schema(generator), {"type": "null"}]})
}

/// Returns the schema rules for the fields that depend on `kind` or `v`. The `sql` rule also applies without `kind`.
fn build_conditional_rules() -> Value {
    let require_object = |kind: &str, field: &str| {
        json!({
            "if": {"required": ["kind"], "properties": {"kind": {"const": kind}}},
            "then": {"required": [field], "properties": {field: {"type": "object"}}},
        })
    };
    let sql_rule = json!({
        "if": {"properties": {"kind": {"enum": ["sql", "sync"]}}},
        "then": {"required": ["sql"], "properties": {"sql": {"pattern": r"\S"}}},
    });
    let version_rule = json!({
        "if": {"required": ["v"], "properties": {"v": {"const": REQUIRES_VERSION}}},
        "then": {"required": ["requires"], "properties": {"requires": {"type": "array"}}},
    });
    json!([
        sql_rule,
        require_object("sync", "into"),
        require_object("http", "http"),
        require_object("kafka", "kafka"),
        version_rule
    ])
}
