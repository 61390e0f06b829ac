//! The overview page: all tasks, ordered by the severity of their health issues.

use askama::Template;
use axum::response::Response;
use producer::Definitions;
use producer::model::{RunState, StateCounts};
use producer::queries;
use producer::queries::task_health::{HealthIssueKind, TaskHealth};

use super::layout::{Page, ROWS_PER_PAGE, render_page};
use super::task_health::load_issue_views;
use crate::components::badge::Badge;
use crate::components::format::{extract_first_line, format_integer, format_relative_time, pluralize};
use crate::components::health_issue::{IssueView, build_health_badge};
use crate::components::link::Link;
use crate::components::recent_runs::{MAX_RECENT_RUNS, RecentRuns};
use crate::components::time_label::TimeLabel;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::FormFields;

const MAX_SETTINGS_WARNINGS: usize = 5;

/// Restricts the task list to tasks that have one of `issue_kinds`.
struct IssueFilter {
    /// The value of the `show` query parameter.
    name: &'static str,
    label: &'static str,
    css_class: &'static str,
    issue_kinds: &'static [HealthIssueKind],
}

const ISSUE_FILTERS: [IssueFilter; 3] = {
    use HealthIssueKind::{BackedUp, Broken, Dead, Late, Retrying, Unfired};
    [
        IssueFilter { name: "failing", label: "Failing", css_class: "dead", issue_kinds: &[Broken, Dead, Retrying] },
        IssueFilter { name: "late", label: "Late", css_class: "retrying", issue_kinds: &[Late, Unfired] },
        IssueFilter { name: "backed-up", label: "Backed up", css_class: "retrying", issue_kinds: &[BackedUp] },
    ]
};

impl IssueFilter {
    fn matches(&self, health: &TaskHealth) -> bool {
        health.issues.iter().any(|issue| self.issue_kinds.contains(&issue.kind))
    }
}

#[derive(Template)]
#[template(path = "pages/overview.html")]
struct OverviewPage<'a> {
    headline: String,
    warnings: Vec<String>,
    tiles: Vec<Tile>,
    search_text: &'a str,
    filter_name: &'a str,
    rows: Vec<TaskRow>,
    table_caption: String,
    previous_page_url: Option<String>,
    next_page_url: Option<String>,
}

impl Page for OverviewPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/");

    fn format_title(&self) -> String {
        self.headline.clone()
    }
}

/// A summary count that links to the tasks or runs that it counts.
struct Tile {
    label: &'static str,
    count: String,
    subtitle: String,
    css_class: &'static str,
    href: String,
    is_selected: bool,
}

struct TaskRow {
    task: Link,
    schedule: String,
    badge: Badge,
    /// True if the task is paused but `badge` shows a health issue instead.
    has_paused_label: bool,
    issues: Vec<IssueView>,
    description: String,
    recent_runs: RecentRuns,
    /// The next fire time, absolute and relative.
    next_fire_time: Option<(TimeLabel, String)>,
}

pub async fn show_overview(context: RequestContext, fields: FormFields) -> Result<Response> {
    let (tasks, broker_status) = tokio::join!(
        queries::task_health::list_task_health(&context.producer, None, 0, context.now),
        context.state.queue_depths.get_status(&context.producer)
    );
    let (mut tasks, filter_name) = (tasks?, fields.get("show"));
    let headline = format_headline(&tasks);
    let tiles = build_tiles(&tasks, broker_status.totals.map_or(0, |totals| totals.ready_count), filter_name);
    let mut warnings = list_settings_warnings(&context.producer.definitions());
    if let Some(error) = broker_status.error {
        warnings.push(format!("The broker cannot be reached, so no run can start and states may be stale: {error}"));
    }

    filter_and_sort_tasks(&mut tasks, filter_name, fields.get_or_empty("q"));
    let page_count = tasks.len().div_ceil(ROWS_PER_PAGE).max(1);
    let page_number = fields.parse_field("page")?.unwrap_or(1).clamp(1, page_count);
    let (start, end) = ((page_number - 1) * ROWS_PER_PAGE, tasks.len().min(page_number * ROWS_PER_PAGE));
    let build_page_url = |page_number: usize| {
        urls::build_url("/", &[("show", filter_name), ("q", fields.get("q")), ("page", Some(&page_number.to_string()))])
    };
    let task_count = pluralize(tasks.len(), "task");
    let page = OverviewPage {
        headline,
        warnings,
        tiles,
        search_text: fields.get_or_empty("q"),
        filter_name: filter_name.unwrap_or_default(),
        rows: load_task_rows(&context, &tasks[start..end]).await?,
        table_caption: if page_count > 1 { format!("{}–{end} of {task_count}", start + 1) } else { task_count },
        previous_page_url: (page_number > 1).then(|| build_page_url(page_number - 1)),
        next_page_url: (page_number < page_count).then(|| build_page_url(page_number + 1)),
    };
    render_page(&context, page, &fields).await
}

fn format_headline(tasks: &[TaskHealth]) -> String {
    match tasks.iter().filter(|health| !health.issues.is_empty()).count() {
        0 if tasks.is_empty() => "No tasks are defined".into(),
        0 => "No task needs attention".into(),
        1 => "1 task needs attention".into(),
        unhealthy_count => format!("{} tasks need attention", format_integer(unhealthy_count)),
    }
}

