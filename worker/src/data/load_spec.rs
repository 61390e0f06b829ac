//! `LoadSpec`: the target table, columns and write mode of one sync run, and SQL fragments derived from them.

use itertools::Itertools;
use shared::protocol::sync_target::WriteMode;
use shared::sql::Dialect;

use super::column::{Column, DataType};

#[derive(Debug, Clone)]
pub struct LoadSpec {
    pub run_id: String,
    pub source_dialect: Dialect,
    /// The type that each of `columns` has in the source.
    pub source_types: Vec<DataType>,
    /// The IANA name of the zone in which timestamps without an offset are interpreted. `None` is UTC.
    pub time_zone: Option<String>,
    /// The qualified and quoted name of the target table.
    pub table: String,
    /// `table` does not exist, and the sink must create it.
    pub is_new_table: bool,
    /// The target's columns, in the order of each row's values.
    pub columns: Vec<Column>,
    /// If several rows have the same key, an upsert keeps the last one.
    pub mode: WriteMode,
    /// The SQL condition that selects the rows that a `replace` deletes. `None` selects all rows.
    pub filter: Option<String>,
    /// Indexes into `columns`. Key values are never NULL.
    pub key_indexes: Vec<usize>,
    pub on_match: OnMatch,
    /// The batches are in the database's own bulk format, and are not decoded.
    pub is_raw: bool,
}

/// What an upsert does with a row whose key exists in the target table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OnMatch {
    Overwrite,
    /// Keeps the existing row if it has a greater value in any of the columns at these indexes.
    KeepNewer(Vec<usize>),
    /// Fails the run.
    Reject,
}

impl LoadSpec {
    /// Applies `format_column` to the quoted name of each column at `indexes`, and joins the results with `separator`.
    pub fn join_columns(
        &self,
        dialect: Dialect,
        indexes: impl IntoIterator<Item = usize>,
        separator: &str,
        format_column: impl Fn(&str) -> String,
    ) -> String {
        indexes
            .into_iter()
            .map(|index| format_column(&dialect.quote_identifier(&self.columns[index].name)))
            .join(separator)
    }

    /// Formats the FROM and WHERE clauses that select the rows of `table` that a `replace` deletes.
    pub fn format_replace_scope(&self, table: &str) -> String {
        match &self.filter {
            // The newline ends a trailing `--` comment in the filter.
            Some(filter) => format!("FROM {table} WHERE ({filter}\n)"),
            None => format!("FROM {table}"),
        }
    }

    pub fn format_column_names(&self, dialect: Dialect) -> String {
        self.join_columns(dialect, 0..self.columns.len(), ", ", str::to_owned)
    }

    pub fn format_key_names(&self, dialect: Dialect) -> String {
        self.join_columns(dialect, self.key_indexes.iter().copied(), ", ", str::to_owned)
    }

    /// Formats the condition that joins the target table, aliased `t`, to its staging table, aliased `s`.
    pub fn format_key_join(&self, dialect: Dialect) -> String {
        self.join_columns(dialect, self.key_indexes.iter().copied(), " AND ", |name| format!("t.{name} = s.{name}"))
    }

    pub fn non_key_indexes(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|index| !self.key_indexes.contains(index)).collect()
    }

    /// Formats the column definitions and the primary key for CREATE TABLE, without the enclosing parentheses.
    pub fn format_table_elements(&self, dialect: Dialect) -> String {
        let format_column =
            |column: &Column| column.format_definition(dialect) + if column.is_nullable { "" } else { " NOT NULL" };
        let primary_key =
            (!self.key_indexes.is_empty()).then(|| format!("PRIMARY KEY ({})", self.format_key_names(dialect)));
        self.columns.iter().map(format_column).chain(primary_key).join(", ")
    }

    /// Creates an upsert into the existing table `orders`, whose key is the first of `columns`.
    #[cfg(test)]
    pub fn for_test(source_dialect: Dialect, columns: &[(&str, DataType)]) -> Self {
        Self {
            run_id: "run".into(),
            source_dialect,
            source_types: columns.iter().map(|(_, data_type)| *data_type).collect(),
            time_zone: None,
            table: "orders".into(),
            is_new_table: false,
            columns: columns.iter().map(|(name, data_type)| Column::new(*name, *data_type)).collect(),
            mode: WriteMode::Upsert,
            filter: None,
            key_indexes: vec![0],
            on_match: OnMatch::Overwrite,
            is_raw: false,
        }
    }
}
