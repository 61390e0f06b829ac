//! An upsert from a staging table. It needs no unique index, and matches rows by the sync's key only.

use shared::sql::Dialect;

use super::error::{DbError, version_conflict_error};
use super::session::Session;
use crate::data::{LoadSpec, OnMatch};

pub const STAGING_TABLE_NAME: &str = "sqlstamp_stage";

/// The operands of a merge. In every statement, the alias `t` is the target table and `s` is the staging table.
pub struct Merge<'a> {
    pub dialect: Dialect,
    pub spec: &'a LoadSpec,
    /// Contains each key at most once.
    pub staging_table: &'a str,
}

/// The statements of a merge, whose syntax differs between databases.
pub trait MergeSql: Sync {
    /// Builds a DELETE of the staged rows that match a target row on `condition`.
    fn build_delete_staged(&self, merge: &Merge, condition: &str) -> String;

    /// Builds a query that returns one row if any staged key exists in the target.
    fn build_select_matching_key(&self, merge: &Merge) -> String;

    /// Builds an UPDATE of the non-key columns of the target rows that match a staged row.
    fn build_update_matched(&self, merge: &Merge) -> String;

    /// Builds an INSERT of all staged rows.
    fn build_insert_all(&self, merge: &Merge) -> String;

    /// Builds the statements that insert the staged rows that match no target row.
    fn build_insert_unmatched(&self, merge: &Merge) -> Vec<String>;
}

impl Merge<'_> {
    /// Moves the staged rows into the target table.
    pub async fn run(&self, session: &mut dyn Session, sql: &dyn MergeSql) -> Result<(), DbError> {
        if self.spec.is_new_table {
            return session.execute(&sql.build_insert_all(self)).await;
        }
        let mut statements = Vec::new();
        match &self.spec.on_match {
            OnMatch::Overwrite => {}
            OnMatch::KeepNewer(version_indexes) => {
                let is_newer = self.spec.join_columns(self.dialect, version_indexes.iter().copied(), " OR ", |name| {
                    format!("t.{name} > s.{name} OR (t.{name} IS NOT NULL AND s.{name} IS NULL)")
                });
                statements.push(sql.build_delete_staged(self, &format!("{} AND ({is_newer})", self.format_key_join())));
            }
            OnMatch::Reject => {
                if session.query_value(&sql.build_select_matching_key(self)).await?.is_some() {
                    return Err(version_conflict_error());
                }
            }
        }
        if !self.spec.non_key_indexes().is_empty() {
            statements.push(sql.build_update_matched(self));
        }
        statements.extend(sql.build_insert_unmatched(self));
        for statement in statements {
            session.execute(&statement).await?;
        }
        Ok(())
    }

    pub fn format_key_join(&self) -> String {
        self.spec.format_key_join(self.dialect)
    }

    /// Formats `s JOIN t ON key`.
    pub fn format_inner_join(&self) -> String {
        format!("{} s JOIN {} t ON {}", self.staging_table, self.spec.table, self.format_key_join())
    }

    /// Formats the columns at `indexes` as a list, each qualified with `alias`.
    pub fn format_qualified_columns(&self, alias: &str, indexes: impl IntoIterator<Item = usize>) -> String {
        self.spec.join_columns(self.dialect, indexes, ", ", |name| format!("{alias}.{name}"))
    }

    /// Formats the SET list for the non-key columns, with `target_prefix` before each assigned column.
    pub fn format_assignments(&self, target_prefix: &str) -> String {
        let format_assignment = |name: &str| format!("{target_prefix}{name} = s.{name}");
        self.spec.join_columns(self.dialect, self.spec.non_key_indexes(), ", ", format_assignment)
    }

    /// Builds `INSERT … SELECT` for all staged rows, with `modifier` between the column list and the SELECT.
    pub fn build_insert_select(&self, modifier: &str) -> String {
        let (table, columns) = (&self.spec.table, self.spec.format_column_names(self.dialect));
        let values = self.format_qualified_columns("s", 0..self.spec.columns.len());
        format!("INSERT INTO {table} ({columns}){modifier} SELECT {values} FROM {} s", self.staging_table)
    }

    /// Builds `UPDATE … FROM` for the matched rows.
    pub fn build_update_from(&self) -> String {
        let (table, assignments) = (&self.spec.table, self.format_assignments(""));
        format!("UPDATE {table} AS t SET {assignments} FROM {} s WHERE {}", self.staging_table, self.format_key_join())
    }

    /// Restricts `insert_all` to the unmatched rows. The ORDER BY makes the server finish the join before the first
    /// insert; otherwise each row could scan the rows inserted before it.
    pub fn add_anti_join(&self, insert_all: &str) -> String {
        let (spec, key_join) = (self.spec, self.format_key_join());
        let first_key = self.dialect.quote_identifier(&spec.columns[spec.key_indexes[0]].name);
        let order = self.format_qualified_columns("s", spec.key_indexes.iter().copied());
        format!("{insert_all} LEFT JOIN {} t ON {key_join} WHERE t.{first_key} IS NULL ORDER BY {order}", spec.table)
    }
}
