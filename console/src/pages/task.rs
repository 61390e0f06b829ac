//! The page of one task, and the handlers of its trigger, pause and resume forms.

use askama::Template;
use axum::response::{Redirect, Response};
use jiff::Timestamp;
use producer::commands::trigger::TriggerRequest;
use producer::lineage::list_parent_dependencies;
use producer::model::{EffectiveSchedule, parse_instant};
use producer::queries::runs::RunFilter;
use producer::queries::tasks::TaskStatus;
use producer::{Definitions, commands, queries};
use shared::config::ConfigDuration;
use shared::error::ValidationError;

use super::layout::{Page, render_page};
use super::notice::{Notice, NoticeKind};
use super::task_health::load_issue_views;
use crate::components::audit_table::AuditTable;
use crate::components::badge::Badge;
use crate::components::calendar::{
    CalendarGrid, CalendarRange, CalendarRuns, CalendarView, MAX_CALENDAR_ENTRIES, SCALE_SAMPLE_SIZE, Scale,
};
use crate::components::chart::{Chart, build_duration_chart, build_result_charts};
use crate::components::description_list::DescriptionList;
use crate::components::format::{format_state_counts, get_time_zone_name, pluralize};
use crate::components::health_issue::{IssueView, build_health_badge};
use crate::components::link::Link;
use crate::components::param_field::{ParamField, build_param_fields};
use crate::components::payload::PayloadView;
use crate::components::run_table::RunTable;
use crate::components::time_label::TimeLabel;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::{FormFields, Path};

const MAX_CHARTED_RUNS: usize = 60;
const MAX_TABLE_ROWS: usize = 10;
const NEXT_FIRE_TIME_COUNT: usize = 3;

#[derive(Template)]
#[template(path = "pages/task.html")]
struct TaskPage<'a> {
    task_key: &'a str,
    href: String,
    badge: Badge,
    description: Option<&'a str>,
    issues: Vec<IssueView>,
    /// The definition's errors except the first, which is shown in `issues`.
    additional_errors: &'a [ValidationError],
    can_trigger: bool,
    can_pause: bool,
    is_paused: bool,
    backfill_url: Option<String>,
    param_fields: Vec<ParamField>,
    time_zone_name: &'a str,
    /// Sent with the trigger form, so that a double click creates only one run.
    idempotency_key: String,
    schedule_details: DescriptionList,
    execution_details: DescriptionList,
    calendar: CalendarView,
    charts: Vec<Chart>,
    run_table: RunTable,
    all_runs_url: String,
    payload: Option<PayloadView>,
    audit_table: AuditTable,
}

impl Page for TaskPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/");

    fn format_title(&self) -> String {
        self.task_key.to_owned()
    }
}

pub async fn show_task(context: RequestContext, Path(task_key): Path<String>, fields: FormFields) -> Result<Response> {
    let (producer, definitions, now) = (&context.producer, context.producer.definitions(), context.now);
    let health = queries::task_health::get_task_health(producer, &task_key, now).await?;
    let (status, task) = (&health.status, health.status.task.as_deref());
    let time_zone = definitions.get_time_zone(&task_key);
    let calendar_until = fields.get("until").map(|text| parse_instant(text, time_zone)).transpose()?;
    let calendar = load_calendar(&context, &definitions, &task_key, calendar_until.unwrap_or(now)).await?;

    let filter = RunFilter { task: Some(task_key.clone()), ..RunFilter::default() };
    let mut runs = queries::runs::list_runs(producer, &filter, None, MAX_CHARTED_RUNS).await?.runs;
    queries::runs::load_results(producer, &mut runs).await?;
    let run_table = RunTable::new(runs.iter().take(MAX_TABLE_ROWS), &definitions).without_task_column();
    runs.reverse();
    let charts =
        build_duration_chart(&runs, time_zone).into_iter().chain(build_result_charts(&runs, time_zone)).collect();
    let audit_entries = queries::audit_log::list_audit_entries(producer, Some(&task_key), MAX_TABLE_ROWS).await?;

    let is_pausable = task.is_some_and(|task| status.is_paused || task.cron.is_some() || task.follows_parents());
    let has_fire_times = task.is_some_and(|task| !task.schedule.is_empty());
    let page = TaskPage {
        task_key: &task_key,
        href: urls::build_task_url(&task_key),
        badge: build_health_badge(&health),
        description: task.and_then(|task| task.description.as_deref()),
        issues: load_issue_views(&context, &health).await?,
        additional_errors: status.errors.get(1..).unwrap_or_default(),
        can_trigger: context.is_operator() && task.is_some(),
        can_pause: context.is_operator() && is_pausable,
        is_paused: status.is_paused,
        backfill_url: has_fire_times.then(|| urls::build_task_filter_url("/backfills", &task_key)),
        param_fields: task.map(|task| build_param_fields(task, &fields)).unwrap_or_default(),
        time_zone_name: get_time_zone_name(time_zone),
        idempotency_key: format!("console {now}"),
        schedule_details: build_schedule_details(status, &definitions),
        execution_details: build_execution_details(status, now),
        calendar: CalendarView::new(&calendar, &task_key),
        charts,
        run_table,
        all_runs_url: urls::build_task_filter_url("/runs", &task_key),
        payload: task.map(|task| PayloadView::from_task(task, &definitions)),
        audit_table: AuditTable::new(audit_entries, time_zone),
    };
    render_page(&context, page, &fields).await
}

