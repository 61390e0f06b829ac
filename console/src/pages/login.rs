//! The login form, and the handlers that start and end a session.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};

use super::layout::{Page, render_page_without_store};
use crate::context::AppState;
use crate::error::Result;
use crate::extract::{FormFields, get_header};

#[derive(Template)]
#[template(path = "pages/login.html")]
struct LoginPage<'a> {
    return_path: &'a str,
    has_failed: bool,
}

impl Page for LoginPage<'_> {
    const SECTION_PATH: Option<&'static str> = None;

    fn format_title(&self) -> String {
        "Log in".into()
    }

    fn is_live(&self) -> bool {
        false
    }
}

pub async fn show_login_form(State(state): State<Arc<AppState>>, fields: FormFields) -> Result<Response> {
    let return_path = get_return_path(&fields);
    if state.authenticator.is_disabled() {
        return Ok(Redirect::to(return_path).into_response());
    }
    render_page_without_store(LoginPage { return_path, has_failed: false }, &state, None)
}

pub async fn log_in(State(state): State<Arc<AppState>>, headers: HeaderMap, fields: FormFields) -> Result<Response> {
    let return_path = get_return_path(&fields);
    let is_https = get_header(&headers, "origin").is_some_and(|origin| origin.starts_with("https://"));
    match state.authenticator.create_session_cookie(fields.get_or_empty("token"), is_https, shared::clock::now()) {
        Some(cookie) => Ok(([(header::SET_COOKIE, cookie)], Redirect::to(return_path)).into_response()),
        None => {
            let page = render_page_without_store(LoginPage { return_path, has_failed: true }, &state, None)?;
            Ok((StatusCode::FORBIDDEN, page).into_response())
        }
    }
}

pub async fn log_out(State(state): State<Arc<AppState>>) -> impl IntoResponse {
    ([(header::SET_COOKIE, state.authenticator.create_logout_cookie())], Redirect::to("/login"))
}

/// Returns the `next` field if it is a path on this server, and otherwise `/`. This prevents an open redirect:
/// browsers interpret `//host` and `/\host` as other sites.
fn get_return_path(fields: &FormFields) -> &str {
    let is_local_path = |path: &&str| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    fields.get("next").filter(is_local_path).unwrap_or("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn return_path_never_leaves_the_console() {
        let resolve = |next: &str| get_return_path(&FormFields(vec![("next".into(), next.into())])).to_owned();
        assert_eq!(resolve("/runs?state=dead"), "/runs?state=dead");
        for next in ["//other.example", "/\\other.example", "https://other.example", "/\t/other.example"] {
            assert_eq!(resolve(next), "/", "{next}");
        }
    }
}
