//! Maps the columns of a sync's query to the columns of its target table.

use std::collections::HashMap;

use itertools::Itertools;
use shared::error::format_suggestion;
use shared::protocol::sync_target::{ConversionErrorPolicy, SyncTarget, WriteMode};

use super::job::SyncJob;
use super::time_zones::SourceZone;
use crate::data::convert::ValueConverter;
use crate::data::{Column, LoadSpec, OnMatch, TypeCapabilities};
use crate::driver::{BatchReader, Sink};
use crate::error::RunError;

pub struct TargetTable {
    /// The name that [`Sink::resolve_table_name`] returned.
    pub name: String,
    /// `None` if the table does not exist.
    pub columns: Option<Vec<Column>>,
}

pub struct CopyPlan {
    pub load: LoadSpec,
    /// For each of `load.columns`, the index of its column in the query.
    pub query_indexes: Vec<usize>,
    /// The indexes of the watermark's columns in the query.
    pub watermark_indexes: Vec<usize>,
    pub converter: ValueConverter,
    pub uses_null_on_conversion_error: bool,
}

impl CopyPlan {
    /// Switches `reader` to raw mode if `sink` accepts all of its values unconverted.
    pub fn new(
        job: &SyncJob,
        reader: &mut dyn BatchReader,
        sink: &dyn Sink,
        table: TargetTable,
        is_superseded: bool,
        source_zone: SourceZone,
    ) -> Result<Self, RunError> {
        let target = &job.payload.target;
        let query_columns = reader.columns().to_vec();
        let query_lookup = ColumnLookup::new(&query_columns, "the query");
        let (query_indexes, copied_columns) = select_columns(target, &query_lookup)?;
        let copied_lookup = ColumnLookup::new(&copied_columns, "the query");
        // `into.key` and `into.version` accept a column's name either after or before `into.rename`.
        let find_copied_index = |name: &String| {
            let find_by_query_name = || query_indexes.iter().position(|index| query_lookup.find_all(name) == [*index]);
            copied_lookup.find_unique(name).or_else(|error| find_by_query_name().ok_or(error))
        };
        let key_indexes: Vec<usize> =
            target.key.iter().map(find_copied_index).try_collect().map_err(|error| error.with_context("`into.key`"))?;

        let mut columns = match &table.columns {
            Some(existing) => {
                match_existing_columns(&copied_columns, existing).map_err(|error| job.add_target_context(error))?
            }
            None => {
                let map_column = |(index, column)| sink.map_column_type(column, key_indexes.contains(&index));
                copied_columns.iter().enumerate().map(map_column).collect()
            }
        };
        ColumnLookup::new(&columns, "the query").require_unique_names()?;
        source_zone.require_unambiguous_columns(job, &copied_columns, &columns)?;
        key_indexes.iter().for_each(|index| columns[*index].is_nullable = false);

        let on_match = match &target.version {
            Some(version_columns) if is_superseded && target.effective_mode() == WriteMode::Upsert => {
                let version_indexes = version_columns.iter().flat_map(find_copied_index).collect_vec();
                match (version_indexes.is_empty(), job.run.headers.redrive_count) {
                    (false, _) => OnMatch::KeepNewer(version_indexes),
                    (true, 0) => OnMatch::Overwrite,
                    (true, _) => OnMatch::Reject,
                }
            }
            _ => OnMatch::Overwrite,
        };
        let watermark_indexes = job.payload.watermark_columns.iter().map(|name| query_lookup.find_unique(name));
        let watermark_indexes: Vec<usize> =
            watermark_indexes.try_collect().map_err(|error| error.with_context("`watermark.columns`"))?;
        let is_raw = watermark_indexes.is_empty()
            && copied_columns.len() == query_columns.len()
            && copied_columns.iter().zip(&columns).all(|(source, target)| sink.accepts_raw_values(source, target))
            && reader.enable_raw_mode();
        let time_zone = source_zone.time_zone;
        let load = LoadSpec {
            run_id: job.run.message.id.clone(),
            source_dialect: job.source_datasource.dialect()?,
            source_types: copied_columns.iter().map(|column| column.data_type).collect(),
            time_zone: time_zone.as_ref().and_then(|time_zone| time_zone.iana_name()).map(str::to_owned),
            is_new_table: table.columns.is_none(),
            table: table.name,
            columns,
            mode: target.effective_mode(),
            filter: target.filter.clone(),
            key_indexes,
            on_match,
            is_raw,
        };
        Ok(Self {
            load,
            query_indexes,
            watermark_indexes,
            converter: ValueConverter {
                capabilities: TypeCapabilities::default(),
                source_time_zone: time_zone,
                target_time_zone: job.target_time_zone.clone(),
            },
            uses_null_on_conversion_error: target.on_conversion_error == Some(ConversionErrorPolicy::Null),
        })
    }
}

