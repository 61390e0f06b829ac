//! The layout that wraps every page: the document head, the navigation bar and the notice.

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use producer::queries;
use producer::queries::dead_letters::DeadLetterFilter;

use super::assets::ASSET_HASH;
use super::notice::Notice;
use crate::auth::Identity;
use crate::components::format::format_integer;
use crate::components::time_label::TimeLabel;
use crate::config::Role;
use crate::context::{AppState, RequestContext};
use crate::error::Result;
use crate::extract::FormFields;

pub const ROWS_PER_PAGE: usize = 50;

/// The label and path of each navigation tab, and the key that opens it after `g`.
const SECTIONS: [(&str, &str, char); 7] = [
    ("Overview", "/", 'o'),
    ("Runs", "/runs", 'r'),
    ("Dead letters", "/dead-letters", 'd'),
    ("Backfills", "/backfills", 'b'),
    ("Dependencies", "/dependencies", 'p'),
    ("Lineage", "/lineage", 'l'),
    ("Changes", "/changes", 'c'),
];

/// The main content of a page.
pub trait Page: Template {
    /// The path of the navigation tab to highlight.
    const SECTION_PATH: Option<&'static str>;

    fn format_title(&self) -> String;

    /// Returns true if the browser should refresh the page periodically.
    fn is_live(&self) -> bool {
        true
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout {
    title: String,
    project_name: String,
    asset_hash: u64,
    tabs: Vec<Tab>,
    /// `None` if nobody is logged in, or authentication is disabled.
    user_label: Option<String>,
    now: TimeLabel,
    is_live: bool,
    notice: Option<Notice>,
    content_html: String,
}

struct Tab {
    label: &'static str,
    href: &'static str,
    shortcut_key: char,
    is_current: bool,
    count: Option<String>,
}

impl Layout {
    fn new<P: Page>(page: &P, state: &AppState, identity: Option<&Identity>, dead_run_count: i64) -> Result<Self> {
        let (settings, now) = (&state.producer.definitions().settings, shared::clock::now());
        let tabs = SECTIONS.into_iter().filter(|_| identity.is_some()).map(|(label, href, shortcut_key)| {
            let count = (href == "/dead-letters" && dead_run_count > 0).then(|| format_integer(dead_run_count));
            Tab { label, href, shortcut_key, is_current: Some(href) == P::SECTION_PATH, count }
        });
        let user_label = identity.filter(|_| !state.authenticator.is_disabled()).map(|identity| match identity.role {
            Role::Operator => identity.name.clone(),
            Role::Reader => format!("{} (read-only)", identity.name),
        });
        Ok(Self {
            title: page.format_title(),
            project_name: settings.name.clone(),
            asset_hash: *ASSET_HASH,
            tabs: tabs.collect(),
            user_label,
            now: TimeLabel::new_compact(now, &settings.timezone, now),
            is_live: page.is_live(),
            notice: None,
            content_html: page.render()?,
        })
    }

    fn to_response(&self) -> Result<Response> {
        Ok(Html(self.render()?).into_response())
    }
}

/// Renders `page` for an authenticated request, with the dead letter count and any notice in `fields`.
pub async fn render_page(context: &RequestContext, page: impl Page, fields: &FormFields) -> Result<Response> {
    let dead_run_count =
        queries::dead_letters::count_dead_runs(&context.producer, &DeadLetterFilter::default()).await?;
    let layout = Layout::new(&page, &context.state, Some(&context.identity), dead_run_count)?;
    Layout { notice: Notice::from_fields(fields), ..layout }.to_response()
}

/// Renders `page` without querying the store, which may be unavailable.
pub fn render_page_without_store(page: impl Page, state: &AppState, identity: Option<&Identity>) -> Result<Response> {
    Layout::new(&page, state, identity, 0)?.to_response()
}
