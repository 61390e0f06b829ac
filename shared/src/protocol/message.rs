//! The message that describes one run. Its bytes never change: state that varies by delivery is in the headers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::concurrency::Concurrency;
use super::identity::{MAX_NAME_BYTES, MessageIdentity, is_valid_name, parse_json_object};
pub use super::message_json::DEFAULT_TIMEOUT;
use super::message_json::MessageJson;
use super::payload::{Payload, SyncPayload, TaskKind};
use super::retry_policy::RetryPolicy;
use super::sync_target::SyncTarget;
use super::version::{RECEIPT_ID_FEATURE, check_body_compatibility, check_compatibility, select_version};
use crate::config::ConfigDuration;
use crate::error::{Error, Result, ValidationError};

/// How long a message may be run or redriven, and therefore how long its receipt must be kept.
pub const LIFETIME: Duration = Duration::from_secs(90 * 86_400);

/// One run of a task, ready to execute.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    /// Features that a worker must support to run this message, apart from those that its fields imply. A message that
    /// requires any is encoded as version 2.
    pub requires: Vec<String>,
    /// Identifies the run: messages with the same id take effect once.
    pub id: String,
    /// The receipt key of the run that this one replaces. Set it with [`Self::share_receipt`].
    pub receipt_id: Option<String>,
    /// When this replacement was created.
    pub replaced_at: Option<Timestamp>,
    pub task: String,
    pub scheduled_for: Option<Timestamp>,
    /// The name of the task's time zone, if the SQL reads the date from the clock.
    pub timezone: Option<String>,
    /// A sync's `into.timezone` is only the task's zone, so each datasource's `timezone` takes precedence.
    pub is_target_timezone_default: bool,
    /// The name of a datasource in the worker's settings.
    pub datasource: String,
    pub payload: Payload,
    /// Identifies the work if `payload` varies between renders of one logical run, as it does with a watermark.
    pub work_digest: Option<String>,
    /// The `into` of a message whose kind is not `sync`. It has no effect, except that the receipt hash covers it.
    pub unused_target: Option<Box<SyncTarget>>,
    /// The parameters that the payload was rendered with. They are only logged.
    pub params: BTreeMap<String, serde_json::Value>,
    /// The maximum duration of one attempt.
    pub timeout: ConfigDuration,
    pub retry: RetryPolicy,
    /// Allows work that cannot run in one transaction to be retried after it was partially applied.
    pub idempotent: bool,
    pub concurrency: Option<Concurrency>,
    /// After this time the message is dead-lettered, and its receipt may be pruned.
    pub expires_at: Option<Timestamp>,
}

impl Message {
    /// Creates a message with default values in the optional fields.
    pub fn new(id: String, task: String, datasource: String, payload: Payload) -> Self {
        Self {
            requires: Vec::new(),
            id,
            receipt_id: None,
            replaced_at: None,
            task,
            scheduled_for: None,
            timezone: None,
            is_target_timezone_default: false,
            datasource,
            payload,
            work_digest: None,
            unused_target: None,
            params: BTreeMap::new(),
            timeout: DEFAULT_TIMEOUT,
            retry: RetryPolicy::default(),
            idempotent: false,
            concurrency: None,
            expires_at: None,
        }
    }

    /// The key of the run's receipt, which is also the idempotency key of an HTTP request or a Kafka record.
    pub fn receipt_key(&self) -> &str {
        self.receipt_id.as_deref().unwrap_or(&self.id)
    }

    /// Makes this message a replacement of the run with `receipt_key`, whose message expires at `original_expires_at`.
    /// It then expires no later than that one, because a receipt is kept only until the message that wrote it expires.
    pub fn share_receipt(&mut self, receipt_key: &str, original_expires_at: Timestamp, now: Timestamp) {
        self.receipt_id = (receipt_key != self.id).then(|| receipt_key.to_owned());
        self.replaced_at = self.receipt_id.is_some().then_some(now);
        if original_expires_at > now {
            self.expires_at = Some(self.expires_at.unwrap_or(Timestamp::MAX).min(original_expires_at));
        }
    }

