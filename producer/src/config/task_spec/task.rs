//! Parses the keys that all task kinds share.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use itertools::Itertools;
use shared::broker::QueueName;
use shared::config::{ConfigDuration, DatasourceType, Entry, parse_time_zone};
use shared::error::ValidationError;
use shared::protocol::message::DEFAULT_TIMEOUT;
use shared::protocol::payload::TaskKind;
use shared::protocol::retry_policy::RetryPolicy;
use shared::text::truncate;

use super::context::ParseContext;
use super::dependencies::parse_dependencies;
use super::http::parse_http_body;
use super::kafka::parse_kafka_body;
use super::sql::parse_sql_body;
use super::sync::parse_sync_body;
use crate::config::params::parse_params;
use crate::config::table_reader::{StringOrList, TableReader};
use crate::cron::Schedule;
use crate::model::{EffectiveSchedule, Task, TaskBody, TaskCron};

/// A run id must fit the key, a timestamp and a random suffix.
const MAX_KEY_BYTES: usize = 200;

/// Returns the task, not yet linked to its parents, or all of its errors.
pub fn parse_task(entry: Entry<'_>, context: &mut ParseContext) -> Result<Task, Vec<ValidationError>> {
    let (key, location) = (entry.key().to_owned(), context.locate_entry(&entry));
    let mut table = TableReader::new(context.file, entry).map_err(|error| vec![error])?;
    if !is_valid_key(&key) {
        table.add_error(format!(
            "a task key must be 1 to {MAX_KEY_BYTES} bytes, without whitespace, `@`, slashes or a leading `-`"
        ));
    }
    if !table.contains("datasource") {
        table.add_error("the task needs a `datasource`");
    }
    let (datasource, datasource_type) = context.take_datasource(&mut table).unzip();
    let time_zone = table.take_with("timezone", |name: String| parse_time_zone(&name));
    let time_zone = time_zone.unwrap_or_else(|| context.settings.timezone.clone());
    let cron = table.take_with("cron", |expressions: StringOrList| {
        let expressions = expressions.into_vec();
        let (task, source_text, time_zone) = (key.clone(), expressions.join(" | "), time_zone.clone());
        Schedule::parse(&expressions).map(|schedule| Arc::new(TaskCron { task, source_text, schedule, time_zone }))
    });
    let (parents, dependencies) = parse_dependencies(&mut table);
    let renamed_from = table.take_with("renamed_from", parse_former_keys).unwrap_or_default();
    let description = table.take("description");
    let is_enabled = table.take("enabled").unwrap_or(true);
    let mut params = table.take_table("params", parse_params).unwrap_or_default();
    let timeout = table.take_with("timeout", require_positive_duration).unwrap_or(DEFAULT_TIMEOUT);
    let retry = table.take_table("retry", parse_retry_policy).unwrap_or_default();
    let is_idempotent = table.take("idempotent").unwrap_or(false);
    let queue_name = table.take_with("queue", |name: String| QueueName::new(&name)).unwrap_or_default();
    let misfire = table.take_enum("misfire").unwrap_or_default();
    let max_active = table.take_with("max_active", require_positive_count).unwrap_or(NonZeroU32::MIN);
    let delay = table.take::<ConfigDuration>("delay").unwrap_or_default().0;
    let deadline = table.take_with("deadline", require_positive_duration);
    let body = parse_body(&mut table, context, datasource_type);
    let errors = table.finish();
    let (Some(body), Some(datasource), []) = (body, datasource, &*errors) else { return Err(errors) };
    let used_params: BTreeSet<String> =
        body.templates().iter().flat_map(|sourced| sourced.template.parameters()).cloned().collect();
    params.inherit(context.params, &used_params);
    Ok(Task {
        schedule: EffectiveSchedule::new(cron.clone()),
        accepted_params: BTreeSet::new(),
        accepted_param_types: BTreeSet::new(),
        parents,
        dependencies,
        former_keys: Vec::new(),
        rename_candidates: Vec::new(),
        key,
        renamed_from,
        description,
        cron,
        time_zone,
        is_enabled,
        datasource,
        params: params.defaults,
        param_types: params.types,
        used_params,
        timeout,
        retry,
        is_idempotent,
        queue_name,
        misfire,
        max_active,
        delay,
        deadline,
        body,
        location,
    })
}

fn is_valid_key(key: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || c.is_whitespace() || "@/\\".contains(c);
    (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.starts_with('-') && !key.contains(is_forbidden)
}

fn parse_former_keys(keys: StringOrList) -> Result<Vec<String>, String> {
    let keys = keys.into_non_empty_vec()?;
    match keys.iter().find(|key| !is_valid_key(key)) {
        Some(key) => Err(format!("`{}` is not a valid task key", truncate(key, MAX_KEY_BYTES))),
        None => Ok(keys.into_iter().unique().collect()),
    }
}

/// Takes `kind` and the keys of that kind. `datasource_type` is `None` if the key `datasource` was invalid.
fn parse_body(
    table: &mut TableReader,
    context: &mut ParseContext,
    datasource_type: Option<DatasourceType>,
) -> Option<TaskBody> {
    let has_kind = table.contains("kind");
    let kind = table.take_enum("kind");
    if has_kind && kind.is_none() {
        table.ignore_unread_keys();
        return None;
    }
    Some(match kind.unwrap_or_default() {
        TaskKind::Sql => TaskBody::Sql(parse_sql_body(table, context, datasource_type)?),
        TaskKind::Sync => TaskBody::Sync(parse_sync_body(table, context, datasource_type)?.into()),
        TaskKind::Http => TaskBody::Http(parse_http_body(table, context, datasource_type).into()),
        TaskKind::Kafka => TaskBody::Kafka(parse_kafka_body(table, context, datasource_type)?.into()),
    })
}

/// Reads `retry` key by key, because the deserializer of [`RetryPolicy`] ignores unknown fields.
fn parse_retry_policy(table: &mut TableReader) -> Option<RetryPolicy> {
    let default = RetryPolicy::default();
    let initial_delay = table.take("initial");
    let max_delay = table.take("max").unwrap_or(default.max_delay.max(initial_delay.unwrap_or_default()));
    let initial_delay = initial_delay.unwrap_or(default.initial_delay.min(max_delay));
    let max_attempts =
        table.take_with("attempts", require_positive_count).map_or(default.max_attempts, NonZeroU32::get);
    let retries_permanent_errors = table.take("permanent").unwrap_or(default.retries_permanent_errors);
    if initial_delay > max_delay {
        table.add_error(format!("`retry.initial` ({initial_delay}) is longer than `retry.max` ({max_delay})"));
    }
    Some(RetryPolicy { max_attempts, initial_delay, max_delay, retries_permanent_errors })
}

fn require_positive_duration(duration: ConfigDuration) -> Result<ConfigDuration, &'static str> {
    if duration.0.is_zero() { Err("expected a duration greater than zero") } else { Ok(duration) }
}

fn require_positive_count(number: i64) -> Result<NonZeroU32, String> {
    let count = u32::try_from(number).ok().and_then(NonZeroU32::new);
    count.ok_or_else(|| format!("expected a number from 1 to {}, found {number}", u32::MAX))
}
