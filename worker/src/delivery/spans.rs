//! The attributes of an attempt's spans, following OpenTelemetry's messaging and database conventions.

use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use shared::config::ConfigDuration;
use shared::protocol::headers::Headers;
use shared::sql::{Dialect, Lexer, TokenKind, split_statements};
use shared::telemetry::trace::{Span, SpanKind};
use url::Url;

use super::attempt::AttemptSummary;
use super::disposition::Disposition;
use crate::pool::{Datasource, Datasources};
use crate::run_context::RunContext;

const MAX_QUERY_TEXT_BYTES: usize = 2048;
/// OpenTelemetry's fallback value for `error.type`.
const OTHER_ERROR_TYPE: &str = "_OTHER";

/// The parts of a datasource's URL that contain no credentials.
#[derive(Debug, Default, PartialEq)]
struct ServerAddress {
    host: Option<String>,
    port: Option<u16>,
    database: Option<String>,
}

impl ServerAddress {
    fn get_cached(datasource: &Datasource) -> &Self {
        let resolve =
            || Self::parse(&datasource.resolve_url().ok()?, datasource.driver().ok()?.capabilities().is_embedded);
        datasource.extension::<OnceLock<Self>>().get_or_init(|| resolve().unwrap_or_default())
    }

    fn parse(url: &str, is_embedded: bool) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        // A password with an unescaped `/` or `#` is parsed as part of the other components.
        if url.as_str().contains('@') && url.username().is_empty() {
            return None;
        }
        let database = url.path().rsplit('/').next().filter(|name| !name.is_empty());
        Some(Self {
            host: url.host_str().filter(|_| !is_embedded).map(str::to_owned),
            port: url.port(),
            database: database.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned()),
        })
    }
}

/// Describes `run` on its `process` span, and adds a child span for the SQL that `attempt` executed.
pub fn set_run_attributes(
    span: &mut Span,
    run: &RunContext,
    body_size: usize,
    disposition: &Disposition,
    attempt: Option<AttemptSummary>,
    datasources: &Datasources,
) {
    if !span.is_recording() {
        return;
    }
    let message = &run.message;
    span.set_run_attributes(&message.id, &message.task);
    span.set_attribute("messaging.message.body.size", body_size as i64);
    span.set_attribute("sqlstamp.datasource", message.datasource.clone());
    span.set_attribute("sqlstamp.round", i64::from(run.headers.redrive_count));
    set_outcome_attributes(span, disposition);
    let Some(attempt) = attempt else { return };
    span.set_attribute("sqlstamp.attempt", i64::from(run.attempt_number()));
    if attempt.group_size > 1 {
        span.set_attribute("sqlstamp.group.size", attempt.group_size as i64);
    }
    if let Some(sql) = message.payload.sql()
        && let Ok(datasource) = datasources.get(&message.datasource)
        && let Ok(dialect) = datasource.dialect()
        && !disposition.is_duplicate()
    {
        record_query_span(span, sql, dialect, datasource, disposition, attempt);
    }
}

pub fn set_outcome_attributes(span: &mut Span, disposition: &Disposition) {
    let outcome = match disposition {
        Disposition::Succeeded(completion) if completion.is_duplicate => "duplicate",
        Disposition::Superseded(_) => "duplicate",
        Disposition::Succeeded(_) => "succeeded",
        Disposition::Retry { delay, .. } => {
            span.set_attribute("sqlstamp.retry.wait", ConfigDuration(*delay).to_string());
            "retry"
        }
        Disposition::DeadLetter { .. } | Disposition::Conflict { .. } => "dead",
        Disposition::Release => "released",
        Disposition::Cancelled => "cancelled",
    };
    span.set_attribute("sqlstamp.outcome", outcome);
    if let Disposition::Retry { error, .. } | Disposition::DeadLetter { error } | Disposition::Conflict { error, .. } =
        disposition
    {
        span.set_error(OTHER_ERROR_TYPE, error);
    }
}

fn record_query_span(
    parent: &Span,
    sql: &str,
    dialect: Dialect,
    datasource: &Datasource,
    disposition: &Disposition,
    attempt: AttemptSummary,
) {
    let sql = &sql[..sql.floor_char_boundary(MAX_QUERY_TEXT_BYTES)];
    let operation = find_operation_name(sql, dialect).unwrap_or_else(|| "BATCH".into());
    let address = ServerAddress::get_cached(datasource);
    let target = address.database.as_ref().unwrap_or(&datasource.name);
    let mut parent_context = Headers::default();
    parent.inject_context(&mut parent_context);
    let span = Span::start(format_args!("{operation} {target}"), SpanKind::Client, &parent_context, attempt.started_at);
    let Some(mut span) = span else { return };
    span.set_attribute("db.system.name", dialect.spec().telemetry_name);
    span.set_attribute("db.operation.name", operation);
    span.set_attribute("db.query.text", sanitize_query(sql, dialect));
    for (key, value) in [("db.namespace", &address.database), ("server.address", &address.host)] {
        if let Some(value) = value {
            span.set_attribute(key, value.clone());
        }
    }
    if let Some(port) = address.port {
        span.set_attribute("server.port", i64::from(port));
    }
    match disposition {
        Disposition::Succeeded(completion) => {
            span.set_attribute("sqlstamp.rows_affected", completion.result.rows_affected as i64);
            if let Some(result_set) = &completion.result.result_set {
                span.set_attribute("db.response.returned_rows", result_set.total_row_count as i64);
            }
        }
        Disposition::Retry { error, .. } | Disposition::DeadLetter { error } => span.set_error(OTHER_ERROR_TYPE, error),
        Disposition::Superseded(_) | Disposition::Conflict { .. } | Disposition::Release | Disposition::Cancelled => {}
    }
    span.end_at(attempt.started_at + attempt.duration);
}

/// Returns the first keyword of `sql` in upper case, if it is a single statement.
fn find_operation_name(sql: &str, dialect: Dialect) -> Option<String> {
    let [statement] = split_statements(sql, dialect)[..] else { return None };
    statement.code_tokens().find(|token| token.kind == TokenKind::Word).map(|verb| verb.text.to_ascii_uppercase())
}

/// Removes literals and comments, as the conventions require for a `db.query.text` that is collected by default.
fn sanitize_query(sql: &str, dialect: Dialect) -> String {
    let tokens = Lexer::new(sql, dialect).map(|token| match token.kind {
        TokenKind::String(_) | TokenKind::Number | TokenKind::CopyData => "?",
        TokenKind::Comment | TokenKind::ClientCommand => " ",
        _ => token.text,
    });
    tokens.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn query_text_has_no_literals_or_comments() {
        let sql = "update t set name = 'secret'/* note */where id = 42";
        assert_eq!(sanitize_query(sql, "postgres".parse().unwrap()), "update t set name = ? where id = ?");
    }

    #[test]
    fn address_is_omitted_if_the_password_could_leak_into_it() {
        let expected =
            ServerAddress { host: Some("localhost".into()), port: Some(5432), database: Some("shop".into()) };
        assert_eq!(ServerAddress::parse("postgres://app:secret@localhost:5432/shop", false), Some(expected));
        assert_eq!(ServerAddress::parse("postgres://app:12/secret@localhost/shop", false), None);
    }
}