    /// The name of the datasource that stores the run's receipt and lock: for a sync, its target.
    pub fn target_datasource(&self) -> &str {
        self.payload.as_sync().map_or(&self.datasource, |sync| &sync.target.datasource)
    }

    /// Returns a value for `work_digest`. Call it on a message that was rendered without the values that vary.
    pub fn compute_work_digest(&self) -> String {
        let target = self.declared_target().map(SyncTarget::to_canonical_bytes).unwrap_or_default();
        compute_short_hash(&[self.datasource.as_bytes(), &target, self.format_payload().as_bytes()])
    }

    /// The message's `into`, whatever its kind. The receipt hash covers this value.
    pub fn declared_target(&self) -> Option<&SyncTarget> {
        self.payload.as_sync().map(|sync| &sync.target).or(self.unused_target.as_deref())
    }

    /// Formats the SQL, HTTP request or Kafka record for display.
    pub fn format_payload(&self) -> Cow<'_, str> {
        self.payload.sql().map_or_else(|| self.payload.to_string().into(), Cow::Borrowed)
    }

    pub fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("serializing a message cannot fail").into()
    }

    /// Decodes and validates `body`. An unsupported version or feature takes precedence over any other error, because
    /// such a message may have fields and kinds that this build does not know.
    pub fn decode(body: &[u8]) -> Result<Self> {
        let json = parse_message(body)?;
        check_compatibility(json.v, json.requires.as_deref())?;
        Self::from_json(json).map_err(|error| Error::InvalidMessage(error.0))
    }

    /// Validates a body that is published unchanged. Workers may be newer than the publisher, so a message that
    /// requires unsupported features is accepted if its `id` and `task` are valid.
    pub fn validate_for_publishing(body: &[u8]) -> Result<()> {
        match Self::decode(body) {
            Err(Error::UnsupportedFeatures(_)) => {
                let identity = MessageIdentity::from_body(body);
                validate_name("id", identity.id().unwrap_or_default())
                    .and_then(|()| validate_name("task", identity.task().unwrap_or_default()))
                    .map_err(|error| Error::InvalidMessage(error.0))
            }
            result => result.map(drop),
        }
    }

    pub fn validate(&self) -> Result<(), ValidationError> {
        validate_name("id", &self.id)?;
        validate_name("task", &self.task)?;
        validate_name("datasource", &self.datasource)?;
        self.receipt_id.iter().try_for_each(|receipt_id| validate_name("receipt_id", receipt_id))?;
        self.work_digest.iter().try_for_each(|work_digest| validate_name("work_digest", work_digest))?;
        self.concurrency.iter().try_for_each(Concurrency::validate)?;
        self.payload.validate()?;
        if self.timeout.0.is_zero() || self.retry.max_attempts == 0 {
            return Err(ValidationError::new("`timeout` and `retry.attempts` must be above zero"));
        }
        Ok(())
    }

    /// Selects the payload by `json.kind`, and validates the result.
    fn from_json(mut json: MessageJson) -> Result<Self, ValidationError> {
        fn require_field<T: Clone>(field: Option<Cow<T>>, name: &str) -> Result<T, ValidationError> {
            field.map(Cow::into_owned).ok_or_else(|| ValidationError(format!("the message has no `{name}`")))
        }

        let payload = match json.kind {
            TaskKind::Sql => Payload::Sql(json.sql.into_owned()),
            TaskKind::Sync => Payload::Sync(Box::new(SyncPayload {
                sql: json.sql.into_owned(),
                target: require_field(json.into.take(), "into")?,
                watermark_columns: json.watermark.into_owned(),
                resolved_at: json.resolved_at,
            })),
            TaskKind::Http => Payload::Http(Box::new(require_field(json.http, "http")?)),
            TaskKind::Kafka => Payload::Kafka(Box::new(require_field(json.kafka, "kafka")?)),
        };
        let mut requires = json.requires.map(Cow::into_owned).unwrap_or_default();
        requires.retain(|feature| feature != RECEIPT_ID_FEATURE);
        let message = Self {
            requires,
            id: json.id.into_owned(),
            receipt_id: json.receipt_id.map(Cow::into_owned),
            replaced_at: json.replaced_at,
            timezone: json.timezone.map(Cow::into_owned),
            is_target_timezone_default: json.into_timezone_is_default.unwrap_or_default(),
            work_digest: json.work_digest.map(Cow::into_owned),
            concurrency: json.concurrency.map(Cow::into_owned),
            task: json.task.into_owned(),
            scheduled_for: json.scheduled_for,
            datasource: json.datasource.into_owned(),
            payload,
            unused_target: json.into.map(|target| Box::new(target.into_owned())),
            params: json.params.into_owned(),
            timeout: json.timeout,
            retry: json.retry,
            idempotent: json.idempotent,
            expires_at: json.expires_at,
        };
        message.validate()?;
        Ok(message)
    }

    fn to_json(&self) -> MessageJson<'_> {
        let sync = self.payload.as_sync();
        let (http, kafka) = match &self.payload {
            Payload::Sql(_) | Payload::Sync(_) => (None, None),
            Payload::Http(request) => (Some(Cow::Borrowed(&**request)), None),
            Payload::Kafka(record) => (None, Some(Cow::Borrowed(&**record))),
        };
        let implied_feature = self.receipt_id.as_ref().map(|_| RECEIPT_ID_FEATURE.to_owned());
        let requires: Vec<String> = self.requires.iter().cloned().chain(implied_feature).collect();
        MessageJson {
            v: select_version(&requires),
            requires: (!requires.is_empty()).then_some(Cow::Owned(requires)),
            id: Cow::Borrowed(&self.id),
            receipt_id: self.receipt_id.as_deref().map(Cow::Borrowed),
            replaced_at: self.replaced_at,
            timezone: self.timezone.as_deref().map(Cow::Borrowed),
            into_timezone_is_default: self.is_target_timezone_default.then_some(true),
            work_digest: self.work_digest.as_deref().map(Cow::Borrowed),
            concurrency: self.concurrency.as_ref().map(Cow::Borrowed),
            task: Cow::Borrowed(&self.task),
            kind: self.payload.kind(),
            scheduled_for: self.scheduled_for,
            datasource: Cow::Borrowed(&self.datasource),
            sql: Cow::Borrowed(self.payload.sql().unwrap_or_default()),
            into: self.declared_target().map(Cow::Borrowed),
            watermark: Cow::Borrowed(sync.map_or(&[], |sync| &sync.watermark_columns)),
            resolved_at: sync.and_then(|sync| sync.resolved_at),
            http,
            kafka,
            params: Cow::Borrowed(&self.params),
            timeout: self.timeout,
            retry: self.retry,
            idempotent: self.idempotent,
            expires_at: self.expires_at,
        }
    }
}

