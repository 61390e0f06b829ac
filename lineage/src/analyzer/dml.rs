//! Dispatches DML statements, and analyzes `UPDATE`, `DELETE`, `MERGE` and `SET` assignments.

use sqlparser::ast::{
    Assignment, AssignmentTarget, Delete, Expr, FromTable, FunctionArguments, Merge, MergeAction, MergeClauseKind,
    MergeInsertKind, MergeUpdateKind, ObjectName, SelectItem, Statement, Update, UpdateTableFromKind,
};

use super::ast::iter_argument_expressions;
use super::dataflow::NodeId;
use super::relation::{Field, Relation};
use super::scope::{FromItem, Scope, get_target_table};
use super::state::{Analyzer, Effect};
use super::tables::TableWrite;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

impl<'ast> Analyzer<'_, '_, 'ast> {
    /// Records the effects of `statement`, and returns the columns of its `RETURNING` clause.
    pub(super) fn analyze_dml(&mut self, statement: &'ast Statement) -> Result<Relation> {
        let mut scope = Scope::default();
        let returning: Option<&[SelectItem]> = match statement {
            Statement::Insert(insert) => {
                self.analyze_insert(insert, &mut scope).map(|()| insert.returning.as_deref())?
            }
            Statement::Update(update) => {
                self.analyze_update(update, &mut scope).map(|()| update.returning.as_deref())?
            }
            Statement::Delete(delete) => {
                self.analyze_delete(delete, &mut scope).map(|()| delete.returning.as_deref())?
            }
            Statement::Merge(merge) => self.analyze_merge(merge, &mut scope).map(|()| None)?,
            Statement::Directory { source, .. } => self.analyze_query(source, None).map(|_| None)?,
            _ => return Err(StatementError::new("cannot trace this kind of statement")),
        };
        self.analyze_select_list(returning.unwrap_or_default(), &scope)
    }

    /// Returns each column that `assignment` sets, with its value.
    pub(super) fn analyze_assignment(
        &mut self,
        assignment: &'ast Assignment,
        scope: &Scope<'_, 'ast>,
    ) -> Result<Vec<(&'ast ObjectName, NodeId)>> {
        let columns = match &assignment.target {
            AssignmentTarget::ColumnName(column) => {
                return Ok(vec![(column, self.analyze_expression(&assignment.value, scope)?)]);
            }
            AssignmentTarget::Tuple(columns) => columns,
        };
        let values = match &assignment.value {
            Expr::Subquery(query) => {
                self.analyze_query(query, Some(scope))?.get_values_by_position(columns.len(), self.dataflow)
            }
            Expr::Tuple(exprs) => {
                exprs.iter().map(|expr| self.analyze_expression(expr, scope)).collect::<Result<_>>()?
            }
            Expr::Function(function)
                if &*self.dialect.normalize_last_part(&function.name) == "row"
                    && let FunctionArguments::List(list) = &function.args =>
            {
                let exprs = iter_argument_expressions(&list.args);
                exprs.map(|expr| self.analyze_expression(expr, scope)).collect::<Result<_>>()?
            }
            expr => vec![self.analyze_expression(expr, scope)?; columns.len()],
        };
        Ok(columns.iter().zip(values).collect())
    }

    /// Records one write of all `assignments` to `table`.
    pub(super) fn write_assignments(
        &mut self,
        table: Name,
        assignments: &'ast [Assignment],
        scope: &Scope<'_, 'ast>,
    ) -> Result<()> {
        let mut fields = Vec::new();
        for assignment in assignments {
            for (column, value) in self.analyze_assignment(assignment, scope)? {
                let parts = self.dialect.normalize_parts(column);
                let is_field_path = self.dialect.dml.has_field_assignment && scope.find_item(&parts[0]).is_none();
                fields.push(Field::new(parts[if is_field_path { 0 } else { parts.len() - 1 }].clone(), value));
            }
        }
        self.effects.push(Effect::Write(TableWrite::from_assignments(table, fields)));
        Ok(())
    }

    /// Calls `add_to_scope`, which adds the target tables of a statement to its scope. A single target table is not
    /// recorded as read.
    fn add_target_tables(&mut self, add_to_scope: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let hidden_ctes = (!self.dialect.dml.target_list_sees_ctes).then(|| std::mem::take(&mut self.ctes));
        let previous_read_count = self.read_tables.len();
        add_to_scope(self)?;
        if self.read_tables.len() == previous_read_count + 1 {
            self.read_tables.pop();
        }
        if let Some(ctes) = hidden_ctes {
            self.ctes = ctes;
        }
        Ok(())
    }

