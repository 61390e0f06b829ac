//! The pages that list dead letters, and the form handler that redrives, reruns or purges them.

use askama::Template;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use producer::commands::dead_letters::{DeadLetterAction, DeadLetterTarget, apply_action};
use producer::queries::dead_letters::{DeadLetterFilter, ErrorGroup, OrphanedDeadLetter};
use producer::{Definitions, queries};
use shared::error::ValidationError;
use shared::text::truncate;

use super::layout::{Page, ROWS_PER_PAGE, render_page};
use super::notice::{Notice, NoticeKind};
use crate::components::format::{format_integer, format_relative_time, pluralize};
use crate::components::link::Link;
use crate::components::run_table::RunTable;
use crate::components::time_label::TimeLabel;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::{Error, Result};
use crate::extract::FormFields;

const PATH: &str = "/dead-letters";
const MAX_ERROR_GROUPS: usize = 20;
const MAX_TASKS_PER_GROUP: usize = 6;
const MAX_ERROR_BYTES: usize = 600;

#[derive(Template)]
#[template(path = "pages/dead_letters.html")]
struct DeadLetterListPage<'a> {
    total_count: String,
    filter: &'a DeadLetterFilter,
    is_operator: bool,
    broker_error: Option<String>,
    /// How many more dead letters the broker has than the store has dead runs.
    orphaned_count: Option<String>,
    groups: Vec<ErrorGroupView>,
    /// The number of dead letters in groups beyond `MAX_ERROR_GROUPS`.
    omitted_count: Option<String>,
    run_table: RunTable,
    first_page_url: Option<String>,
    next_page_url: Option<String>,
}

impl Page for DeadLetterListPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some(PATH);

    fn format_title(&self) -> String {
        self.total_count.clone()
    }
}

struct ErrorGroupView {
    id: String,
    href: String,
    run_count: String,
    error: String,
    /// A link that filters the group by task, and the task's run count.
    tasks: Vec<(Link, String)>,
    omitted_task_count: Option<String>,
    latest_run_url: String,
    failed_at: TimeLabel,
    failed_at_relative: String,
}

impl ErrorGroupView {
    fn new(group: ErrorGroup, task_filter: Option<&str>, definitions: &Definitions, now: Timestamp) -> Self {
        let ErrorGroup { id, run_count, run_counts_by_task, latest_run } = group;
        let tasks = run_counts_by_task.iter().take(MAX_TASKS_PER_GROUP).map(|(task_key, run_count)| {
            (Link::new(task_key, build_list_url(Some(&id), Some(task_key), None)), format_integer(run_count))
        });
        let omitted_task_count = run_counts_by_task.len().saturating_sub(MAX_TASKS_PER_GROUP);
        let failed_at = latest_run.ended_at.unwrap_or(latest_run.created_at);
        Self {
            href: build_list_url(Some(&id), task_filter, None),
            run_count: format_integer(run_count),
            error: truncate(latest_run.events.last_error().unwrap_or("No error was reported"), MAX_ERROR_BYTES),
            tasks: tasks.collect(),
            omitted_task_count: (omitted_task_count > 0).then(|| pluralize(omitted_task_count, "more task")),
            latest_run_url: urls::build_run_url(&latest_run.id),
            failed_at: TimeLabel::new_compact(failed_at, definitions.get_time_zone(&latest_run.task), now),
            failed_at_relative: format_relative_time(failed_at, now),
            id,
        }
    }
}

#[derive(Template)]
#[template(path = "pages/confirm_dead_letter_action.html")]
struct ConfirmationPage<'a> {
    /// The action and its count, as in `Purge 3 dead letters`.
    action_label: String,
    explanation: &'static str,
    is_irreversible: bool,
    fields: &'a FormFields,
    back_url: String,
}

impl Page for ConfirmationPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some(PATH);

    fn format_title(&self) -> String {
        format!("{}?", self.action_label)
    }

    fn is_live(&self) -> bool {
        false
    }
}

#[derive(Template)]
#[template(path = "pages/orphaned_dead_letters.html")]
struct OrphanedDeadLettersPage {
    dead_letters: Vec<OrphanedDeadLetter>,
    is_operator: bool,
}

impl Page for OrphanedDeadLettersPage {
    const SECTION_PATH: Option<&'static str> = Some(PATH);

    fn format_title(&self) -> String {
        "Orphaned dead letters".into()
    }

    /// Each refresh would scan the whole dead-letter queue.
    fn is_live(&self) -> bool {
        false
    }
}

