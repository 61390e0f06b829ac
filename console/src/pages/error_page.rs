//! The page for a failed request.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;

use super::layout::{Page, render_page_without_store};
use crate::auth::Identity;
use crate::context::AppState;
use crate::error::Result;

#[derive(Template)]
#[template(path = "pages/error.html")]
struct ErrorPage<'a> {
    title: &'static str,
    detail: &'a str,
}

impl Page for ErrorPage<'_> {
    const SECTION_PATH: Option<&'static str> = None;

    fn format_title(&self) -> String {
        self.title.into()
    }

    fn is_live(&self) -> bool {
        false
    }
}

/// Renders the page's body. `status` supplies only the title; the caller sets the response's status.
pub fn render_error_page(
    state: &AppState,
    identity: Option<&Identity>,
    status: StatusCode,
    detail: &str,
) -> Result<Response> {
    render_page_without_store(
        ErrorPage { title: status.canonical_reason().unwrap_or_default(), detail },
        state,
        identity,
    )
}
