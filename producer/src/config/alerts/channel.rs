//! Alert channels: their filters, rate limit and transport.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use glob::Pattern;
use itertools::Itertools;
use serde::Deserialize;
use shared::config::{ConfigDuration, ConfigFile, Entry};
use shared::error::{ValidationError, format_suggestion};
use shared::protocol::identity::{MAX_NAME_BYTES, is_valid_name};

use super::email::EmailConfig;
use super::openlineage::{OPENLINEAGE_CHANNEL, OpenLineageConfig};
use super::webhook::{WebhookConfig, WebhookService};
use crate::config::table_reader::{StringOrList, TableReader};
use crate::limits::MIN_ALERT_INTERVAL;
use crate::model::{AlertKind, Task};

const DEFAULT_MAX_INTERVAL: Duration = Duration::from_secs(60);

/// Every destination of the alert outbox.
#[derive(Debug, Clone, Default)]
pub struct ChannelsConfig {
    pub alerts: BTreeMap<String, ChannelConfig>,
    pub lineage: Option<OpenLineageConfig>,
    /// True if `[alerts]` or `[lineage]` is present but is invalid as a whole.
    has_invalid_section: bool,
}

#[derive(Debug, Clone)]
pub struct ChannelConfig {
    /// `None` if the channel's settings are invalid. Its alerts then remain in the outbox.
    pub transport: Option<ChannelTransport>,
    /// Upper bound of the delay between consecutive messages.
    pub max_interval: Duration,
    alert_kinds: BTreeSet<AlertKind>,
    /// Empty means all tasks.
    task_patterns: Vec<Pattern>,
}

#[derive(Debug, Clone)]
pub enum ChannelTransport {
    Webhook(WebhookConfig),
    Email(EmailConfig),
}

/// The values of the key `type`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ChannelType {
    Webhook,
    Slack,
    Dingtalk,
    #[serde(alias = "lark")]
    Feishu,
    Wecom,
    Email,
}

impl ChannelsConfig {
    /// Adds the channels of the section `alerts`, and returns its errors.
    pub(in crate::config) fn parse_alerts(&mut self, file: &ConfigFile, section: Entry<'_>) -> Vec<ValidationError> {
        let mut errors = Vec::new();
        for entry in section.into_entries().map_err(|error| errors.push(error)).unwrap_or_default() {
            let name = entry.key().to_owned();
            if !is_valid_name(&name) || name == OPENLINEAGE_CHANNEL {
                errors.push(entry.to_error(format!(
                    "a channel name must be 1 to {MAX_NAME_BYTES} bytes without control characters, \
                     and must not be `{OPENLINEAGE_CHANNEL}`"
                )));
                continue;
            }
            match TableReader::new(file, entry) {
                Ok(table) => drop(self.alerts.insert(name, ChannelConfig::parse(table, &mut errors))),
                Err(error) => errors.push(ValidationError(format!("{error}; each channel is a table, [alerts.NAME]"))),
            }
        }
        self.has_invalid_section |= self.alerts.is_empty() && !errors.is_empty();
        errors
    }

    /// Sets `lineage` from the section of that name, and returns its errors.
    pub(in crate::config) fn parse_lineage(&mut self, file: &ConfigFile, section: Entry<'_>) -> Vec<ValidationError> {
        let errors = OpenLineageConfig::parse(file, section).map(|config| self.lineage = Some(config)).err();
        self.has_invalid_section |= errors.is_some();
        errors.unwrap_or_default()
    }

    /// Replaces each invalid section or channel with its configuration in `previous`.
    pub(in crate::config) fn restore_invalid_from(&mut self, previous: &Self) {
        if self.has_invalid_section && self.alerts.is_empty() {
            self.alerts = previous.alerts.clone();
        }
        if self.has_invalid_section && self.lineage.is_none() {
            self.lineage = previous.lineage.clone();
        }
        for (name, channel) in self.alerts.iter_mut().filter(|(_, channel)| channel.transport.is_none()) {
            if let Some(previous_channel) = previous.alerts.get(name) {
                *channel = previous_channel.clone();
            }
        }
    }

