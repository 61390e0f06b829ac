//! Parses the keys of `kind = "sync"`.

use shared::config::{DatasourceType, parse_time_zone};
use shared::protocol::sync_target::{SyncTarget, WriteMode, is_same_column_name};

use super::context::ParseContext;
use super::sql::parse_sql_body;
use super::watermark::parse_watermark;
use crate::config::table_reader::TableReader;
use crate::model::{SqlBody, SyncBody};
use crate::template::Syntax;

pub fn parse_sync_body(
    table: &mut TableReader,
    context: &mut ParseContext,
    source_type: Option<DatasourceType>,
) -> Option<SyncBody> {
    let query = parse_sql_body(table, context, source_type);
    let has_watermark = table.contains("watermark");
    let source_dialect = query.as_ref().map(|query| query.dialect);
    let watermark = table.take_table("watermark", |table| parse_watermark(table, source_dialect));
    if !table.contains("into") {
        table.add_error("a sync needs `into = { datasource = \"…\", table = \"…\" }`");
    }
    let mut sync = table.take_table("into", |table| parse_target(table, context, query))?;
    if let Some(error) = find_watermark_conflict(&sync, has_watermark) {
        table.add_error(error);
    }
    sync.watermark = watermark;
    if let Some(watermark) = &mut sync.watermark {
        watermark.is_key_column = is_sole_key_column(&watermark.columns, &sync.target);
    }
    Some(sync)
}

/// Returns an error if the presence of `watermark` contradicts the query or the write mode.
fn find_watermark_conflict(sync: &SyncBody, has_watermark: bool) -> Option<&'static str> {
    match (has_watermark, sync.query.template.template.uses_watermark(), sync.target.effective_mode()) {
        (true, false, _) => Some("the task has a `watermark`, and its SQL does not use `{@watermark}`"),
        (false, true, _) => {
            Some("`{@watermark}` needs `watermark = { columns = [\"updated_at\"], start = \"2020-01-01\" }`")
        }
        (true, _, WriteMode::Append) => {
            Some("a watermark reads some rows again, and the mode append would duplicate them; use upsert with a `key`")
        }
        (true, _, WriteMode::Replace) => {
            Some("a watermark reads only new rows, and the mode replace would drop the others; use upsert with a `key`")
        }
        _ => None,
    }
}

/// True if `columns` is one source column that is the target's entire key, before or after renaming.
fn is_sole_key_column(columns: &[String], target: &SyncTarget) -> bool {
    let ([column], [key]) = (columns, &target.key[..]) else { return false };
    is_same_column_name(column, key)
        || target.rename.iter().any(|(from, to)| is_same_column_name(from, column) && is_same_column_name(to, key))
}

/// Parses the table `into`.
fn parse_target(table: &mut TableReader, context: &ParseContext, query: Option<SqlBody>) -> Option<SyncBody> {
    if !table.contains("datasource") || !table.contains("table") {
        table.add_error("`into` needs a `datasource` and a `table`");
    }
    let datasource = context.take_datasource(table);
    let table_template = context.take_template(table, "table", Syntax::Text);
    let filter_syntax =
        if let Some((_, DatasourceType::Sql(dialect))) = datasource { Syntax::Sql(dialect) } else { Syntax::Text };
    let filter_template = context.take_template(table, "where", filter_syntax);
    let mut target = SyncTarget {
        mode: table.take_enum("mode"),
        filter: filter_template.as_ref().map(|filter| filter.source_text.to_string()),
        key: table.take_list("key").unwrap_or_default(),
        rename: table.take("rename").unwrap_or_default(),
        exclude: table.take_list("exclude").unwrap_or_default(),
        on_conversion_error: table.take_enum("unfit"),
        timezone: table.take_with("timezone", |name: String| parse_time_zone(&name).map(|_| name)),
        version: table.take_list("version"),
        source_encoding: table.take("source_encoding"),
        // A valid placeholder: the actual table name can be validated only after rendering.
        table: "t".into(),
        ..SyncTarget::default()
    };
    let ((datasource, target_type), table_template) = datasource.zip(table_template).filter(|_| !table.has_errors())?;
    target.datasource = datasource;
    target.find_errors(target_type).iter().for_each(|error| table.add_error(error));
    target.table = table_template.source_text.to_string();
    Some(SyncBody { query: query?, target, target_type, watermark: None, table_template, filter_template })
}