/// Returns the settings errors that belong to no task. [`Definitions::errors`] yields those first.
fn list_settings_warnings(definitions: &Definitions) -> Vec<String> {
    let error_count = definitions.errors().count() - definitions.invalid_tasks.values().flatten().count();
    let errors = definitions.errors().take(error_count.min(MAX_SETTINGS_WARNINGS));
    errors.map(|error| format!("In the settings: {error}")).collect()
}

/// Keeps the tasks that match the issue filter and have `search_text` in their key or description, and sorts them by
/// their most severe issue.
fn filter_and_sort_tasks(tasks: &mut Vec<TaskHealth>, filter_name: Option<&str>, search_text: &str) {
    let issue_filter = ISSUE_FILTERS.iter().find(|filter| Some(filter.name) == filter_name);
    let search_text = search_text.trim().to_lowercase();
    tasks.retain(|health| {
        let description = health.status.task.as_ref().and_then(|task| task.description.as_ref());
        let mut searchable_texts = description.into_iter().chain([&health.status.key]);
        issue_filter.is_none_or(|filter| filter.matches(health))
            && searchable_texts.any(|text| text.to_lowercase().contains(&search_text))
    });
    tasks.sort_by_key(|health| (health.issues.is_empty(), health.issues.first().map(|issue| issue.kind)));
}

fn build_tiles(tasks: &[TaskHealth], broker_ready_count: u64, selected_filter: Option<&str>) -> Vec<Tile> {
    let mut run_counts = StateCounts::default();
    for health in tasks {
        run_counts += health.status.counts;
    }
    let subtitles = [
        format!(
            "{}, {} retrying",
            pluralize(run_counts[RunState::Dead], "dead letter"),
            format_integer(run_counts[RunState::Retrying])
        ),
        "past a deadline or fire time".into(),
        format!("{} in the queue", pluralize(run_counts[RunState::Queued].max(broker_ready_count as i64), "run")),
    ];
    let filter_tiles = ISSUE_FILTERS.iter().zip(subtitles).map(|(filter, subtitle)| {
        let task_count = tasks.iter().filter(|health| filter.matches(health)).count();
        let is_selected = selected_filter == Some(filter.name);
        Tile {
            label: filter.label,
            count: format_integer(task_count),
            subtitle,
            css_class: if task_count > 0 { filter.css_class } else { "" },
            href: urls::build_url("/", &[("show", (!is_selected).then_some(filter.name))]),
            is_selected,
        }
    });
    let running_tile = Tile {
        label: "Running",
        count: format_integer(run_counts[RunState::Running]),
        subtitle: format!("{} succeeded in total", format_integer(run_counts[RunState::Succeeded])),
        css_class: "",
        href: "/runs?state=running".into(),
        is_selected: false,
    };
    filter_tiles.chain([running_tile]).collect()
}

async fn load_task_rows(context: &RequestContext, tasks: &[TaskHealth]) -> Result<Vec<TaskRow>> {
    let task_keys: Vec<&str> = tasks.iter().map(|health| health.status.key.as_str()).collect();
    let runs_by_task = queries::runs::list_recent_runs(&context.producer, &task_keys, MAX_RECENT_RUNS).await?;
    let (definitions, now, mut rows) = (context.producer.definitions(), context.now, Vec::new());
    for (health, runs) in tasks.iter().zip(runs_by_task) {
        let (status, task) = (&health.status, health.status.task.as_deref());
        let time_zone = definitions.get_time_zone(&status.key);
        rows.push(TaskRow {
            task: Link::for_task(&status.key),
            schedule: task.map(|task| extract_first_line(&task.describe_schedule())).unwrap_or_default(),
            badge: build_health_badge(health),
            has_paused_label: status.is_paused && !health.issues.is_empty(),
            issues: load_issue_views(context, health).await?,
            description: task.and_then(|task| task.description.as_deref()).map(extract_first_line).unwrap_or_default(),
            recent_runs: RecentRuns::new(&runs, time_zone),
            next_fire_time: status
                .next_fire_time
                .map(|time| (TimeLabel::new_compact(time, time_zone, now), format_relative_time(time, now))),
        });
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use producer::queries::task_health::HealthIssue;
    use producer::queries::tasks::TaskStatus;

    use super::*;

    fn list_matching_keys(filter_name: Option<&str>, search_text: &str) -> Vec<String> {
        let issues_by_task =
            [("clicks", None), ("orders", Some(HealthIssueKind::Late)), ("Sales", Some(HealthIssueKind::Dead))];
        let mut tasks = Vec::from(issues_by_task.map(|(key, kind)| TaskHealth {
            status: TaskStatus { key: key.into(), ..TaskStatus::default() },
            issues: Vec::from_iter(kind.map(|kind| HealthIssue { kind, run_id: None, since: None })),
        }));
        filter_and_sort_tasks(&mut tasks, filter_name, search_text);
        tasks.into_iter().map(|health| health.status.key).collect()
    }

    #[test]
    fn tasks_with_the_most_severe_issues_come_first() {
        assert_eq!(list_matching_keys(None, ""), ["Sales", "orders", "clicks"]);
    }

    #[test]
    fn tasks_are_filtered_by_issue_and_case_insensitive_search() {
        assert_eq!(list_matching_keys(Some("late"), ""), ["orders"]);
        assert_eq!(list_matching_keys(None, " sALe "), ["Sales"]);
        assert!(list_matching_keys(Some("late"), "sale").is_empty());
    }
}
