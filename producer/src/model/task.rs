//! A validated task definition, and the rendering of its messages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::json;
use shared::broker::QueueName;
use shared::config::ConfigDuration;
use shared::error::ValidationError;
use shared::protocol::message::{LIFETIME, Message};
use shared::protocol::retry_policy::RetryPolicy;
use shared::text::truncate;

use super::dependency_config::DependencyConfig;
use super::run_id::deterministic_run_id;
use super::schedule::EffectiveSchedule;
use super::sourced_template::SourceLocation;
use super::task_body::{PROBE_TIME_OFFSET, TaskBody};
use super::task_history::FormerKey;
use super::timeline::TaskCron;
use super::watermark::{WatermarkConfig, WatermarkState};
use crate::template::{Param, ParamType, Params, RenderContext};

const MAX_PARENT_LIST_BYTES: usize = 200;

/// The policy for fire times that passed while no scheduler was running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MisfirePolicy {
    #[default]
    All,
    Latest,
    Skip,
}

#[derive(Debug, Clone)]
pub struct Task {
    pub key: String,
    /// The keys whose history this task takes over.
    pub renamed_from: Vec<String>,
    /// The keys whose history it has taken over, according to the store.
    pub(crate) former_keys: Vec<FormerKey>,
    /// The removed tasks that this recently added task may be under a new key, according to the store.
    pub(crate) rename_candidates: Vec<String>,
    pub description: Option<String>,
    pub cron: Option<Arc<TaskCron>>,
    pub schedule: EffectiveSchedule,
    pub time_zone: TimeZone,
    pub is_enabled: bool,
    pub datasource: String,
    /// The defaults of the declared parameters.
    pub params: Params,
    pub param_types: BTreeMap<String, ParamType>,
    pub timeout: ConfigDuration,
    pub retry: RetryPolicy,
    pub is_idempotent: bool,
    pub queue_name: QueueName,
    pub misfire: MisfirePolicy,
    pub max_active: NonZeroU32,
    /// The task keys in `after`, sorted and distinct.
    pub parents: Vec<String>,
    pub dependencies: DependencyConfig,
    pub delay: Duration,
    pub deadline: Option<ConfigDuration>,
    pub body: TaskBody,
    /// The parameters that the task's templates reference.
    pub used_params: BTreeSet<String>,
    /// The parameters that a trigger may set: those that the task, or a task that follows it, declares or uses.
    pub accepted_params: BTreeSet<String>,
    /// The types that `accepted_params` have in those tasks.
    pub accepted_param_types: BTreeSet<(String, ParamType)>,
    pub(crate) location: SourceLocation,
}

impl Task {
    /// True if the task has no cron and runs once for each scheduled time at which all its parents succeeded.
    pub fn follows_parents(&self) -> bool {
        self.cron.is_none() && !self.parents.is_empty()
    }

    pub fn watermark(&self) -> Option<&WatermarkConfig> {
        if let TaskBody::Sync(sync) = &self.body { sync.watermark.as_ref() } else { None }
    }

    /// Returns the key of the watermark that runs with `overrides` share. Different parameters, source, target,
    /// columns or start value select different rows and therefore have a separate watermark.
    ///
    /// The key is stored. After a change to this encoding, every incremental sync would restart from `start`.
    pub(crate) fn compute_watermark_scope(&self, overrides: &Params) -> Option<String> {
        let TaskBody::Sync(sync) = &self.body else { return None };
        let WatermarkConfig { columns, start, .. } = sync.watermark.as_ref()?;
        let params =
            self.merge_params(overrides).iter().map(|(name, value)| json!([name, value.to_json()])).collect_vec();
        let scope = json!([self.datasource, sync.target.datasource, sync.target.table, columns, start.value, params]);
        Some(scope.to_string())
    }

    /// True if a sync's query or target table depends on the scheduled time.
    pub(crate) fn varies_with_time(&self, scheduled_for: Timestamp, overrides: &Params) -> bool {
        let render_query_and_table = |time| {
            let message = self.render_message(deterministic_run_id(&self.key, time), time, overrides, time).ok()?;
            message.payload.as_sync().map(|sync| (sync.sql.clone(), sync.target.table.clone()))
        };
        let probe_time = scheduled_for.checked_add(PROBE_TIME_OFFSET).ok();
        render_query_and_table(scheduled_for) != probe_time.and_then(render_query_and_table)
    }

