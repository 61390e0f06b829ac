//! Alerts, and the delivery state of an alert channel.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use shared::config::secret::redact;
use shared::text::truncate;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::run::Run;
use crate::limits::MAX_ALERT_DETAIL_BYTES;

/// The condition that raised an alert. Digests list the kinds in this order.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(into = "&str")]
#[strum(ascii_case_insensitive)]
pub enum AlertKind {
    #[strum(serialize = "dead")]
    Dead,
    #[strum(serialize = "broken")]
    Broken,
    #[strum(serialize = "clock")]
    Clock,
    #[strum(serialize = "deadline")]
    Deadline,
    #[strum(serialize = "behind")]
    Behind,
    #[strum(serialize = "skipped")]
    Skipped,
    #[strum(serialize = "recovered")]
    Recovered,
}

impl AlertKind {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.as_array().unwrap();

    /// The name in the settings, the store and webhook bodies.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// An alert about a task or a run. The serialized form is an element of `alerts` in a generic webhook's body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Alert {
    #[serde(rename = "cause")]
    pub kind: AlertKind,
    pub task: String,
    #[serde(rename = "run")]
    pub run_id: Option<String>,
    pub scheduled_for: Option<Timestamp>,
    pub at: Timestamp,
    pub detail: String,
}

impl Alert {
    /// Redacts secrets from `detail` and truncates it.
    pub fn for_task(kind: AlertKind, task: &str, detail: &str, at: Timestamp) -> Self {
        let detail = truncate(&redact(detail), MAX_ALERT_DETAIL_BYTES);
        Self { kind, task: task.to_owned(), run_id: None, scheduled_for: None, at, detail }
    }

    pub fn for_run(kind: AlertKind, run: &Run, detail: &str, at: Timestamp) -> Self {
        let (run_id, scheduled_for) = (Some(run.id.clone()), run.declared_scheduled_for());
        Self { run_id, scheduled_for, ..Self::for_task(kind, &run.task, detail, at) }
    }
}

/// The delivery state of one alert channel, shared by all schedulers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChannelState {
    /// Expiry of the claim of the scheduler that is sending.
    pub claimed_until: Option<Timestamp>,
    /// Number of the last outbox entry in the message that is being sent or retried.
    pub last_batch_number: Option<i64>,
    pub next_attempt_at: Option<Timestamp>,
    pub last_sent_at: Option<Timestamp>,
    /// Rate-limit delay that followed the last delivered message.
    pub delay: Duration,
    /// Failed attempts since the last delivered message.
    pub failure_count: u32,
    pub last_error: Option<String>,
}
