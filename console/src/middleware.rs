//! Middleware for security checks, error rendering and authentication.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::{Authority, PathAndQuery};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use shared::clock::now;

use crate::api::dto::{PROBLEM_MEDIA_TYPE, ProblemDetails};
use crate::components::urls;
use crate::config::{Role, parse_host_name};
use crate::context::{AppState, RequestContext};
use crate::error::{Error, ErrorDetail};
use crate::extract::get_header;
use crate::{api, pages};

/// Applies to requests with a safe method only, so that a write is never interrupted.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// Added to every response that does not set them itself.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // With `no-referrer`, browsers would send `Origin: null` for the console's own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The outermost layer: rejects unknown hosts and cross-site requests, and adds [`SECURITY_HEADERS`].
pub async fn apply_security_checks(State(state): State<Arc<AppState>>, request: Request, next: Next) -> Response {
    let mut response = match find_rejection_reason(&state, &request) {
        Some(reason) => render_error(Error::http(StatusCode::FORBIDDEN, reason).into_response(), render_json_error),
        None if is_api_request(&request) => render_error(run_handler(request, next).await, render_json_error),
        None => {
            let identity = state.authenticator.authenticate(request.headers(), now());
            render_error(run_handler(request, next).await, |status, detail| {
                pages::render_error_page(&state, identity.as_ref(), status, detail)
                    .unwrap_or_else(|_| render_json_error(status, detail))
            })
        }
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Stores a [`RequestContext`] in the request. A reader may use only safe methods and the read-only POST routes.
pub async fn authenticate(
    State(state): State<Arc<AppState>>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let (now, is_api, is_safe_method) = (now(), is_api_request(&request), request.method().is_safe());
    let Some(identity) = state.authenticator.authenticate(request.headers(), now) else {
        if is_api {
            let error = Error::http(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`");
            return ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response();
        }
        let return_url = request.uri().path_and_query().map(PathAndQuery::as_str).filter(|_| is_safe_method);
        return Redirect::to(&urls::build_url("/login", &[("next", return_url)])).into_response();
    };
    if identity.role == Role::Reader && !is_safe_method && !api::READ_ONLY_POST_ROUTES.contains(&route.as_str()) {
        return Error::http(StatusCode::FORBIDDEN, "this token is read-only").into_response();
    }
    let interface = if is_api { "API" } else { "console" };
    let producer = state.producer.with_actor(&format!("{} ({interface})", identity.name));
    request.extensions_mut().insert(RequestContext { state, producer, identity, now });
    next.run(request).await
}

/// Runs the handler in its own task, so that a write completes even if the client disconnects.
async fn run_handler(request: Request, next: Next) -> Response {
    let handler = tokio::spawn(async move {
        if request.method().is_safe() {
            tokio::time::timeout(READ_TIMEOUT, next.run(request)).await
        } else {
            Ok(next.run(request).await)
        }
    });
    let error = match handler.await {
        Ok(Ok(response)) => return response,
        Ok(Err(_)) => Error::http(
            StatusCode::SERVICE_UNAVAILABLE,
            format_args!("the store or the broker did not respond within {} seconds", READ_TIMEOUT.as_secs()),
        ),
        Err(_) => Error::http(StatusCode::INTERNAL_SERVER_ERROR, "the request handler panicked; see the server's log"),
    };
    error.into_response()
}

/// If `response` came from an [`Error`], sets its body to `render_body(status, detail)`. Its status and headers such as
/// `Allow` are kept.
fn render_error(mut response: Response, render_body: impl FnOnce(StatusCode, &str) -> Response) -> Response {
    let Some(ErrorDetail(detail)) = response.extensions_mut().remove() else { return response };
    let (mut parts, _) = response.into_parts();
    let (rendered_parts, body) = render_body(parts.status, &detail).into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.extend(rendered_parts.headers);
    Response::from_parts(parts, body)
}

fn render_json_error(status: StatusCode, detail: &str) -> Response {
    ([(header::CONTENT_TYPE, PROBLEM_MEDIA_TYPE)], Json(ProblemDetails::new(status, detail))).into_response()
}

fn is_api_request(request: &Request) -> bool {
    request.uri().path().split('/').nth(1) == Some("api")
}

fn find_rejection_reason(state: &AppState, request: &Request) -> Option<&'static str> {
    let host = get_header(request.headers(), "host").or(request.uri().authority().map(Authority::as_str));
    let host = host.unwrap_or_default();
    // Prevents DNS rebinding: a site that resolves its own name to 127.0.0.1 would be same-origin with the console.
    if state.is_loopback && !is_allowed_host(host, &state.allowed_hosts) {
        return Some("the `Host` header must be localhost, a loopback address, or a name in `hosts` in [console]");
    }
    // Following a link from another site, such as the one in an alert, is allowed.
    let is_navigation =
        request.method().is_safe() && get_header(request.headers(), "sec-fetch-dest") == Some("document");
    (is_cross_site(request, host) && !is_navigation).then_some("requests from other sites are rejected")
}

fn is_allowed_host(host: &str, allowed_hosts: &[String]) -> bool {
    let Some(name) = parse_host_name(host).map(|name| name.to_ascii_lowercase()) else { return false };
    name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(&name))
}

/// Uses `Sec-Fetch-Site` if it is present, and otherwise compares `Origin` with `host`.
fn is_cross_site(request: &Request, host: &str) -> bool {
    let is_same_origin =
        |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    match get_header(request.headers(), "sec-fetch-site") {
        Some(site) => !matches!(site, "same-origin" | "none"),
        None => get_header(request.headers(), "origin").is_some_and(|origin| !is_same_origin(origin)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_configured_hosts_are_allowed() {
        let allowed_hosts = ["Proxy.example".to_owned()];
        for host in ["LOCALHOST:9", "app.localhost.", "127.0.0.1:7867", "[::1]:80", "proxy.example"] {
            assert!(is_allowed_host(host, &allowed_hosts), "{host}");
        }
        for host in ["", "other.example", "localhost.other.example", "127.0.0.1.other.example", "ann@localhost"] {
            assert!(!is_allowed_host(host, &allowed_hosts), "{host}");
        }
    }

    #[test]
    fn fetch_metadata_takes_precedence_over_origin() {
        for (headers, expected) in [
            (&[][..], false),
            (&[("origin", "http://localhost:7867")], false),
            (&[("origin", "http://localhost:1")], true),
            (&[("origin", "null")], true),
            (&[("origin", "https://proxy.example"), ("sec-fetch-site", "same-origin")], false),
            (&[("origin", "http://localhost:7867"), ("sec-fetch-site", "same-site")], true),
        ] {
            let builder =
                headers.iter().fold(Request::builder(), |builder, (name, value)| builder.header(*name, *value));
            let request = builder.body(axum::body::Body::empty()).unwrap();
            assert_eq!(is_cross_site(&request, "localhost:7867"), expected, "{headers:?}");
        }
    }

    #[test]
    fn rendered_error_keeps_its_status_and_headers() {
        let error = Error::http(StatusCode::METHOD_NOT_ALLOWED, "use POST");
        let response = render_error(([(header::ALLOW, "POST")], error).into_response(), render_json_error);
        assert_eq!(response.status(), StatusCode::METHOD_NOT_ALLOWED);
        assert_eq!(response.headers()[header::ALLOW], "POST");
        assert_eq!(response.headers()[header::CONTENT_TYPE], PROBLEM_MEDIA_TYPE);
    }
}
