//! Converts the body of a ClickHouse response to a result set.

use std::borrow::Cow;

use shared::sql::Statement;

use super::tsv::LineReader;
use crate::data::tsv;
use crate::driver::{DbError, ResultLimit, ResultSetBuilder, decode_text_or_hex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    /// A line of column names, a line of types, and then the rows.
    TabSeparated,
    /// The statement has a FORMAT clause. Each line of its output becomes a row with one column.
    Custom,
}

impl OutputFormat {
    pub fn detect(statement: &Statement) -> Self {
        let tokens = Vec::from_iter(statement.code_tokens());
        let ends_with_format = |end: usize| {
            let is_name = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic());
            let [.., before, format, name] = &tokens[..end] else { return false };
            let is_column = before.is_any(&["by", ",", "select", "from", ".", "as"]) || name.is_any(&["asc", "desc"]);
            format.is("format") && is_name(name.text) && !is_column
        };
        let settings = tokens.iter().rposition(|token| token.is("settings"));
        if ends_with_format(tokens.len()) || settings.is_some_and(ends_with_format) {
            Self::Custom
        } else {
            Self::TabSeparated
        }
    }
}

/// Returns `None` if the body is empty.
pub async fn read_result_set(
    mut lines: LineReader,
    format: OutputFormat,
    limit: ResultLimit,
) -> Result<Option<ResultSetBuilder>, DbError> {
    let Some(first_line) = lines.next_line().await? else { return Ok(None) };
    if format == OutputFormat::Custom {
        let (mut builder, mut next_line) =
            (ResultSetBuilder::new(["output".into()].into_iter(), limit), Some(first_line));
        while let Some(line) = next_line {
            builder.push_row(|_| Some(decode_text_or_hex(&line)));
            next_line = lines.next_line().await?;
        }
        return Ok(Some(builder));
    }
    let to_text = |field: Option<Cow<[u8]>>| field.map(|bytes| decode_text_or_hex(&bytes).into_owned());
    let names = Vec::from_iter(tsv::split_fields(&first_line).map(|name| to_text(name).unwrap_or_default()));
    let mut builder = ResultSetBuilder::new(names.iter().map(Into::into), limit);
    let _types = lines.next_line().await?;
    while let Some(line) = lines.next_line().await? {
        let fields = Vec::from_iter(tsv::split_fields(&line));
        if fields.len() == names.len() {
            builder.push_row(|index| fields[index].as_deref().map(decode_text_or_hex));
        } else if !line.trim_ascii().is_empty() {
            // An empty line only separates totals or an error. Any other line with a wrong field count has an error.
            return Err(lines.read_error(&line).await);
        }
    }
    Ok(Some(builder))
}

#[cfg(test)]
mod tests {
    use shared::sql::{Dialect, split_statements};

    use super::*;

    #[test]
    fn format_clause_is_distinguished_from_a_column_named_format() {
        let is_custom =
            |sql| OutputFormat::detect(&split_statements(sql, Dialect::Clickhouse)[0]) == OutputFormat::Custom;
        assert!(is_custom("select 1 format CSV"));
        assert!(is_custom("select 1 format CSV settings max_threads = 1"));
        assert!(!is_custom("select format f"));
        assert!(!is_custom("select * from t order by a, format desc"));
    }
}
