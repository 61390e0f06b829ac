//! Detects keys, such as `a` and `A`, that are distinct in the source but equal under the target's collation. An
//! upsert would silently keep only one of their rows.

use itertools::Itertools;
use shared::sql::Dialect::Mysql as DIALECT;

use crate::data::{DataType, LoadSpec};
use crate::driver::{DbError, Session};

/// The user variable in which an upsert records a conflicting key.
const CONFLICT_VARIABLE: &str = "@sqlstamp_conflicting_key";

/// Returns the indexes of the key columns to check. With a MySQL source there are none, since a key whose case has
/// changed there is still the same key.
fn find_text_key_indexes(spec: &LoadSpec) -> impl Iterator<Item = usize> {
    let is_text = |index: &usize| matches!(spec.columns[*index].data_type, DataType::Text { .. });
    spec.key_indexes.iter().copied().filter(move |index| spec.source_dialect != DIALECT && is_text(index))
}

fn format_binary_inequality(left: &str, right: &str) -> String {
    format!("CAST({left} AS BINARY) <> CAST({right} AS BINARY)")
}

/// Formats the assignments of ON DUPLICATE KEY UPDATE, which record a conflict for [`reject_conflicts`].
pub fn format_upsert_assignments(spec: &LoadSpec) -> String {
    let format_assignment = |index: usize| {
        let name = DIALECT.quote_identifier(&spec.columns[index].name);
        let new_value = format!("VALUES({name})");
        if find_text_key_indexes(spec).contains(&index) {
            let is_conflict = format_binary_inequality(&name, &new_value);
            format!("{name} = IF({is_conflict}, {CONFLICT_VARIABLE} := {new_value}, {name})")
        } else {
            format!("{name} = {new_value}")
        }
    };
    (0..spec.columns.len()).map(format_assignment).join(", ")
}

/// Fails if an upsert has recorded a conflict, or if a key in `staging_table` conflicts with one in the target table.
pub async fn reject_conflicts(
    session: &mut dyn Session,
    spec: &LoadSpec,
    staging_table: Option<&str>,
) -> Result<(), DbError> {
    let (table, key_join) = (&spec.table, spec.format_key_join(DIALECT));
    for index in find_text_key_indexes(spec) {
        let mut conflicting_key = session.query_value(&format!("SELECT {CONFLICT_VARIABLE}")).await?;
        if let (None, Some(staging_table)) = (&conflicting_key, staging_table) {
            let name = DIALECT.quote_identifier(&spec.columns[index].name);
            let is_conflict = format_binary_inequality(&format!("t.{name}"), &format!("s.{name}"));
            let sql = format!(
                "SELECT s.{name} FROM {staging_table} s JOIN {table} t ON {key_join} WHERE {is_conflict} LIMIT 1"
            );
            conflicting_key = session.query_value(&sql).await?;
        }
        if let Some(key) = conflicting_key {
            return Err(DbError::permanent(format_args!(
                "under the table's collation, the key {key:?} equals one that differs in case, accents or trailing \
                 spaces; give the key a binary collation, or make such keys equal in the query"
            )));
        }
    }
    Ok(())
}
