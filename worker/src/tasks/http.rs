//! The `http` task kind: sends one request at least once, and only to the datasource's origin.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Request, Response, StatusCode, redirect};
use serde_json::Value;
use shared::config::DatasourceType;
use shared::config::secret::{redact, register_for_redaction};
use shared::protocol::report::RunResult;
use shared::protocol::request::HttpRequest;
use shared::text::truncate;
use url::Url;

use crate::cancellation::Cancellation;
use crate::driver::ResultSetBuilder;
use crate::error::{RunError, format_error_chain};
use crate::pool::{Datasource, Datasources};
use crate::receipt::get_receipt_key;
use crate::run_context::{Completion, RunContext};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;
/// How much of a response body is read to evaluate `expect`. History stores less.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// How much of a response body an error message quotes.
const MAX_QUOTED_RESPONSE_BYTES: usize = 500;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(6 * 3600);
/// A URL path segment of at least this length is treated as a token.
const MIN_TOKEN_LENGTH: usize = 20;
/// Percent-encoding with this set keeps distinct run ids distinct in a header value, which must be ASCII.
const IDEMPOTENCY_KEY_ESCAPES: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub async fn execute_request(
    spec: &HttpRequest,
    run: &RunContext,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Completion, RunError> {
    let datasource = datasources.get(&run.message.datasource)?;
    let request = build_request(datasource, run, spec).map_err(|error| datasource.add_error_context(error))?;
    cancellation.run_until_cancelled(async { classify_response(send_request(request).await?, spec).await }).await?
}

/// Opens a TCP connection, and sends no request, because any request could have a side effect.
pub async fn check_connection(datasource: &Datasource) -> Result<(), RunError> {
    let url = resolve_base_url(datasource)?;
    resolve_datasource_headers(datasource)?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
    match tokio::net::TcpStream::connect(address).await {
        Ok(_) => Ok(()),
        Err(error) => Err(datasource.add_error_context(RunError::transient(error).with_context("cannot connect"))),
    }
}

fn get_client() -> Result<&'static Client, RunError> {
    static CLIENT: LazyLock<Result<Client, RunError>> = LazyLock::new(|| {
        Client::builder()
            .user_agent(concat!("sqlstamp/", env!("CARGO_PKG_VERSION")))
            .tls_certs_only(shared::tls::http_root_certificates())
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(classify_client_error)
    });
    CLIENT.as_ref().map_err(Clone::clone)
}

/// Registers query values and token-like path segments for redaction: webhook URLs contain their credentials, and a
/// response may echo them.
fn resolve_base_url(datasource: &Datasource) -> Result<Url, RunError> {
    datasource.require_type(DatasourceType::Http)?;
    let url = Url::parse(&datasource.resolve_url()?)
        .map_err(|error| RunError::permanent(format_args!("invalid URL: {error}")))?;
    url.query_pairs().for_each(|(_, value)| register_for_redaction(&value));
    url.path().split('/').filter(|segment| may_be_token(segment)).for_each(register_for_redaction);
    Ok(url)
}

fn may_be_token(path_segment: &str) -> bool {
    let is_word_character = |character: char| character.is_lowercase() || "-_.".contains(character);
    path_segment.len() >= MIN_TOKEN_LENGTH || !path_segment.chars().all(is_word_character)
}

fn resolve_datasource_headers(datasource: &Datasource) -> Result<HeaderMap, RunError> {
    let mut headers = HeaderMap::new();
    for (name, secret) in &datasource.config().headers {
        let text = secret.resolve(&datasource.settings.directory)?;
        let (name, value) = parse_header(name, &text)?;
        if ![header::CONTENT_TYPE, header::ACCEPT, header::USER_AGENT].contains(&name) {
            text.split(' ').for_each(register_for_redaction);
        }
        headers.insert(name, value);
    }
    Ok(headers)
}

fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), RunError> {
    let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
    header.ok_or_else(|| RunError::permanent(format_args!("the header `{name}` has a character that HTTP forbids")))
}