    /// Returns the used parameters, with `overrides` taking precedence over the defaults.
    fn merge_params(&self, overrides: &Params) -> Params {
        let find_param = |name: &String| Some((name.clone(), overrides.get(name).or(self.params.get(name))?.clone()));
        self.used_params.iter().filter_map(find_param).collect()
    }

    /// Describes `cron` and `after`, truncated to fit a table column.
    pub fn describe_schedule(&self) -> String {
        let describe_parents = || truncate(&format!("after {}", self.parents.join(", ")), MAX_PARENT_LIST_BYTES);
        let parents = (!self.parents.is_empty()).then(describe_parents);
        let parts = self.cron.iter().map(|cron| cron.source_text.clone()).chain(parents).collect_vec();
        if parts.is_empty() { "on demand".into() } else { parts.join(", ") }
    }

    /// Builds an error that names the task and the location of its definition.
    pub fn build_error(&self, message: impl Display) -> ValidationError {
        self.location.build_error(format!("task `{}`: {message}", self.key))
    }

    /// Renders the message of the run `id`, with the watermark at its start value. Its expiry is relative to `now`.
    pub fn render_message(
        &self,
        id: String,
        scheduled_for: Timestamp,
        overrides: &Params,
        now: Timestamp,
    ) -> Result<Message, ValidationError> {
        self.render_message_with_watermark(None, id, scheduled_for, overrides, now)
    }

    /// Renders the message of the run `id`, with `{@watermark}` resolved from `watermark_state`.
    pub(crate) fn render_message_with_watermark(
        &self,
        watermark_state: Option<&WatermarkState>,
        id: String,
        scheduled_for: Timestamp,
        overrides: &Params,
        now: Timestamp,
    ) -> Result<Message, ValidationError> {
        let params = self.merge_params(&self.coerce_params(overrides).map_err(|error| self.build_error(error))?);
        let watermark = self.watermark().map(|config| config.resolve(watermark_state));
        let watermark = watermark.transpose().map_err(|error| self.build_error(error))?;
        let needs_window = params.values().any(Param::is_from_definition)
            || self.body.templates().iter().any(|sourced| sourced.template.uses_window());
        let context = RenderContext {
            scheduled_for,
            time_zone: &self.time_zone,
            window_start: needs_window.then(|| self.schedule.find_previous_fire_time(scheduled_for)).flatten(),
            params: &params,
            watermark: watermark.as_ref(),
        };
        let payload = self.body.render_payload(&context, now)?;
        let reads_date = self.body.templates().iter().any(|sourced| sourced.template.reads_session_date(&params));
        let has_target_zone = payload.as_sync().is_some_and(|sync| sync.target.timezone.is_some());
        let message = Message {
            timezone: self.time_zone.iana_name().filter(|_| reads_date).map(str::to_owned),
            is_target_timezone_default: has_target_zone
                && matches!(&self.body, TaskBody::Sync(sync) if sync.target.timezone.is_none()),
            scheduled_for: Some(scheduled_for),
            params: params.iter().map(|(name, value)| (name.clone(), value.to_json())).collect(),
            timeout: self.timeout,
            retry: self.retry,
            requires: self.body.list_required_features(),
            idempotent: self.is_idempotent,
            expires_at: Timestamp::from_second(now.as_second() + LIFETIME.as_secs() as i64).ok(),
            ..Message::new(id, self.key.clone(), self.datasource.clone(), payload)
        };
        message.validate().map_err(|error| self.build_error(error))?;
        Ok(message)
    }

    /// Renders the message of the next run. For an on-demand task, each parameter without a default gets a sample value.
    pub fn render_sample_message(&self, now: Timestamp) -> Result<Message, ValidationError> {
        let scheduled_for = self.schedule.find_next_fire_time(now).unwrap_or(now);
        let unset_names =
            self.used_params.iter().filter(|name| self.schedule.is_empty() && !self.params.contains_key(*name));
        let get_sample =
            |name: &String| self.param_types.get(name).map_or("1", |param_type| param_type.get_sample_text());
        let overrides = unset_names.map(|name| (name.clone(), Param::from_text(get_sample(name)))).collect();
        self.render_message(deterministic_run_id(&self.key, scheduled_for), scheduled_for, &overrides, now)
    }
}