/// Finds columns by name, preferring an exact match to a case-insensitive one.
struct ColumnLookup<'a> {
    columns: &'a [Column],
    /// What the columns belong to, for error messages.
    owner: &'static str,
    indexes_by_lowercase_name: HashMap<String, Vec<usize>>,
}

impl<'a> ColumnLookup<'a> {
    fn new(columns: &'a [Column], owner: &'static str) -> Self {
        let indexes_by_lowercase_name =
            (0..columns.len()).into_group_map_by(|index| columns[*index].name.to_lowercase());
        Self { columns, owner, indexes_by_lowercase_name }
    }

    fn find_all(&self, name: &str) -> Vec<usize> {
        let matches = self.indexes_by_lowercase_name.get(&name.to_lowercase()).cloned().unwrap_or_default();
        let exact_matches = matches.iter().copied().filter(|index| self.columns[*index].name == name).collect_vec();
        if exact_matches.is_empty() { matches } else { exact_matches }
    }

    fn find_unique(&self, name: &str) -> Result<usize, RunError> {
        match self.find_all(name)[..] {
            [index] => Ok(index),
            [] => Err(self.missing_column_error(name)),
            _ => Err(RunError::permanent(format_args!("{} has several columns named `{name}`", self.owner))),
        }
    }

    fn require_unique_names(&self) -> Result<(), RunError> {
        self.columns.iter().try_for_each(|column| self.find_unique(&column.name).map(drop))
    }

    fn missing_column_error(&self, name: &str) -> RunError {
        let suggestion = format_suggestion(name, self.columns.iter().map(|column| column.name.as_str()));
        RunError::permanent(format_args!("{} has no column `{name}`{suggestion}", self.owner))
    }
}

/// Applies `into.rename` and `into.exclude`. Returns the query indexes of the copied columns, and those columns.
fn select_columns(target: &SyncTarget, query_lookup: &ColumnLookup) -> Result<(Vec<usize>, Vec<Column>), RunError> {
    let mut columns = query_lookup.columns.iter().cloned().map(Some).collect_vec();
    for (old_name, new_name) in &target.rename {
        let index = query_lookup.find_unique(old_name).map_err(|error| error.with_context("`into.rename`"))?;
        columns[index] = Some(Column { name: new_name.clone(), ..query_lookup.columns[index].clone() });
    }
    for name in &target.exclude {
        let indexes = query_lookup.find_all(name);
        // Ignoring a misspelled name would copy the column that it was meant to exclude.
        if indexes.is_empty() {
            return Err(query_lookup.missing_column_error(name).with_context("`into.exclude`"));
        }
        indexes.into_iter().for_each(|index| columns[index] = None);
    }
    if columns.iter().all(Option::is_none) {
        return Err(RunError::permanent("the query has no column to copy"));
    }
    Ok(columns.into_iter().enumerate().filter_map(|(index, column)| Some((index, column?))).unzip())
}

/// Returns the existing table's column for each of `copied_columns`.
fn match_existing_columns(copied_columns: &[Column], existing_columns: &[Column]) -> Result<Vec<Column>, RunError> {
    let lookup = ColumnLookup::new(existing_columns, "the table");
    let match_column = |column: &Column| match lookup.find_unique(&column.name) {
        Ok(index) => Ok(existing_columns[index].clone()),
        Err(error) => Err(RunError::permanent(format_args!("{error}; add it, or use `into.rename` or `into.exclude`"))),
    };
    copied_columns.iter().map(match_column).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::DataType;

    fn build_columns(names: &[&str]) -> Vec<Column> {
        names.iter().map(|name| Column::new(*name, DataType::TEXT)).collect()
    }

    #[test]
    fn exact_name_takes_precedence_over_a_case_insensitive_match() {
        let columns = build_columns(&["id", "ID", "Name"]);
        let lookup = ColumnLookup::new(&columns, "the query");
        assert_eq!((lookup.find_unique("ID"), lookup.find_unique("name")), (Ok(1), Ok(2)));
        assert_eq!(lookup.find_unique("Id").unwrap_err().to_string(), "the query has several columns named `Id`");
    }

    #[test]
    fn selection_renames_and_excludes_columns() {
        let columns = build_columns(&["id", "secret", "name"]);
        let rename = [("name".into(), "title".into())].into();
        let target = SyncTarget { rename, exclude: vec!["SECRET".into()], ..SyncTarget::default() };
        let selection = select_columns(&target, &ColumnLookup::new(&columns, "the query"));
        assert_eq!(selection, Ok((vec![0, 2], build_columns(&["id", "title"]))));
    }

    #[test]
    fn misspelled_exclusion_is_an_error() {
        let columns = build_columns(&["id", "secret"]);
        let target = SyncTarget { exclude: vec!["secert".into()], ..SyncTarget::default() };
        let error = select_columns(&target, &ColumnLookup::new(&columns, "the query")).unwrap_err();
        assert!(error.to_string().starts_with("`into.exclude`: the query has no column `secert`"), "{error}");
    }
}
