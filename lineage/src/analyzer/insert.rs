//! Analyzes `INSERT`, including upserts and `INSERT ALL`, and matches the columns of a query to those of a table.

use std::collections::HashSet;
use std::rc::Rc;

use sqlparser::ast::{Expr, Insert, OnConflictAction, OnInsert, Query, SelectItem, SetExpr, TableObject};

use super::dataflow::{NodeId, OpenSet};
use super::relation::{Field, Relation, generate_column_name, zip_fields};
use super::scope::{FromItem, PROPOSED_ROW_NAME, Scope, get_target_table};
use super::state::{Analyzer, Effect};
use super::table_function::format_external_table_name;
use super::tables::TableWrite;
use crate::model::Name;
use crate::parser::action::InsertBranch;
use crate::parser::error::{Result, StatementError};

fn build_count_mismatch_error(table: &str, column_count: usize, value_count: usize) -> StatementError {
    StatementError::new(format!("wrong number of values for `{table}`: expected {column_count}, found {value_count}"))
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    /// Builds a write of `rows` to the columns of `table` that have the same names. A duplicate name is replaced with a
    /// generated one.
    pub(super) fn build_write_by_name(&mut self, table: Name, rows: &Relation) -> TableWrite {
        let mut seen_names = HashSet::new();
        let fields = rows.fields().iter().enumerate().map(|(index, Field { name, value })| {
            Field::new(if seen_names.insert(name) { name.clone() } else { generate_column_name(index) }, *value)
        });
        let unknown_columns = rows.unknown_columns.as_ref().map(|unknown| {
            let excluded_names = rows.get_field_names();
            self.dataflow.add_open_set(OpenSet { input_sets: vec![unknown.set], excluded_names, ..OpenSet::default() })
        });
        TableWrite { table, fields: fields.collect(), unknown_columns, is_row_load: true }
    }

    /// Builds a write of `rows` to `columns`, by position. An empty `columns` means all columns of `table`. If those
    /// are unknown, the columns are matched by name.
    pub(super) fn build_write_by_position(
        &mut self,
        table: Name,
        mut columns: Vec<Name>,
        rows: &Relation,
    ) -> Result<TableWrite> {
        let value_count = rows.fields().len();
        let is_count_valid = |column_count: usize, allows_short_rows: bool| {
            value_count == column_count || (value_count < column_count && (allows_short_rows || !rows.is_fully_known()))
        };
        if columns.is_empty() {
            match self.tables.get_columns(&table) {
                Some(table_columns)
                    if is_count_valid(table_columns.len(), self.dialect.dml.allows_short_insert_rows) =>
                {
                    columns = table_columns;
                }
                Some(table_columns) if value_count > 0 => {
                    return Err(build_count_mismatch_error(&table, table_columns.len(), value_count));
                }
                _ => return Ok(self.build_write_by_name(table, rows)),
            }
        } else if !is_count_valid(columns.len(), false) {
            return Err(build_count_mismatch_error(&table, columns.len(), value_count));
        }
        let values = rows.get_values_by_position(columns.len(), self.dataflow);
        Ok(TableWrite { table, fields: zip_fields(columns, values), unknown_columns: None, is_row_load: true })
    }

    /// Records the effects of `insert`, and adds the inserted row to `scope` for the `RETURNING` clause.
    pub(super) fn analyze_insert(&mut self, insert: &'ast Insert, scope: &mut Scope<'_, 'ast>) -> Result<()> {
        let table = match &insert.table {
            TableObject::TableName(name) => self.resolve_target_table(name),
            TableObject::TableFunction(function) => {
                format_external_table_name(&self.dialect.normalize_last_part(&function.name))
            }
            TableObject::TableQuery(_) => get_target_table(None)?,
        };
        let mut write = match &insert.source {
            Some(query) => self.analyze_insert_source(insert, query, table.clone())?,
            None => TableWrite::from_assignments(table.clone(), Vec::new()),
        };
        for assignment in &insert.assignments {
            for (column, value) in self.analyze_assignment(assignment, scope)? {
                write.fields.push(Field::new(self.dialect.normalize_last_part(column), value));
            }
        }
        let proposed_fields = (insert.on.is_some() || insert.returning.is_some()).then(|| write.fields.clone());
        let unknown_columns = write.unknown_columns;
        if insert.overwrite && insert.partitioned.is_none() {
            self.effects.push(Effect::Truncate(table.clone()));
        }
        self.effects.push(Effect::Write(write));
        let Some(proposed_fields) = proposed_fields else { return Ok(()) };

        let mut target = self.build_table_item(table);
        if let Some(alias) = &insert.table_alias {
            target.name = self.dialect.normalize_ident(&alias.alias);
        }
        if let Some(conflict_clause) = &insert.on {
            // In the proposed row, a column that the INSERT does not set has its default value, which has no sources.
            let set = unknown_columns.unwrap_or_else(|| self.dataflow.add_open_set(OpenSet::default()));
            let proposed_row = Relation::from_unordered(proposed_fields.clone(), set);
            self.analyze_upsert(insert, conflict_clause, target.clone(), proposed_row)?;
        }
        let mut returned_row = Relation::clone(&target.relation);
        proposed_fields.into_iter().for_each(|field| returned_row.replace_value(field.name, field.value));
        scope.add_item(FromItem { relation: Rc::new(returned_row), ..target });
        Ok(())
    }

    fn analyze_insert_source(&mut self, insert: &'ast Insert, query: &'ast Query, table: Name) -> Result<TableWrite> {
        let rows = self.analyze_query(query, None)?;
        let mut columns: Vec<Name> = insert.columns.iter().map(|name| self.dialect.normalize_last_part(name)).collect();
        columns.extend(self.dialect.normalize_idents(&insert.after_columns));
        if columns.is_empty() && insert.partitioned.is_some() && !insert.by_name {
            columns = self.tables.get_columns(&table).unwrap_or_default();
        }
        // Dynamic partition columns take the last values of each row, in the order of the PARTITION clause.
        let (static_partitions, mut dynamic_partitions) = self.get_partition_columns(insert);
        let mut write = if insert.by_name {
            self.build_write_by_name(table, &rows)
        } else if columns.is_empty() {
            let rows = rows.rename_trailing_columns(&dynamic_partitions, self.dataflow);
            self.build_write_by_position(table, columns, &rows)?
        } else {
            columns.retain(|name| !static_partitions.contains(name));
            dynamic_partitions.retain(|name| !columns.contains(name));
            columns.extend(dynamic_partitions);
            self.build_write_by_position(table, columns, &rows)?
        };
        write.is_row_load = !matches!(*query.body, SetExpr::Values(_));
        Ok(write)
    }

    /// Returns the static columns (`c = value`) and the dynamic columns (`c`) of the `PARTITION` clause.
    fn get_partition_columns(&self, insert: &Insert) -> (Vec<Name>, Vec<Name>) {
        let (mut static_columns, mut dynamic_columns) = (Vec::new(), Vec::new());
        for partition in insert.partitioned.iter().flatten().filter(|_| self.dialect.dml.partition_clause_lists_columns)
        {
            match partition {
                Expr::Identifier(name) => dynamic_columns.push(self.dialect.normalize_ident(name)),
                Expr::BinaryOp { left, .. } if let Expr::Identifier(name) = &**left => {
                    static_columns.push(self.dialect.normalize_ident(name));
                }
                _ => {}
            }
        }
        (static_columns, dynamic_columns)
    }

    /// Analyzes `ON DUPLICATE KEY UPDATE` or `ON CONFLICT DO UPDATE`.
    fn analyze_upsert(
        &mut self,
        insert: &'ast Insert,
        conflict_clause: &'ast OnInsert,
        target: FromItem,
        proposed_row: Relation,
    ) -> Result<()> {
        let (assignments, condition) = match conflict_clause {
            OnInsert::DuplicateKeyUpdate(assignments) => (assignments, None),
            OnInsert::OnConflict(conflict) if let OnConflictAction::DoUpdate(update) = &conflict.action => {
                (&update.assignments, update.selection.as_ref())
            }
            _ => return Ok(()),
        };
        let mut source_scope = Scope::default();
        let source_columns = match &insert.source {
            Some(query) if self.dialect.dml.upsert_reads_source_tables => {
                self.add_upsert_source(query, &proposed_row, &mut source_scope)?
            }
            _ => Vec::new(),
        };
        let mut scope = Scope::new(Some(&source_scope));
        scope.aliases.get_mut().extend(source_columns);
        let table = get_target_table(Some(&target))?;
        scope.add_item(target);
        let mut row_names = vec![PROPOSED_ROW_NAME.into()];
        if let Some(alias) = &insert.insert_alias {
            row_names.push(self.dialect.normalize_last_part(&alias.row_alias));
            let column_aliases = self.dialect.normalize_idents(alias.col_aliases.iter().flatten());
            let values = proposed_row.fields().iter().map(|field| field.value);
            scope.aliases.get_mut().extend(column_aliases.into_iter().zip(values));
        }
        let relation = Rc::new(proposed_row);
        scope.items.extend(row_names.into_iter().map(|name| FromItem {
            name,
            table: None,
            relation: relation.clone(),
        }));
        self.analyze_filters(condition, &scope)?;
        self.write_assignments(table, assignments, &scope)
    }

    /// Adds the tables of the inserted `query` to `scope`, and returns the columns that are known to belong to them.
    /// Such a name cannot also be a column of the target table, because the server would reject it as ambiguous.
    fn add_upsert_source(
        &mut self,
        query: &'ast Query,
        proposed_row: &Relation,
        scope: &mut Scope<'_, 'ast>,
    ) -> Result<Vec<(Name, NodeId)>> {
        let Some(select) = query.body.as_select() else { return Ok(Vec::new()) };
        self.run_in_query_scope(query, None, |analyzer| analyzer.add_from_clause(&select.from, scope))?;
        let mut columns = Vec::new();
        for item in &select.projection {
            if let SelectItem::UnnamedExpr(expr @ Expr::Identifier(ident)) = item
                && let name = self.dialect.normalize_ident(ident)
                && !proposed_row.has_field(&name)
            {
                columns.push((name, self.analyze_expression(expr, scope)?));
            }
        }
        let known_fields = scope.visible_relations.iter().flat_map(|relation| relation.fields());
        columns.extend(known_fields.map(|field| (field.name.clone(), field.value)));
        Ok(columns)
    }

    pub(super) fn analyze_insert_all(
        &mut self,
        branches: &'ast [InsertBranch],
        conditions: &'ast [Expr],
        source: &'ast Query,
    ) -> Result<()> {
        let source_rows = self.analyze_query(source, None)?;
        let mut scope = Scope::default();
        scope.add_item(self.build_derived_item(source_rows.clone(), None));
        self.analyze_filters(conditions, &scope)?;
        for branch in branches {
            let branch_row = branch.values.as_ref().map(|values| self.analyze_row(values, &scope)).transpose()?;
            let table = self.resolve_target_table(&branch.table);
            let columns = self.dialect.normalize_idents(&branch.columns);
            let write = self.build_write_by_position(table, columns, branch_row.as_ref().unwrap_or(&source_rows))?;
            self.effects.push(Effect::Write(write));
        }
        Ok(())
    }
}