    /// The outbox channel names, including [`OPENLINEAGE_CHANNEL`] if it is configured.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.alerts.keys().map(String::as_str).chain(self.lineage.as_ref().map(|_| OPENLINEAGE_CHANNEL))
    }

    pub(in crate::config) fn find_unrouted_alerts(&self, tasks: &[&Task]) -> Vec<String> {
        let iter_keys = || tasks.iter().map(|task| task.key.as_str());
        let mut warnings = Vec::new();
        for (name, channel) in &self.alerts {
            for pattern in &channel.task_patterns {
                if !iter_keys().any(|key| matches_task(pattern, key)) {
                    let suggestion = format_suggestion(pattern.as_str(), iter_keys());
                    warnings.push(format!("alerts.{name}: no task matches `{pattern}`{suggestion}"));
                }
            }
        }
        let is_routed =
            |key: &str| self.alerts.values().any(|channel| channel.matches_filter(AlertKind::Deadline, key));
        for task in tasks.iter().filter(|task| task.deadline.is_some() && !is_routed(&task.key)) {
            warnings.push(task.build_error("no channel in `alerts` receives its `deadline` alerts").0);
        }
        warnings
    }
}

impl ChannelConfig {
    fn parse(mut table: TableReader, errors: &mut Vec<ValidationError>) -> Self {
        let alert_kinds = table.take_with("on", |names: StringOrList| {
            names.into_non_empty_vec()?.iter().map(|name| parse_alert_kind(name)).collect()
        });
        let task_patterns = table.take_with("tasks", |patterns: StringOrList| {
            let parse_pattern =
                |text: &String| Pattern::new(text).map_err(|error| format!("invalid glob pattern: {}", error.msg));
            patterns.into_non_empty_vec()?.iter().map(parse_pattern).collect()
        });
        let max_interval = table.take_with("interval", |ConfigDuration(interval)| {
            let build_error = || format!("`interval` must be at least {}", ConfigDuration(MIN_ALERT_INTERVAL));
            (interval >= MIN_ALERT_INTERVAL).then_some(interval).ok_or_else(build_error)
        });
        let transport = parse_transport(&mut table);
        let channel_errors = table.finish();
        let transport = transport.filter(|_| channel_errors.is_empty());
        errors.extend(channel_errors);
        Self {
            transport,
            max_interval: max_interval.unwrap_or(DEFAULT_MAX_INTERVAL),
            alert_kinds: alert_kinds.unwrap_or(AlertKind::ALL.into()),
            task_patterns: task_patterns.unwrap_or_default(),
        }
    }

    pub fn matches_filter(&self, kind: AlertKind, task: &str) -> bool {
        self.alert_kinds.contains(&kind)
            && (self.task_patterns.is_empty() || self.task_patterns.iter().any(|pattern| matches_task(pattern, task)))
    }
}

/// A pattern also matches literally, because a task key may contain glob characters.
fn matches_task(pattern: &Pattern, task: &str) -> bool {
    pattern.as_str() == task || pattern.matches(task)
}

fn parse_alert_kind(name: &str) -> Result<AlertKind, String> {
    name.parse().map_err(|_| format!("unknown cause `{name}`; the causes are {}", AlertKind::ALL.iter().format(", ")))
}

fn parse_transport(table: &mut TableReader) -> Option<ChannelTransport> {
    let has_email_keys = table.contains("to") || table.contains("from");
    let service = match table.take_enum("type").or(has_email_keys.then_some(ChannelType::Email)) {
        Some(ChannelType::Email) => return EmailConfig::parse(table).map(ChannelTransport::Email),
        Some(ChannelType::Webhook) => Some(WebhookService::Generic),
        Some(ChannelType::Slack) => Some(WebhookService::Slack),
        Some(ChannelType::Dingtalk) => Some(WebhookService::Dingtalk),
        Some(ChannelType::Feishu) => Some(WebhookService::Feishu),
        Some(ChannelType::Wecom) => Some(WebhookService::Wecom),
        None => None,
    };
    WebhookConfig::parse(table, service).map(ChannelTransport::Webhook)
}