/// Loads the calendar whose last row contains `until`.
async fn load_calendar(
    context: &RequestContext,
    definitions: &Definitions,
    task_key: &str,
    until: Timestamp,
) -> Result<CalendarGrid> {
    let (producer, now, empty_schedule) = (&context.producer, context.now, EffectiveSchedule::default());
    let schedule = definitions.get(task_key).map_or(&empty_schedule, |task| &task.schedule);
    let scale = match Scale::from_schedule(schedule, now) {
        Some(scale) => scale,
        None => {
            let (from, to) = (Timestamp::MIN, Timestamp::MAX);
            let runs = queries::runs::list_run_refs(producer, task_key, from, to, SCALE_SAMPLE_SIZE).await?;
            Scale::from_run_times(&runs.iter().map(|run| run.scheduled_for).collect::<Vec<_>>(), now)
        }
    };
    let range = CalendarRange::new(scale, until, definitions.get_time_zone(task_key))
        .map_err(|error| ValidationError(format!("`until` is out of range at {until}: {error}")))?;
    let runs =
        queries::runs::list_run_refs(producer, task_key, range.start(), range.end, MAX_CALENDAR_ENTRIES + 1).await?;
    let first_run = queries::runs::find_first_run(producer, task_key, Timestamp::MIN).await?;
    Ok(CalendarGrid::new(range, schedule, CalendarRuns::new(runs, first_run), now))
}

fn build_schedule_details(status: &TaskStatus, definitions: &Definitions) -> DescriptionList {
    let mut list = DescriptionList::default();
    let Some(task) = &status.task else {
        list.add_text("Schedule", ["None: the settings have no valid definition of this task"]);
        return list;
    };
    let schedule = match &task.cron {
        Some(cron) => cron.schedule.describe(),
        None if task.follows_parents() => "Whenever its parents have succeeded".into(),
        None => "On demand".into(),
    };
    list.add_text("Schedule", [schedule]);
    list.add_text("Cron", task.cron.iter().map(|cron| &cron.source_text));
    list.add_text("Time zone", [get_time_zone_name(&task.time_zone)]);
    if status.next_fire_time.is_some() {
        let fire_times = status.iter_next_fire_times().take(NEXT_FIRE_TIME_COUNT);
        list.add_times("Next", fire_times.map(|time| TimeLabel::new(time, &task.time_zone)));
    } else if status.is_paused || !task.is_enabled {
        list.add_text("Next", [format!("None, while it is {}", status.state())]);
    }
    list.add_links("After", task.parents.iter().map(|parent| Link::for_task(parent)));
    list.add_text("Waits for", list_parent_dependencies(definitions, task));
    list.add_links("Before", definitions.children(&task.key).iter().map(|child| Link::for_task(&child.key)));
    list.add_text("Delay", (!task.delay.is_zero()).then_some(ConfigDuration(task.delay)));
    list.add_text("Deadline", task.deadline);
    list
}

fn build_execution_details(status: &TaskStatus, now: Timestamp) -> DescriptionList {
    let mut list = DescriptionList::default();
    if let Some(task) = &status.task {
        list.add_text("Datasource", [&task.datasource]);
        list.add_text("Queue", task.queue_name.as_custom_name());
        list.add_text(
            "Guarantee",
            task.render_sample_message(now).map(|message| task.body.compute_guarantee(&message)),
        );
        list.add_text("Limits", [format!("{}, {} each", pluralize(task.retry.max_attempts, "attempt"), task.timeout)]);
    }
    list.add_text("Runs", (status.counts.total() > 0).then(|| format_state_counts(status.counts)));
    if status.task.is_some() {
        let pages = [("Dependencies", "/dependencies"), ("Lineage", "/lineage")];
        list.add_links(
            "Graphs",
            pages.map(|(label, path)| Link::new(label, urls::build_task_filter_url(path, &status.key))),
        );
    }
    list
}

pub async fn trigger_task(
    context: RequestContext,
    Path(task_key): Path<String>,
    fields: FormFields,
) -> Result<Redirect> {
    let request = TriggerRequest {
        tasks: vec![task_key],
        at: fields.get_owned("at"),
        params: fields.to_params(),
        idempotency_key: fields.get_owned("once"),
        is_forced: false,
    };
    let batcher = &context.state.trigger_batcher;
    let submitted = commands::trigger::trigger_tasks(&context.producer, batcher, &request, context.now).await?;
    let submitted_run = &submitted.runs[0];
    let notice = Notice::new(NoticeKind::Trigger, usize::from(submitted_run.is_new));
    Ok(notice.redirect_to(&urls::build_run_url(&submitted_run.run.id)))
}

pub async fn pause_task(context: RequestContext, Path(task_key): Path<String>) -> Result<Redirect> {
    commands::pause::pause_task(&context.producer, &task_key, context.now).await?;
    Ok(Notice::new(NoticeKind::Pause, 1).redirect_to(&urls::build_task_url(&task_key)))
}

pub async fn resume_task(context: RequestContext, Path(task_key): Path<String>) -> Result<Redirect> {
    commands::pause::resume_task(&context.producer, &task_key, context.now).await?;
    Ok(Notice::new(NoticeKind::Resume, 1).redirect_to(&urls::build_task_url(&task_key)))
}
