//! Analyzes query bodies: set operations, `VALUES` and `TABLE`.

use sqlparser::ast::{Ident, Query, SetExpr, SetOperator, TableAlias, Values};

use super::ast::{SetOperands, flatten_set_operation};
use super::dataflow::NodeKind;
use super::relation::Relation;
use super::scope::{OuterScope, Scope};
use super::state::Analyzer;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

impl<'ast> Analyzer<'_, '_, 'ast> {
    /// Returns the result columns of `query`.
    pub(super) fn analyze_query(&mut self, query: &'ast Query, outer: OuterScope<'_, 'ast>) -> Result<Relation> {
        self.run_in_query_scope(query, outer, |analyzer| analyzer.analyze_query_body(&query.body, outer))
    }

    pub(super) fn analyze_query_body(&mut self, body: &'ast SetExpr, outer: OuterScope<'_, 'ast>) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.analyze_select(select, outer),
            SetExpr::Query(query) => self.analyze_query(query, outer),
            SetExpr::SetOperation { .. } => {
                let (first, operands) = flatten_set_operation(body);
                let result = self.analyze_query_body(first, outer)?.wrap_columns(&NodeKind::Anonymous, self.dataflow);
                self.add_set_operands(&result, operands, outer)?;
                Ok(result)
            }
            SetExpr::Values(values) => self.analyze_values(values, &Scope::new(outer)),
            SetExpr::Table(table) => {
                let parts = self.dialect.normalize_idents(table.schema_name.iter().chain(&table.table_name));
                Ok(Relation::clone(&self.resolve_relation(&parts).relation))
            }
            SetExpr::Insert(statement)
            | SetExpr::Update(statement)
            | SetExpr::Delete(statement)
            | SetExpr::Merge(statement) => self.analyze_dml(statement),
        }
    }

    /// Analyzes `operands` and adds their columns as inputs of `result`, the wrapped columns of the first operand.
    pub(super) fn add_set_operands(
        &mut self,
        result: &Relation,
        operands: SetOperands<'ast>,
        outer: OuterScope<'_, 'ast>,
    ) -> Result<()> {
        for (operator, operand) in operands {
            let operand = self.analyze_query_body(operand, outer)?;
            let (left_count, right_count) = (result.fields().len(), operand.fields().len());
            if result.is_fully_known() && operand.is_fully_known() && left_count != right_count {
                let message = format!("the operands of {operator} have {left_count} and {right_count} columns");
                return Err(StatementError::new(message));
            }
            // The right operand of EXCEPT only filters rows.
            if matches!(operator, SetOperator::Union | SetOperator::Intersect) {
                result.add_set_operand(&operand, self.dataflow);
            }
        }
        Ok(())
    }

    fn analyze_values(&mut self, values: &'ast Values, scope: &Scope<'_, 'ast>) -> Result<Relation> {
        let spec = &self.dialect.query;
        let mut relation = Relation::default();
        for index in 0..values.rows.first().map_or(0, |row| row.content.len()) {
            let name = format!("{}{}", spec.values_column_prefix, spec.values_first_column_number + index);
            let cells = values.rows.iter().map_while(|row| row.content.get(index));
            relation.push_field(name.into(), self.analyze_expressions(cells, scope)?);
        }
        Ok(relation)
    }

    /// Wraps the columns of a CTE or subquery in intermediate nodes, which appear under `name` in intermediate edges.
    pub(super) fn build_intermediate_relation(
        &mut self,
        relation: &Relation,
        alias: Option<&TableAlias>,
        name: &Ident,
    ) -> Relation {
        let kind = self.layers.register_relation(self.dialect.normalize_ident(name), name.span.start, self.tables);
        match self.get_alias_columns(alias) {
            names if names.is_empty() => relation.wrap_columns(&kind, self.dataflow),
            names => relation.rename_leading_columns(names, self.dataflow).wrap_columns(&kind, self.dataflow),
        }
    }

    pub(super) fn get_alias_columns(&self, alias: Option<&TableAlias>) -> Vec<Name> {
        self.dialect.normalize_idents(alias.iter().flat_map(|alias| &alias.columns).map(|column| &column.name))
    }
}
