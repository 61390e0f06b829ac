//! The pages and form handlers that preview, start, monitor and cancel backfills.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Redirect, Response};
use jiff::Timestamp;
use producer::commands::backfill::BackfillRequest;
use producer::commands::repair::{PlannedRun, RepairPlan, TaskPlan};
use producer::model::{Backfill, Run, RunState};
use producer::queries::runs::RunFilter;
use producer::{Definitions, commands, queries};

use super::layout::{Page, ROWS_PER_PAGE, render_page};
use super::notice::{Notice, NoticeKind};
use crate::components::badge::Badge;
use crate::components::format::{format_integer, get_time_zone_name, pluralize};
use crate::components::link::Link;
use crate::components::param_field::{ParamField, build_param_fields};
use crate::components::payload::PayloadView;
use crate::components::progress_bar::ProgressBar;
use crate::components::run_table::RunTable;
use crate::components::time_label::TimeLabel;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::{Error, Result, split_form_error};
use crate::extract::{FormFields, Path};

const PATH: &str = "/backfills";
/// The states of the runs on a backfill's page, in display order: failures first, then progress.
const LISTED_RUN_STATES: [RunState; 6] =
    [RunState::Dead, RunState::Retrying, RunState::Running, RunState::Queued, RunState::Waiting, RunState::Succeeded];

#[derive(Template)]
#[template(path = "pages/backfills.html")]
struct BackfillListPage<'a> {
    fields: &'a FormFields,
    scheduled_task_keys: Vec<&'a str>,
    time_zone_name: Option<&'a str>,
    param_fields: Vec<ParamField>,
    form_error: Option<String>,
    preview: Option<BackfillPreview>,
    is_operator: bool,
    backfills: Vec<BackfillSummary>,
}

impl Page for BackfillListPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some(PATH);

    fn format_title(&self) -> String {
        "Backfills".into()
    }

    fn is_live(&self) -> bool {
        self.preview.is_none()
    }
}

#[derive(Template)]
#[template(path = "pages/backfill.html")]
struct BackfillPage {
    backfill: BackfillSummary,
    can_cancel: bool,
    /// Each state that has runs, with a link to those runs.
    state_links: Vec<(Badge, Link)>,
    run_table: RunTable,
    all_runs_url: String,
}

impl Page for BackfillPage {
    const SECTION_PATH: Option<&'static str> = Some(PATH);

    fn format_title(&self) -> String {
        format!("{}: {}", self.backfill.link.text, self.backfill.progress_text)
    }
}

struct BackfillSummary {
    link: Link,
    task: Link,
    from: TimeLabel,
    to: TimeLabel,
    created_at: TimeLabel,
    parallelism: i64,
    state: Badge,
    /// The finished and total run counts, as in `3 of 30 runs`.
    progress_text: String,
    progress_bar: ProgressBar,
}

impl BackfillSummary {
    fn new(backfill: &Backfill, definitions: &Definitions) -> Self {
        let (counts, time_zone) = (backfill.runs, definitions.get_time_zone(&backfill.task));
        let finished_count = counts.sum_where(RunState::is_terminal);
        let state = if backfill.can_progress() {
            RunState::Running.into()
        } else if counts[RunState::Dead] > 0 {
            Badge::new("failed", RunState::Dead)
        } else if counts[RunState::Succeeded] < counts.total() {
            Badge::new_neutral("incomplete")
        } else {
            RunState::Succeeded.into()
        };
        Self {
            link: Link::new(format!("Backfill {}", backfill.number), urls::build_backfill_url(backfill.number)),
            task: Link::for_task(&backfill.task),
            from: TimeLabel::new(backfill.from, time_zone),
            to: TimeLabel::new(backfill.to, time_zone),
            created_at: TimeLabel::new(backfill.created_at, time_zone),
            parallelism: backfill.parallel,
            state,
            progress_text: format!("{} of {}", format_integer(finished_count), pluralize(counts.total(), "run")),
            progress_bar: ProgressBar::new(counts),
        }
    }
}

struct BackfillPreview {
    /// The number of runs to create, as in `30 runs`. `None` if it is zero.
    run_count: Option<String>,
    summary: String,
    /// How many of those runs have a fire time in the future. `None` if it is zero.
    future_count: Option<String>,
    warnings: Vec<String>,
    ranges: Vec<FireTimeRange>,
    is_truncated: bool,
    first_payload: Option<PayloadView>,
}

/// Consecutive fire times with the same existing state and the same planned action.
struct FireTimeRange {
    from: TimeLabel,
    /// `None` if the range has only one fire time.
    to: Option<TimeLabel>,
    fire_time_count: String,
    existing_state: Option<Badge>,
    will_run: bool,
}