/// Appends `path_and_query` to `url`. Sets only the path and the query, so a message cannot change the host.
fn append_path_and_query(mut url: Url, path_and_query: &str) -> Url {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    if !path.is_empty() {
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
    }
    if !query.is_empty() {
        url.set_query(Some(&url.query().map_or(query.to_owned(), |base_query| format!("{base_query}&{query}"))));
    }
    url
}

fn build_request(datasource: &Datasource, run: &RunContext, spec: &HttpRequest) -> Result<Request, RunError> {
    let url = append_path_and_query(resolve_base_url(datasource)?, &spec.path);
    let trace_context = [("traceparent", &run.headers.traceparent), ("tracestate", &run.headers.tracestate)];
    let mut headers: HeaderMap =
        trace_context.iter().filter_map(|(name, value)| parse_header(name, value.as_ref()?).ok()).collect();
    let idempotency_key = utf8_percent_encode(get_receipt_key(&run.message), IDEMPOTENCY_KEY_ESCAPES).to_string();
    let message_headers = spec.headers.iter().map(|(name, value)| (name.as_str(), value));
    for (name, value) in [("idempotency-key", &idempotency_key)].into_iter().chain(message_headers) {
        let (name, value) = parse_header(name, value)?;
        headers.insert(name, value);
    }
    let method = Method::from_bytes(spec.method.to_ascii_uppercase().as_bytes()).map_err(RunError::permanent)?;
    if spec.body.is_none() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
        headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    let mut builder =
        get_client()?.request(method, url).headers(headers).headers(resolve_datasource_headers(datasource)?);
    if let Some(body) = &spec.body {
        builder = builder.body(body.clone());
    }
    let request = builder.build().map_err(classify_client_error)?;
    // reqwest converts a password in the URL to this header.
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    authorization.into_iter().flat_map(|value| value.split(' ')).for_each(register_for_redaction);
    Ok(request)
}

/// Follows redirects within the origin. A POST becomes a GET only for status 303, which states that the request was
/// processed; for 301 or 302 the GET would report success although the body was never delivered.
async fn send_request(mut request: Request) -> Result<Response, RunError> {
    for _ in 0..=MAX_REDIRECTS {
        let mut next_request = request.try_clone().expect("the request body is not a stream");
        let response = get_client()?.execute(request).await.map_err(classify_client_error)?;
        let status = response.status();
        let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
        let next_url = location.and_then(|location| next_request.url().join(location).ok());
        let Some(next_url) = next_url.filter(|_| status.is_redirection()) else { return Ok(response) };
        let is_same_origin = next_url.origin() == next_request.url().origin();
        let keeps_method =
            matches!(status.as_u16(), 307 | 308) || [Method::GET, Method::HEAD].contains(next_request.method());
        if !is_same_origin || !(keeps_method || status == StatusCode::SEE_OTHER) {
            let host = next_url.host_str().unwrap_or_default();
            let reason = if is_same_origin { "it would drop the request body" } else { "it is another origin" };
            return Err(RunError::permanent(format_args!(
                "HTTP {status} redirects to {host}, which is not followed, since {reason}; fix the URL or the path"
            )));
        }
        if !keeps_method {
            *next_request.method_mut() = Method::GET;
            *next_request.body_mut() = None;
        }
        *next_request.url_mut() = next_url;
        request = next_request;
    }
    Err(RunError::permanent(format_args!("more than {MAX_REDIRECTS} redirects")))
}

async fn classify_response(mut response: Response, spec: &HttpRequest) -> Result<Completion, RunError> {
    let status = response.status();
    let mut body = Vec::new();
    while body.len() <= MAX_RESPONSE_BYTES
        && let Some(chunk) = response.chunk().await.map_err(classify_client_error)?
    {
        body.extend_from_slice(&chunk);
    }
    let text = String::from_utf8_lossy(&body);
    let text = redact(&text);
    let format_error =
        |detail: &str| format!("HTTP {status}{detail}: {}", truncate(text.trim(), MAX_QUOTED_RESPONSE_BYTES));
    if matches!(status.as_u16(), 408 | 429 | 500..) {
        let retry_after = response.headers().get(header::RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| parse_retry_after(value, shared::clock::now()));
        return Err(RunError::transient(format_error("")).with_retry_after(retry_after.unwrap_or_default()));
    }
    if !status.is_success() {
        return Err(RunError::permanent(format_error("")));
    }
    if let Some(reason) = find_unmet_expectation(&body, &spec.expect) {
        return Err(RunError::permanent(format_error(&format!(", but {reason}"))));
    }
    let result_set = ResultSetBuilder::build_single_row([("status", status.as_str()), ("body", &text)]);
    Ok(Completion::new(RunResult { result_set: Some(result_set), ..RunResult::default() }))
}

