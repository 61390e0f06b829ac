//! Converts each [`Action`] into effects, and analyzes the statements that create or rename tables.

use std::rc::Rc;

use sqlparser::ast::{Expr, ObjectName, Query, SelectInto, SetExpr};

use super::ast::flatten_set_operation;
use super::relation::Relation;
use super::state::{Analyzer, Effect};
use crate::model::Name;
use crate::parser::action::{Action, TableDefinition};
use crate::parser::error::Result;

/// Returns the `INTO` clause of the first `SELECT` in `query`, and its first target.
fn get_select_into(query: &Query) -> Option<(&SelectInto, &Expr)> {
    let (first_operand, _) = flatten_set_operation(&query.body);
    let into = first_operand.as_select()?.into.as_ref()?;
    Some((into, into.targets.first()?))
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    pub(super) fn analyze_action(&mut self, action: &'ast Action) -> Result<()> {
        let effect = match action {
            Action::Execute(query) => return self.analyze_top_level_query(query),
            Action::Read(query) => return self.analyze_query(query, None).map(drop),
            Action::InsertAll { branches, conditions, source } => {
                return self.analyze_insert_all(branches, conditions, source);
            }
            Action::Create(definition) => return self.analyze_create(definition),
            Action::Rename { source, target } => {
                let (source, target) = (self.resolve_target_table(source), self.resolve_target_table(target));
                let rows = self.read_table(&source);
                self.create_table_from_rows(target, &rows, self.tables.is_temporary(&source));
                Effect::Drop(source)
            }
            Action::MoveRows { source, target } => {
                let (source, target) = (self.resolve_target_table(source), self.resolve_target_table(target));
                let rows = self.read_table(&source);
                Effect::Write(self.build_write_by_name(target, &rows))
            }
            Action::Truncate(table) => Effect::Truncate(self.resolve_target_table(table)),
            Action::ModifyRows(table) => Effect::ModifyRows(self.resolve_target_table(table)),
            Action::AlterColumns(table) => Effect::InvalidateColumns(self.resolve_target_table(table)),
            Action::Drop(table) => Effect::Drop(self.resolve_target_table(table)),
            Action::UseSchema(schema) => Effect::UseSchema(self.dialect.normalize_parts(schema).join(".").into()),
        };
        self.effects.push(effect);
        Ok(())
    }

    fn read_table(&mut self, table: &Name) -> Rc<Relation> {
        self.read_tables.push(table.clone());
        self.tables.get_relation(table, self.dataflow)
    }

    fn analyze_top_level_query(&mut self, query: &'ast Query) -> Result<()> {
        let rows = self.analyze_query(query, None)?;
        match (get_select_into(query), &*query.body) {
            (Some((into, target)), _) if self.dialect.ddl.select_into_creates_table => {
                let parts = match target {
                    Expr::Identifier(ident) => self.dialect.normalize_idents([ident]),
                    Expr::CompoundIdentifier(idents) => self.dialect.normalize_idents(idents),
                    _ => return Ok(()),
                };
                self.create_table_from_rows(self.resolve_table_name(&parts), &rows, into.temporary);
            }
            (Some(_), _) | (_, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)) => {}
            _ => {
                let write = self.build_write_by_name(Name::default(), &rows);
                self.effects.push(Effect::ReturnRows(write));
            }
        }
        Ok(())
    }

    /// Creates `table` with the columns of `rows`, and writes `rows` to it.
    fn create_table_from_rows(&mut self, table: Name, rows: &Relation, is_temporary: bool) {
        let write = self.build_write_by_name(table.clone(), rows);
        let columns = rows.is_fully_known().then(|| write.fields.iter().map(|field| field.name.clone()).collect());
        self.effects.extend([Effect::Create { table, columns, is_temporary }, Effect::Write(write)]);
    }

    fn analyze_create(&mut self, definition: &'ast TableDefinition) -> Result<()> {
        let is_temporary = definition.is_temporary;
        let parts = self.dialect.normalize_parts(&definition.name);
        let table = if is_temporary { parts.join(".").into() } else { self.resolve_table_name(&parts) };
        let is_existing_table = self.tables.get_columns(&table).is_some();
        let declared_columns = self.dialect.normalize_idents(&definition.columns);
        let Some(query) = &definition.query else {
            let columns = self.get_created_columns(definition.base_table.as_ref(), declared_columns);
            if !(is_existing_table && definition.if_not_exists) {
                self.effects.push(Effect::Create { table, columns, is_temporary });
            }
            return Ok(());
        };
        let rows = self.analyze_query(query, None)?;
        if let Some(target) = &definition.target_table {
            let target = self.resolve_target_table(target);
            let write = self.build_write_by_name(target, &rows);
            self.effects.push(Effect::Write(write));
        } else if definition.matches_by_name && !declared_columns.is_empty() {
            // The declared columns that the query lacks precede the query's columns.
            let write = self.build_write_by_name(table.clone(), &rows);
            let extra_columns = declared_columns.into_iter().filter(|name| !rows.has_field(name));
            let columns = rows.is_fully_known().then(|| extra_columns.chain(rows.get_field_names()).collect());
            self.effects.extend([Effect::Create { table, columns, is_temporary }, Effect::Write(write)]);
        } else {
            let rows = rows.rename_leading_columns(declared_columns, self.dataflow);
            self.create_table_from_rows(table, &rows, is_temporary);
        }
        Ok(())
    }

    /// Returns the column list of a table that is created without a query, or `None` if it is unknown.
    fn get_created_columns(&mut self, base_table: Option<&ObjectName>, declared: Vec<Name>) -> Option<Vec<Name>> {
        match base_table.map(|name| self.resolve_target_table(name)) {
            Some(base_table) => self.tables.get_columns(&base_table).map(|inherited| [inherited, declared].concat()),
            None => (!declared.is_empty()).then_some(declared),
        }
    }
}