impl Concurrency {
    /// Returns `limit` with the key that all messages with the `task` and `params` of `message` share.
    pub fn for_message(message: &Message, limit: u32) -> Self {
        let params = serde_json::to_vec(&message.params).expect("serializing JSON values cannot fail");
        Self { key: compute_short_hash(&[message.task.as_bytes(), &params]), limit }
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

impl JsonSchema for Message {
    fn schema_name() -> Cow<'static, str> {
        "Message".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        MessageJson::json_schema(generator)
    }
}

/// Returns the first 64 bits of the SHA-256 of `parts`, in hexadecimal. Stored messages contain the result.
fn compute_short_hash(parts: &[&[u8]]) -> String {
    let digest =
        parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0])).finalize();
    format!("{:016x}", u64::from_be_bytes(std::array::from_fn(|index| digest[index])))
}

fn parse_message(body: &[u8]) -> Result<MessageJson<'static>> {
    parse_json_object(body).or_else(|error| {
        check_body_compatibility(body)?;
        Err(Error::InvalidMessage(format!("the message cannot be decoded: {error}")))
    })
}

fn validate_name(field: &str, value: &str) -> Result<(), ValidationError> {
    if is_valid_name(value) {
        return Ok(());
    }
    Err(ValidationError(format!("`{field}` must be 1 to {MAX_NAME_BYTES} bytes, with no control characters")))
}
