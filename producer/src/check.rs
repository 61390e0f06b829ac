//! `sqlstamp check`: static validation of a project, and connection checks of its broker and store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use shared::broker::{self, Broker, Queue, QueueName};
use shared::config::{ConfigDuration, Secret, Settings};
use shared::error::ValidationError;
use shared::protocol::message::Message;
use shared::sql::Guarantee;

use crate::config::Definitions;
use crate::error::{Error, Result};
use crate::lineage::{Catalogs, ProjectLineage, describe_dependencies, list_parent_dependencies};
use crate::model::{Dependency, NamedWindow, Task};
use crate::store::Store;

/// The number of upcoming fire times whose windows are compared with `history.keep`.
const SAMPLED_FIRE_TIMES: usize = 24;

#[derive(Debug, Default)]
pub struct CheckReport {
    pub valid_tasks: Vec<CheckedTask>,
    pub errors: Vec<ValidationError>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct CheckedTask {
    pub task: Arc<Task>,
    /// The message that the task's next run would have.
    pub sample_message: Message,
    pub guarantee: Guarantee,
    /// What the task waits for, in one phrase for each dependency.
    pub dependency_descriptions: Vec<String>,
}

impl CheckReport {
    /// Returns the datasources that valid tasks write to, which must be able to store receipts.
    pub fn list_written_datasources(&self) -> HashSet<&str> {
        let writers = self.valid_tasks.iter().filter(|checked| checked.guarantee != Guarantee::ReadOnly);
        writers
            .map(|CheckedTask { sample_message: message, .. }| {
                message.payload.as_sync().map_or(&message.datasource, |sync| &sync.target.datasource).as_str()
            })
            .collect()
    }
}

/// Finds every error and warning that needs no connection. It blocks while it analyzes the tasks' lineage.
pub fn check_project(definitions: &Definitions, now: Timestamp) -> CheckReport {
    let settings = &definitions.settings;
    let mut report = CheckReport { errors: definitions.errors().cloned().collect(), ..CheckReport::default() };
    let store_scheme = settings.store.as_ref().and_then(Secret::literal_scheme);
    report.errors.extend(store_scheme.and_then(|scheme| Store::validate_scheme(&scheme).err()));
    let broker = match settings.broker.as_ref().map(|url| url.resolve(&settings.directory)) {
        Some(Err(error)) => {
            report.warnings.push(format!("the broker's limits are not checked: {error}"));
            None
        }
        _ => broker::open(settings).map_err(|error| report.errors.push(error)).ok(),
    };
    let descriptions = describe_dependencies(definitions, definitions.tasks().map(Arc::as_ref));
    for (task, descriptions) in definitions.tasks().zip(descriptions) {
        check_task(task, descriptions, definitions, broker.as_deref(), now, &mut report);
    }
    report.warnings.extend(definitions.warnings.iter().map(ValidationError::to_string));
    report.warnings.extend(find_unsynchronized_parents(definitions));
    report.warnings.extend(ProjectLineage::analyze(definitions, &Catalogs::new()).find_unordered_reads(definitions));
    report.warnings.extend(definitions.find_unrouted_alerts());
    report
}

/// Connects to the broker and the store, unless they are embedded, and returns the errors.
pub async fn check_connections(definitions: &Definitions) -> Vec<Error> {
    let (settings, mut errors) = (&definitions.settings, Vec::new());
    if settings.broker.is_some() {
        errors.extend(probe_broker(settings).await.err().map(|error| error.with_context("broker")));
    }
    if settings.store.is_some() {
        errors.extend(probe_store(settings).await.err().map(|error| error.with_context("store")));
    }
    errors
}

async fn probe_broker(settings: &Settings) -> Result<()> {
    broker::open(settings)?.get_depth(&Queue::Work(QueueName::default())).await?;
    Ok(())
}

async fn probe_store(settings: &Settings) -> Result<()> {
    Store::open(settings)?.begin_read().await?.get_run_counts(None).await.map(drop)
}

fn check_task(
    task: &Arc<Task>,
    dependency_descriptions: Vec<String>,
    definitions: &Definitions,
    broker: Option<&dyn Broker>,
    now: Timestamp,
    report: &mut CheckReport,
) {
    let sample = task.render_sample_message(now);
    let mut violations = Vec::from_iter(find_retention_violation(task, definitions, now));
    violations.extend(broker.iter().flat_map(|broker| find_limit_violations(task, sample.as_ref().ok(), *broker)));
    report.errors.extend(violations.iter().map(|violation| task.build_error(violation)));
    if !task.schedule.is_empty() && task.schedule.find_next_fire_time(now).is_none() {
        let warning = match task.follows_parents() {
            true => "its parents' schedules share no time in the future",
            false => "its cron has no time in the future",
        };
        report.warnings.push(task.build_error(warning).0);
    }
    match sample {
        Err(error) => report.errors.push(error),
        Ok(sample_message) if violations.is_empty() => {
            let guarantee = task.body.compute_guarantee(&sample_message);
            report.valid_tasks.push(CheckedTask {
                task: task.clone(),
                sample_message,
                guarantee,
                dependency_descriptions,
            });
            report.warnings.extend(find_unusable_windows(task, definitions, now));
        }
        Ok(_) => {}
    }
}

/// Returns a warning for each unscheduled task whose parents descend from different root tasks, and so have runs at
/// the same time only if they are triggered that way.
fn find_unsynchronized_parents(definitions: &Definitions) -> Vec<String> {
    // A root is a task that does not follow its parents. Each task maps to the root of its first parent.
    let mut root_by_task: HashMap<&str, &Task> = HashMap::new();
    let roots = definitions.tasks().filter(|task| !task.follows_parents());
    let mut stack: Vec<(&Task, &Task)> = roots.map(|root| (&**root, &**root)).collect();
    while let Some((task, root)) = stack.pop() {
        root_by_task.insert(&task.key, root);
        let children = definitions.children(&task.key).iter();
        let children = children.filter(|child| child.iter_followed_parents().next() == Some(&task.key));
        stack.extend(children.map(|child| (&**child, root)));
    }
    let build_warning = |task: &Arc<Task>| {
        let mut root_keys = task.iter_followed_parents().map(|parent| &root_by_task[parent.as_str()].key);
        let first = root_keys.next()?;
        let other = root_keys.find(|key| *key != first)?;
        let warning = format!(
            "it runs only at an instant that all its parents have, and `{first}` and `{other}` share one only if they \
             are triggered together or with one `--at`"
        );
        Some(task.build_error(warning).0)
    };
    let unscheduled_children = definitions.tasks().filter(|task| task.follows_parents() && task.schedule.is_empty());
    unscheduled_children.filter_map(build_warning).collect()
}

/// Compares the timeout, retry delay and message size of `task` with the limits of `broker`.
fn find_limit_violations(task: &Task, sample: Option<&Message>, broker: &dyn Broker) -> Vec<String> {
    let (limits, mut violations) = (broker.limits(), Vec::new());
    if let Some(limit) = limits.max_lease_duration.map(ConfigDuration).filter(|limit| task.timeout > *limit) {
        let timeout = task.timeout;
        violations.push(format!("`timeout` is {timeout}, and the broker lets a worker hold a run for at most {limit}"));
    }
    if task.retry.max_attempts > 1
        && let Some(delay) = task.retry.compute_delay(task.retry.max_attempts - 1, 1.0).map(ConfigDuration)
        && let Some(limit) = limits.max_delay.map(ConfigDuration).filter(|limit| delay > *limit)
    {
        violations.push(format!("`retry` waits up to {delay}, and the broker can delay a run by at most {limit}"));
    }
    violations.extend(sample.and_then(|sample| broker.validate_body(&sample.encode()).err()).map(|error| error.0));
    violations
}

/// Returns a warning for each window of `task` that reaches into pruned history, or that its parent cannot have.
fn find_unusable_windows(task: &Task, definitions: &Definitions, now: Timestamp) -> Vec<String> {
    let find_warning = |dependency: Dependency| {
        let parent = dependency.parent;
        if parent.schedule.is_empty() && task.dependencies.windows.get(&parent.key) == Some(&NamedWindow::Latest) {
            return Some(format!("`{}` has no fire times, so `window = \"latest\"` has no effect", parent.key));
        }
        let (time, retention) = (task.schedule.find_next_fire_time(now)?, ConfigDuration(definitions.retention?));
        let window = Some(dependency.compute_window(time)).filter(|window| !window.is_empty())?;
        (time.duration_since(window.first).unsigned_abs() >= retention.0).then(|| {
            format!("it waits for {dependency}, but `history.keep` is only {retention}, and it ignores pruned runs")
        })
    };
    let warnings = list_parent_dependencies(definitions, task).into_iter().filter_map(find_warning);
    warnings.map(|warning| task.build_error(warning).0).collect()
}

/// Reports a child whose interval is not shorter than `history.keep`: the parents' runs would be pruned too early.
fn find_retention_violation(task: &Task, definitions: &Definitions, now: Timestamp) -> Option<String> {
    let retention = definitions.retention.filter(|_| task.cron.is_some() && !task.parents.is_empty())?;
    let fire_times: Vec<Timestamp> = task.schedule.iter_after(now).take(SAMPLED_FIRE_TIMES).collect();
    let window = fire_times.windows(2).map(|pair| pair[1].duration_since(pair[0]).unsigned_abs()).max()?;
    let (window, retention) = (ConfigDuration(window), ConfigDuration(retention));
    (window >= retention)
        .then(|| format!("it waits for its parents' runs of {window}, but `history.keep` is only {retention}"))
}
