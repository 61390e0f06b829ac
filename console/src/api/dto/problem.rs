//! The body of an error response (RFC 9457).

use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

pub const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemDetails<'a> {
    /// Always `about:blank`: `status` identifies the kind of error.
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// The error messages, one per line.
    detail: &'a str,
}

impl<'a> ProblemDetails<'a> {
    pub fn new(status: StatusCode, detail: &'a str) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail }
    }
}