pub async fn list_dead_letters(context: RequestContext, fields: FormFields) -> Result<Response> {
    let (producer, filter) = (&context.producer, parse_filter(&fields));
    let total_count = queries::dead_letters::count_dead_runs(producer, &filter).await?;
    let groups = queries::dead_letters::list_error_groups(producer, &filter, MAX_ERROR_GROUPS).await?;
    let run_page = queries::dead_letters::list_dead_runs(producer, &filter, fields.get("after"), ROWS_PER_PAGE).await?;
    let broker_status = context.state.queue_depths.get_status(producer).await;

    let (error_group, task) = (filter.error_group.as_deref(), filter.task.as_deref());
    let orphaned_count = match (broker_status.totals, error_group.or(task)) {
        (Some(totals), None) => totals.dead_letter_count as i64 - total_count,
        _ => 0,
    };
    let omitted_count = total_count - groups.iter().map(|group| group.run_count).sum::<i64>();
    let definitions = producer.definitions();
    let page = DeadLetterListPage {
        total_count: pluralize(total_count, "dead letter"),
        filter: &filter,
        is_operator: context.is_operator(),
        broker_error: broker_status.error,
        orphaned_count: (orphaned_count > 0).then(|| format_integer(orphaned_count)),
        groups: groups.into_iter().map(|group| ErrorGroupView::new(group, task, &definitions, context.now)).collect(),
        omitted_count: (omitted_count > 0 && error_group.is_none())
            .then(|| pluralize(omitted_count, "more dead letter")),
        run_table: RunTable::new(&run_page.runs, &definitions).with_checkboxes(context.is_operator()),
        first_page_url: fields.contains("after").then(|| build_list_url(error_group, task, None)),
        next_page_url: run_page.next_cursor.map(|cursor| build_list_url(error_group, task, Some(&cursor))),
    };
    render_page(&context, page, &fields).await
}

pub async fn list_orphaned_dead_letters(context: RequestContext, fields: FormFields) -> Result<Response> {
    let dead_letters = queries::dead_letters::list_orphaned_dead_letters(&context.producer).await?;
    render_page(&context, OrphanedDeadLettersPage { dead_letters, is_operator: context.is_operator() }, &fields).await
}

/// Applies the action in the `remedy` field. A purge, or an action on a filter that matches several dead letters,
/// first responds with a confirmation page.
pub async fn handle_action(context: RequestContext, fields: FormFields) -> Result<Response> {
    let (action, notice_kind) = parse_action(&fields)?;
    let (ids, filter) = (fields.get_all("id").map(str::to_owned).collect::<Vec<_>>(), parse_filter(&fields));
    let list_url = build_list_url(None, filter.task.as_deref(), None);
    let is_by_filter = fields.contains("all");
    let (selected_count, target) = if is_by_filter {
        (queries::dead_letters::count_dead_runs(&context.producer, &filter).await?, DeadLetterTarget::DeadRuns(filter))
    } else if ids.is_empty() {
        return Err(ValidationError::new("Select at least one dead letter.").into());
    } else {
        (ids.len() as i64, DeadLetterTarget::Ids(ids))
    };

    let is_irreversible = action == DeadLetterAction::Purge;
    if !fields.contains("confirmed") && (is_irreversible || (is_by_filter && selected_count > 1)) {
        let (verb, explanation) = describe_action(action);
        let action_label = format!("{verb} {}", pluralize(selected_count, "dead letter"));
        let page = ConfirmationPage { action_label, explanation, is_irreversible, fields: &fields, back_url: list_url };
        return render_page(&context, page, &fields).await;
    }

    let result = apply_action(&context.producer, action, &target, shared::clock::now()).await?.into_result()?;
    let source_run_id = fields.get("id").filter(|_| fields.contains("from_run"));
    let redirect_url = match (&result.rerun_ids[..], source_run_id) {
        ([rerun_id], _) => urls::build_run_url(rerun_id),
        (_, Some(run_id)) => urls::build_run_url(run_id),
        _ => list_url,
    };
    let notice = Notice { kind: notice_kind, count: result.done_count, skipped_count: result.skipped.len() };
    Ok(notice.redirect_to(&redirect_url).into_response())
}

fn parse_action(fields: &FormFields) -> Result<(DeadLetterAction, NoticeKind)> {
    match fields.get_or_empty("remedy") {
        "redrive" => Ok((DeadLetterAction::Redrive, NoticeKind::Redrive)),
        "rerun" => Ok((DeadLetterAction::Rerun, NoticeKind::Rerun)),
        "purge" => Ok((DeadLetterAction::Purge, NoticeKind::Purge)),
        actual => Err(Error::bad_request(format_args!("`remedy` must be redrive, rerun or purge, but is `{actual}`"))),
    }
}

/// Returns the verb and the explanation for the confirmation page.
fn describe_action(action: DeadLetterAction) -> (&'static str, &'static str) {
    match action {
        DeadLetterAction::Redrive => ("Redrive", "The messages are republished to the work queue unchanged."),
        DeadLetterAction::Rerun => (
            "Rerun",
            "The current definitions run at the same scheduled times. Each dead letter stays until its rerun ends.",
        ),
        DeadLetterAction::Purge => ("Purge", "The messages are deleted permanently, without being executed."),
    }
}

fn parse_filter(fields: &FormFields) -> DeadLetterFilter {
    DeadLetterFilter { error_group: fields.get_owned("cause"), task: fields.get_owned("task") }
}

fn build_list_url(error_group: Option<&str>, task_key: Option<&str>, cursor: Option<&str>) -> String {
    urls::build_url(PATH, &[("cause", error_group), ("task", task_key), ("after", cursor)])
}
