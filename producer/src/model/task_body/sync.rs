//! `kind = "sync"`: a query whose rows are copied into another datasource.

use jiff::{SignedDuration, Timestamp};
use shared::config::DatasourceType;
use shared::error::ValidationError;
use shared::protocol::payload::{SyncPayload, validate_sync_query};
use shared::protocol::sync_target::{SyncTarget, WriteMode};
use shared::sql::{Guarantee, Lexer, Script, Token, TokenKind};

use super::sql::SqlBody;
use crate::model::sourced_template::SourcedTemplate;
use crate::model::watermark::WatermarkConfig;
use crate::template::RenderContext;

/// An offset that changes every component of a time, from year to second. Rendering at both times reveals which
/// parts of a template depend on the scheduled time.
pub const PROBE_TIME_OFFSET: SignedDuration = SignedDuration::from_secs(400 * 86_400 + 3661);

#[derive(Debug, Clone)]
pub struct SyncBody {
    pub query: SqlBody,
    /// The `into` setting, with `table` and `filter` unrendered.
    pub target: SyncTarget,
    pub target_type: DatasourceType,
    pub watermark: Option<WatermarkConfig>,
    pub(crate) table_template: SourcedTemplate,
    pub(crate) filter_template: Option<SourcedTemplate>,
}

impl SyncBody {
    /// The query, the table name if it may contain a placeholder, and the filter.
    pub(super) fn templates(&self) -> Vec<&SourcedTemplate> {
        let dynamic_table = Some(&self.table_template).filter(|table| table.source_text.contains(['{', '[']));
        [&self.query.template].into_iter().chain(dynamic_table).chain(&self.filter_template).collect()
    }

    pub(super) fn render_payload(
        &self,
        context: &RenderContext,
        now: Timestamp,
    ) -> Result<SyncPayload, ValidationError> {
        let sql = self.query.template.render(context)?;
        validate_sync_query(&Script::new(&sql, self.query.dialect))
            .map_err(|error| self.query.template.build_error(error))?;
        Ok(SyncPayload {
            target: self.render_target(&sql, context)?,
            watermark_columns: self.watermark.as_ref().map(|config| config.columns.clone()).unwrap_or_default(),
            resolved_at: Some(now),
            sql,
        })
    }

    fn render_target(&self, sql: &str, context: &RenderContext) -> Result<SyncTarget, ValidationError> {
        let mut target = self.target.clone();
        target.table = self.table_template.render(context)?;
        target.filter = self.filter_template.as_ref().map(|filter| filter.render(context)).transpose()?;
        let errors = target.find_errors(self.target_type);
        ValidationError::ensure_none(errors.into_iter().map(|error| self.table_template.build_error(error)))?;
        let start_value = self.watermark.as_ref().and_then(|config| config.resolve(None).ok());
        target.is_incremental = target.table == self.target.table && context.watermark != start_value.as_ref();
        let zone_name = context.time_zone.iana_name().filter(|name| *name != "UTC");
        target.timezone = target.timezone.or(zone_name.map(str::to_owned));
        if target.effective_mode() == WriteMode::Upsert && target.version.is_none() {
            target.version = match &self.watermark {
                Some(config) => Some(config.columns.clone()),
                None => self.find_time_filtered_columns(sql, context),
            };
        }
        Ok(target)
    }

    /// Returns the columns that `sql` compares with the scheduled time, found by comparing its tokens with those of
    /// a rendering at another time. Returns `None` if the selected rows do not depend on the scheduled time.
    fn find_time_filtered_columns(&self, sql: &str, context: &RenderContext) -> Option<Vec<String>> {
        let shift_time = |time: Timestamp| time.checked_sub(PROBE_TIME_OFFSET).ok();
        let (scheduled_for, window_start) =
            (shift_time(context.scheduled_for)?, context.window_start.and_then(shift_time));
        let probe_sql = self.query.template.render(&RenderContext { scheduled_for, window_start, ..*context }).ok()?;
        let tokenize = |sql| Lexer::new(sql, self.query.dialect).filter(Token::is_code);
        let mut columns: Option<Vec<String>> = None;
        let (mut last_identifier, mut compared_column, mut is_in_filter) = (None, None, false);
        for (token, probe_token) in tokenize(sql).zip(tokenize(&probe_sql)) {
            let is_identifier = matches!(token.kind, TokenKind::Word | TokenKind::QuotedIdentifier);
            if token.text != probe_token.text && (is_in_filter || is_identifier) {
                let columns = columns.get_or_insert_default();
                columns.extend(compared_column.take().filter(|name| !columns.contains(name)));
            } else if token.is_any(&["select", "where", "prewhere", "on", "having"]) {
                (is_in_filter, compared_column) = (!token.is("select"), None);
            } else if token.is_any(&["<", ">", "=", "between", "in"]) {
                compared_column = last_identifier.take().or(compared_column);
            } else if is_identifier {
                last_identifier = Some(token.text.trim_matches(['"', '`', '[', ']']).to_owned());
            }
        }
        columns
    }

    pub(super) fn guarantee(&self) -> Guarantee {
        match self.target_type {
            DatasourceType::Sql(dialect) if !dialect.has_transactions() => Guarantee::AtMostOnce,
            _ => Guarantee::ExactlyOnce,
        }
    }
}
