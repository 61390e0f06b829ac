//! The page that lists and filters runs.

use askama::Template;
use axum::response::Response;
use producer::model::RunState;
use producer::queries;
use producer::queries::runs::RunFilter;

use super::layout::{Page, ROWS_PER_PAGE, render_page};
use crate::components::run_table::RunTable;
use crate::components::urls;
use crate::context::RequestContext;
use crate::error::{Result, split_form_error};
use crate::extract::FormFields;

const FILTER_FIELD_NAMES: [&str; 6] = ["task", "state", "backfill", "from", "to", "stale"];

#[derive(Template)]
#[template(path = "pages/runs.html")]
struct RunListPage<'a> {
    fields: &'a FormFields,
    /// Each state, and whether it is selected in the filter.
    state_options: Vec<(RunState, bool)>,
    form_error: Option<String>,
    table: RunTable,
    first_page_url: Option<String>,
    next_page_url: Option<String>,
}

impl Page for RunListPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/runs");

    fn format_title(&self) -> String {
        "Runs".into()
    }
}

pub async fn list_runs(context: RequestContext, fields: FormFields) -> Result<Response> {
    let (producer, selected_state) = (&context.producer, fields.parse_field("state")?);
    let filter = RunFilter {
        task: fields.get("task").map(|task_key| task_key.trim().to_owned()),
        state: selected_state,
        backfill: fields.parse_field("backfill")?,
        is_stale: fields.contains("stale"),
        ..RunFilter::default()
    };
    let query = async {
        let filter = filter.with_time_range(producer, fields.get("from"), fields.get("to")).await?;
        queries::runs::list_runs(producer, &filter, fields.get("after"), ROWS_PER_PAGE).await
    };
    let (run_page, form_error) = split_form_error(query.await)?;
    let (runs, next_cursor) = run_page.map(|page| (page.runs, page.next_cursor)).unwrap_or_default();
    let build_page_url = |cursor| {
        let filter_parameters = FILTER_FIELD_NAMES.map(|name| (name, fields.get(name)));
        urls::build_url("/runs", &[&filter_parameters[..], &[("after", cursor)]].concat())
    };
    let page = RunListPage {
        fields: &fields,
        state_options: RunState::ALL.into_iter().map(|state| (state, Some(state) == selected_state)).collect(),
        form_error,
        table: RunTable::new(&runs, &producer.definitions()),
        first_page_url: fields.contains("after").then(|| build_page_url(None)),
        next_page_url: next_cursor.as_deref().map(|cursor| build_page_url(Some(cursor))),
    };
    render_page(&context, page, &fields).await
}