/// Describes the first entry of `expectations` that `body` does not satisfy. A key is a JSON pointer or a dotted path.
fn find_unmet_expectation(body: &[u8], expectations: &BTreeMap<String, Value>) -> Option<String> {
    if expectations.is_empty() {
        return None;
    }
    let Ok(json) = serde_json::from_slice::<Value>(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)) else {
        return Some(format!("the response is not JSON of at most {} MiB", MAX_RESPONSE_BYTES >> 20));
    };
    expectations.iter().find_map(|(path, expected)| {
        let pointer = if path.starts_with('/') { path.clone() } else { format!("/{}", path.replace('.', "/")) };
        let is_met = json.pointer(&pointer).is_some_and(|actual| matches_expected(actual, expected));
        (!is_met).then(|| format!("`{path}` is not {expected}"))
    })
}

/// An `expected` object matches on its own keys only, because TOML parses `data.code = 0` as a nested table.
fn matches_expected(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, expected)| actual.get(key).is_some_and(|actual| matches_expected(actual, expected))),
        Value::Number(number) if number.is_f64() || actual.is_f64() => actual.as_f64() == number.as_f64(),
        _ => actual == expected,
    }
}

/// Parses a number of seconds or an HTTP date.
fn parse_retry_after(value: &HeaderValue, now: Timestamp) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let parse_date = || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now).try_into().ok();
    text.parse().map(Duration::from_secs).ok().or_else(parse_date).map(|delay| delay.min(MAX_RETRY_AFTER))
}

fn classify_client_error(error: reqwest::Error) -> RunError {
    let is_invalid_request = error.is_builder();
    let text = format_error_chain(&error.without_url());
    if is_invalid_request { RunError::permanent(text) } else { RunError::transient(text) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn message_path_extends_the_base_url_and_cannot_change_its_host() {
        for (path, expected) in [
            ("", "http://localhost/api/?key=1"),
            ("/jobs?day=2", "http://localhost/api/jobs?key=1&day=2"),
            ("//other.test/jobs", "http://localhost/api/other.test/jobs?key=1"),
        ] {
            let base_url = Url::parse("http://localhost/api/?key=1").unwrap();
            assert_eq!(append_path_and_query(base_url, path).as_str(), expected);
        }
    }

    #[test]
    fn expectations_match_paths_pointers_and_partial_objects() {
        let body = br#"{"data": {"code": 0, "ratio": 1.0}}"#;
        let evaluate = |expect: Value| find_unmet_expectation(body, &serde_json::from_value(expect).unwrap());
        assert_eq!(evaluate(json!({"data.code": 0, "/data/ratio": 1, "data": {"code": 0}})), None);
        assert_eq!(evaluate(json!({"data.code": 1})).unwrap(), "`data.code` is not 1");
        assert_eq!(evaluate(json!({"missing": null})).unwrap(), "`missing` is not null");
    }

    #[test]
    fn retry_after_accepts_seconds_or_a_date_and_is_capped() {
        let now = "2027-01-01T00:00:00Z".parse().unwrap();
        for (text, expected_seconds) in
            [("120", Some(120)), ("Fri, 01 Jan 2027 00:01:00 GMT", Some(60)), ("999999", Some(21_600)), ("soon", None)]
        {
            let delay = parse_retry_after(&HeaderValue::from_static(text), now);
            assert_eq!(delay, expected_seconds.map(Duration::from_secs), "{text}");
        }
    }
}
