//! Parses the keys of `kind = "sql"`, which also define the query of a sync.

use std::path::{Path, PathBuf};

use shared::config::DatasourceType;
use shared::error::ValidationError;
use shared::sql::{Dialect, Script, declare_utf8, uses_client_syntax};
use shared::text::{Encoding, UTF_8, find_line_and_column, parse_encoding, read_file_with_encoding};

use super::context::ParseContext;
use crate::config::table_reader::TableReader;
use crate::model::{SourcedTemplate, SqlBody, TemplateSource};
use crate::template::{ClockMode, Diagnostic, Syntax, TemplateError};

const MAX_SCRIPT_ERRORS: usize = 20;
const DUMP_HEADER_BYTES: usize = 256;
const UNDECODABLE_FILE_HINT: &str = "save the file as UTF-8, or name its encoding, as in `encoding = \"gbk\"`; \
    binary values must be written in hexadecimal, as by `mysqldump --hex-blob`";

/// Takes `sql` or `sql_file`, and `encoding`, `template` and `clock`.
pub fn parse_sql_body(
    table: &mut TableReader,
    context: &mut ParseContext,
    datasource_type: Option<DatasourceType>,
) -> Option<SqlBody> {
    let clock = table.take_enum("clock").unwrap_or_default();
    let template_setting: Option<bool> = table.take("template");
    let is_template = template_setting.unwrap_or(true);
    if !is_template && clock == ClockMode::Pinned {
        table.add_error("`template = false` runs the SQL verbatim, so it cannot be combined with `clock = \"pinned\"`");
    }
    let (sql, source, encoding) = take_sql_text(table, context)?;
    let dialect = match datasource_type? {
        DatasourceType::Sql(dialect) => dialect,
        other => {
            table.add_error(format!("the task's datasource is of type {other}, which runs no SQL"));
            return None;
        }
    };
    let sql = if matches!(source, TemplateSource::File(_)) { normalize_file(sql, encoding, dialect) } else { sql };
    let script = Script::new(&sql, dialect);
    if script.statements.is_empty() {
        table.add_error("the task's SQL contains no statement");
        return None;
    }
    table.record_result(validate_script(&script, &sql).map_err(|error| source.locate_error(error)))?;
    let syntax = if is_template { Syntax::Sql(dialect) } else { Syntax::Verbatim(dialect) };
    let template = table.record_result(SourcedTemplate::parse(&sql, source.clone(), syntax, clock, context.macros))?;
    if template_setting.is_none() {
        table.record_result(
            reject_replacement_in_dump(&template, dialect).map_err(|error| source.locate_error(error)),
        )?;
    }
    Some(SqlBody { dialect, template, uses_client_syntax: uses_client_syntax(&sql, dialect) })
}

/// Returns the text, its source, and the encoding from which it was converted.
fn take_sql_text(
    table: &mut TableReader,
    context: &mut ParseContext,
) -> Option<(String, TemplateSource, &'static Encoding)> {
    let has_encoding = table.contains("encoding");
    let encoding = table.take_with("encoding", |name: String| parse_encoding(&name));
    let result: Result<_, ValidationError> = match (table.take_entry("sql"), table.take_entry("sql_file")) {
        (Some(entry), None) if has_encoding => Err(entry.to_error(
            "`encoding` is the encoding of a `sql_file`; for the text that a sync reads, set `into.source_encoding`",
        )),
        (Some(entry), None) => {
            let source = TemplateSource::Inline { location: context.locate_entry(&entry), key: "sql" };
            entry.parse().map(|sql| (sql, source, UTF_8))
        }
        (None, Some(_)) if has_encoding && encoding.is_none() => return None,
        (None, Some(entry)) => entry.parse_with(|relative_path: PathBuf| {
            let path = context.file.path.parent().unwrap_or(Path::new("")).join(relative_path);
            context.file_snapshot.add_file(&path);
            let text = read_file_with_encoding(&path, encoding.unwrap_or(UTF_8), UNDECODABLE_FILE_HINT);
            text.map(|sql| (sql, TemplateSource::File(path.into()), encoding.unwrap_or(UTF_8)))
        }),
        (Some(_), Some(entry)) => Err(entry.to_error("a task has `sql` or `sql_file`, not both")),
        (None, None) => {
            table.add_error("the task needs `sql` or `sql_file`");
            return None;
        }
    };
    table.record_result(result)
}

/// Returns the text that has the same effect in the worker's session as the file has in the database's client.
fn normalize_file(sql: String, encoding: &'static Encoding, dialect: Dialect) -> String {
    let sql = if encoding == UTF_8 { sql } else { declare_utf8(&sql, dialect) };
    if dialect.spec().client.strips_carriage_returns { sql.replace("\r\n", "\n") } else { sql }
}

fn validate_script(script: &Script, sql: &str) -> Result<(), TemplateError> {
    let errors = script.find_errors().take(MAX_SCRIPT_ERRORS).map(|error| {
        let (line, column) = find_line_and_column(sql, error.offset);
        Diagnostic { line, column, message: error.message }
    });
    let diagnostics: Vec<_> = errors.collect();
    if diagnostics.is_empty() { Ok(()) } else { Err(TemplateError { diagnostics }) }
}

/// A dump's rows may contain text such as `{@date}`, which rendering would silently change.
fn reject_replacement_in_dump(sourced: &SourcedTemplate, dialect: Dialect) -> Result<(), TemplateError> {
    let sql = &*sourced.source_text;
    let header = &sql[..sql.floor_char_boundary(DUMP_HEADER_BYTES)];
    let is_dump = dialect.spec().client.dump_markers.iter().any(|marker| header.contains(marker));
    let Some(span) = sourced.template.replaced_spans().next().filter(|_| is_dump) else { return Ok(()) };
    let (line, column) = find_line_and_column(sql, span.start);
    let message = "this script is a dump, and rendering would change this text; set `template = false` to keep it as \
                   data, or `template = true` to replace it";
    Err(TemplateError { diagnostics: vec![Diagnostic { line, column, message: message.into() }] })
}