impl BackfillPreview {
    /// The form requests one task, whose part of `repair` is `plan`.
    fn new(repair: &RepairPlan, plan: &TaskPlan, definitions: &Definitions, now: Timestamp) -> Self {
        let planned_runs = &plan.runs;
        let iter_run_times = || planned_runs.iter().filter(|run| run.will_run).map(|run| run.scheduled_for);
        let run_count = iter_run_times().count();
        let future_count = iter_run_times().filter(|time| *time > now).count();
        let first_message = iter_run_times().next().and_then(|time| plan.preview_message(time, now).ok());
        let to_label = |run: &PlannedRun| TimeLabel::new(run.scheduled_for, &plan.task.time_zone);
        let mut ranges = planned_runs
            .chunk_by(|run, next| (run.existing_state, run.will_run) == (next.existing_state, next.will_run))
            .map(|chunk| FireTimeRange {
                from: to_label(&chunk[0]),
                to: chunk[1..].last().map(to_label),
                fire_time_count: pluralize(chunk.len(), "fire time"),
                existing_state: chunk[0].existing_state.map(Badge::from),
                will_run: chunk[0].will_run,
            });
        Self {
            run_count: (run_count > 0).then(|| pluralize(run_count, "run")),
            summary: format!(
                "{} of {} would run",
                format_integer(run_count),
                pluralize(planned_runs.len(), "fire time")
            ),
            future_count: (future_count > 0).then(|| format_integer(future_count)),
            warnings: repair.list_warnings(),
            ranges: ranges.by_ref().take(ROWS_PER_PAGE).collect(),
            is_truncated: ranges.next().is_some(),
            first_payload: first_message.map(|message| PayloadView::from_message(&message, definitions)),
        }
    }
}

/// Shows the backfill form, the latest backfills and, if `fields` has a range, its preview.
pub async fn list_backfills(context: RequestContext, fields: FormFields) -> Result<Response> {
    let (definitions, request) = (context.producer.definitions(), parse_request(&fields)?);
    let task = definitions.get(&request.task);
    let (plan, form_error) = if fields.contains("from") || fields.contains("to") {
        split_form_error(context.plan_backfill(request).await)?
    } else {
        (None, None)
    };
    let preview = match plan {
        Some(plan) => {
            let repair = commands::backfill::preview_backfill(&context.producer, &plan, context.now).await?;
            repair.tasks.first().map(|task_plan| BackfillPreview::new(&repair, task_plan, &definitions, context.now))
        }
        None => None,
    };
    let backfills = queries::backfills::list_backfills(&context.producer, ROWS_PER_PAGE).await?;
    let page = BackfillListPage {
        fields: &fields,
        scheduled_task_keys: definitions
            .tasks()
            .filter(|task| !task.schedule.is_empty())
            .map(|task| &*task.key)
            .collect(),
        time_zone_name: task.map(|task| get_time_zone_name(&task.time_zone)),
        param_fields: task.map(|task| build_param_fields(task, &fields)).unwrap_or_default(),
        form_error,
        preview,
        is_operator: context.is_operator(),
        backfills: backfills.iter().map(|backfill| BackfillSummary::new(backfill, &definitions)).collect(),
    };
    render_page(&context, page, &fields).await
}

pub async fn start_backfill(context: RequestContext, fields: FormFields) -> Result<Redirect> {
    let plan = context.plan_backfill(parse_request(&fields)?).await?;
    let result = commands::backfill::create_backfill(&context.producer, &plan, context.now).await?;
    let Some(number) = result.number else {
        let detail = "every fire time in the range already has an unfinished or succeeded run";
        return Err(Error::http(StatusCode::CONFLICT, detail));
    };
    Ok(Notice::new(NoticeKind::Backfill, result.created_count).redirect_to(&urls::build_backfill_url(number)))
}

pub async fn show_backfill(context: RequestContext, Path(number): Path<i64>, fields: FormFields) -> Result<Response> {
    let backfill = queries::backfills::get_backfill(&context.producer, number).await?;
    let runs = list_backfill_runs(&context.producer, &backfill).await?;
    let definitions = context.producer.definitions();
    let build_runs_url = |state| urls::build_url("/runs", &[("backfill", Some(&number.to_string())), ("state", state)]);
    let state_links = backfill
        .runs
        .iter_nonzero()
        .map(|(state, count)| (state.into(), Link::new(pluralize(count, "run"), build_runs_url(Some(state.as_str())))));
    let pending_count = backfill.runs.sum_where(|state| !state.is_terminal() && !state.is_active());
    let run_table = RunTable::new(&runs, &definitions);
    let page = BackfillPage {
        backfill: BackfillSummary::new(&backfill, &definitions),
        can_cancel: context.is_operator() && pending_count > 0,
        state_links: state_links.collect(),
        run_table: if backfill.other_tasks.is_empty() { run_table.without_task_column() } else { run_table },
        all_runs_url: build_runs_url(None),
    };
    render_page(&context, page, &fields).await
}

pub async fn cancel_backfill(context: RequestContext, Path(number): Path<i64>) -> Result<Redirect> {
    let cancelled_count = commands::cancel::cancel_backfill(&context.producer, number, context.now).await?;
    Ok(Notice::new(NoticeKind::Cancel, cancelled_count).redirect_to(&urls::build_backfill_url(number)))
}

fn parse_request(fields: &FormFields) -> Result<BackfillRequest> {
    Ok(BackfillRequest {
        task: fields.get_or_empty("task").trim().to_owned(),
        from: fields.get_or_empty("from").to_owned(),
        to: fields.get_or_empty("to").to_owned(),
        parallel: fields.parse_field("parallel")?,
        rerun: fields.contains("rerun"),
        params: fields.to_params(),
        ..BackfillRequest::default()
    })
}

/// Returns at most `ROWS_PER_PAGE` runs of `backfill`, in the order of `LISTED_RUN_STATES`.
async fn list_backfill_runs(producer: &producer::Context, backfill: &Backfill) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for state in LISTED_RUN_STATES {
        if backfill.runs[state] > 0 && runs.len() < ROWS_PER_PAGE {
            let filter = RunFilter { backfill: Some(backfill.number), state: Some(state), ..RunFilter::default() };
            runs.extend(queries::runs::list_runs(producer, &filter, None, ROWS_PER_PAGE - runs.len()).await?.runs);
        }
    }
    Ok(runs)
}