    fn analyze_update(&mut self, update: &'ast Update, scope: &mut Scope<'_, 'ast>) -> Result<()> {
        let targets = std::slice::from_ref(&update.table);
        if update.table.joins.is_empty() {
            self.add_target_tables(|analyzer| analyzer.add_from_clause(targets, scope))?;
        } else {
            self.add_from_clause(targets, scope)?;
        }
        let target_count = scope.items.len();
        if let Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) = &update.from {
            self.add_from_clause(from, scope)?;
        }
        self.analyze_filters(&update.selection, scope)?;
        if target_count == 1 {
            return self.write_assignments(get_target_table(scope.items.first())?, &update.assignments, scope);
        }
        for assignment in &update.assignments {
            for (column, value) in self.analyze_assignment(assignment, scope)? {
                self.write_multi_table_assignment(&self.dialect.normalize_parts(column), value, scope)?;
            }
        }
        Ok(())
    }

    /// Records one assignment of `UPDATE a JOIN b SET ...`. If several tables may have the column, each of them
    /// receives an ambiguous write.
    fn write_multi_table_assignment(
        &mut self,
        column_parts: &[Name],
        mut value: NodeId,
        scope: &Scope<'_, 'ast>,
    ) -> Result<()> {
        let Some((name, qualifier)) = column_parts.split_last() else { return Ok(()) };
        let table_items = scope.items.iter().filter(|item| item.table.is_some());
        let mut targets: Vec<&FromItem> = if qualifier.is_empty() {
            table_items.clone().filter(|item| item.relation.has_field(name)).collect()
        } else {
            scope.find_item(&qualifier.join(".")).into_iter().collect()
        };
        if targets.is_empty() && qualifier.is_empty() {
            targets = table_items.filter(|item| !item.relation.is_fully_known()).collect();
        }
        if targets.is_empty() {
            return Err(StatementError::new(format!("no table in scope has the column `{}`", column_parts.join("."))));
        }
        if targets.len() > 1 {
            value = self.dataflow.add_ambiguous_value(vec![value]);
        }
        for target in targets {
            let fields = vec![Field::new(name.clone(), value)];
            self.effects.push(Effect::Write(TableWrite::from_assignments(get_target_table(Some(target))?, fields)));
        }
        Ok(())
    }

    fn analyze_delete(&mut self, delete: &'ast Delete, scope: &mut Scope<'_, 'ast>) -> Result<()> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        self.add_target_tables(|analyzer| analyzer.add_from_clause(from, scope))?;
        let target_names: Vec<Name> = if delete.tables.is_empty() {
            scope.items.iter().take(from.len()).map(|item| item.name.clone()).collect()
        } else {
            delete.tables.iter().map(|name| self.dialect.normalize_parts(name).join(".").into()).collect()
        };
        if let Some(using) = &delete.using {
            if self.dialect.dml.delete_using_declares_targets {
                *scope = Scope::default();
            }
            self.add_from_clause(using, scope)?;
        }
        self.analyze_filters(&delete.selection, scope)?;
        let deletes_all_rows = delete.selection.is_none() && delete.limit.is_none() && scope.items.len() == 1;
        for name in target_names {
            let table = get_target_table(scope.find_item(&name))?;
            self.effects.push(if deletes_all_rows { Effect::Truncate(table) } else { Effect::ModifyRows(table) });
        }
        Ok(())
    }

    fn analyze_merge(&mut self, merge: &'ast Merge, scope: &mut Scope<'_, 'ast>) -> Result<()> {
        self.has_merge = true;
        self.add_target_tables(|analyzer| analyzer.add_table_factor(&merge.table, false, scope))?;
        let table = get_target_table(scope.items.first())?;
        // A `NOT MATCHED` clause can refer only to the side that has the row: the target or the source.
        let mut target_scope = Scope::default();
        scope.items.iter().for_each(|item| target_scope.add_item(item.clone()));
        let mut source_scope = Scope::default();
        self.add_table_factor(&merge.source, false, &mut source_scope)?;
        scope.items.extend(source_scope.items.iter().cloned());
        scope.visible_relations.extend(source_scope.visible_relations.iter().cloned());
        let predicates = merge.clauses.iter().filter_map(|clause| clause.predicate.as_ref());
        self.analyze_filters(predicates.chain([&*merge.on]), scope)?;
        self.effects.push(Effect::ModifyRows(table.clone()));
        for clause in &merge.clauses {
            let write = match &clause.action {
                MergeAction::Update(update) if let MergeUpdateKind::Set(assignments) = &update.kind => {
                    self.analyze_filters(update.update_predicate.iter().chain(&update.delete_predicate), scope)?;
                    let is_target_only = clause.clause_kind == MergeClauseKind::NotMatchedBySource;
                    self.write_assignments(
                        table.clone(),
                        assignments,
                        if is_target_only { &target_scope } else { scope },
                    )?;
                    continue;
                }
                MergeAction::Insert(insert) if let MergeInsertKind::Values(values) = &insert.kind => {
                    self.analyze_filters(&insert.insert_predicate, scope)?;
                    let columns = insert.columns.iter().map(|name| self.dialect.normalize_last_part(name)).collect();
                    let row = self.analyze_row(values.rows.first().map_or(&[], |row| &row.content), &source_scope)?;
                    self.build_write_by_position(table.clone(), columns, &row)?
                }
                // `UPDATE SET *`, `INSERT *` and `INSERT ROW`.
                MergeAction::Update(_) | MergeAction::Insert(_) => {
                    let source_rows = self.concatenate_relations(&source_scope.visible_relations)?;
                    self.build_write_by_name(table.clone(), &source_rows)
                }
                MergeAction::Delete { .. } | MergeAction::DoNothing { .. } => continue,
            };
            self.effects.push(Effect::Write(TableWrite { is_row_load: false, ..write }));
        }
        Ok(())
    }
}
