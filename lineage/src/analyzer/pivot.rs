//! Analyzes `PIVOT` and `UNPIVOT`.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ExprWithAlias, Ident, PivotValueSource, TableFactor, Value, visit_expressions};

use super::dataflow::{CONSTANT, NodeId};
use super::relation::Relation;
use super::scope::Scope;
use super::stack::ensure_sufficient_stack;
use super::state::Analyzer;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

/// Returns the elements of `expr` if it is a tuple, and otherwise `expr` alone.
fn get_tuple_elements(expr: &Expr) -> &[Expr] {
    if let Expr::Tuple(elements) = expr { elements } else { std::slice::from_ref(expr) }
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    /// Analyzes `table PIVOT (aggregates FOR keys IN (key_values))`.
    pub(super) fn analyze_pivot(
        &mut self,
        table: &'ast TableFactor,
        aggregates: &'ast [ExprWithAlias],
        keys: &'ast [Expr],
        key_values: &'ast PivotValueSource,
        outer: &Scope<'_, 'ast>,
    ) -> Result<Relation> {
        let PivotValueSource::List(key_values) = key_values else {
            return Err(StatementError::new(
                "cannot trace a PIVOT without a list of values: its columns depend on the data",
            ));
        };
        let consumed_exprs = aggregates.iter().map(|aggregate| &aggregate.expr).chain(keys);
        let (mut relation, scope) = self.analyze_pivot_input(table, consumed_exprs, outer)?;
        let aggregate_values: Vec<NodeId> = aggregates
            .iter()
            .map(|aggregate| self.analyze_expressions(keys.iter().chain([&aggregate.expr]), &scope))
            .collect::<Result<_>>()?;
        let appends_alias = self.dialect.query.has_verbose_pivot_names || aggregates.len() > 1;
        for key_value in key_values {
            let prefix = self.get_pivot_column_prefix(key_value);
            let mut columns = Relation::default();
            for (aggregate, &value) in aggregates.iter().zip(&aggregate_values) {
                let name = match &aggregate.alias {
                    Some(alias) if appends_alias => format!("{prefix}_{}", self.dialect.normalize_ident(alias)).into(),
                    _ => prefix.clone(),
                };
                columns.push_field(name, value);
            }
            relation.append_columns(&columns, self.dataflow)?;
        }
        Ok(relation)
    }

    fn get_pivot_column_prefix(&self, key_value: &ExprWithAlias) -> Name {
        match (&key_value.alias, &key_value.expr) {
            (Some(alias), _) => self.dialect.normalize_ident(alias),
            (None, Expr::Value(literal)) => match &literal.value {
                Value::SingleQuotedString(text) if !self.dialect.query.has_verbose_pivot_names => {
                    self.dialect.normalize_quoted(text)
                }
                value => self.dialect.normalize_quoted(&value.to_string()),
            },
            _ => "?".into(),
        }
    }

    /// Analyzes `table UNPIVOT (value_columns FOR name_column IN (input_columns))`.
    pub(super) fn analyze_unpivot(
        &mut self,
        table: &'ast TableFactor,
        value_columns: &'ast Expr,
        name_column: &Ident,
        input_columns: &'ast [ExprWithAlias],
        outer: &Scope<'_, 'ast>,
    ) -> Result<Relation> {
        let (mut relation, scope) =
            self.analyze_pivot_input(table, input_columns.iter().map(|column| &column.expr), outer)?;
        relation.push_field(self.dialect.normalize_ident(name_column), CONSTANT);
        for (index, value_column) in get_tuple_elements(value_columns).iter().enumerate() {
            if let Expr::Identifier(name) = value_column {
                let inputs = input_columns.iter().filter_map(|column| get_tuple_elements(&column.expr).get(index));
                relation.push_field(self.dialect.normalize_ident(name), self.analyze_expressions(inputs, &scope)?);
            }
        }
        Ok(relation)
    }

    /// Returns the columns of `table` that `consumed_exprs` do not refer to, and the scope in which to analyze
    /// `consumed_exprs`.
    fn analyze_pivot_input<'parent>(
        &mut self,
        table: &'ast TableFactor,
        consumed_exprs: impl Iterator<Item = &'ast Expr>,
        outer: &'parent Scope<'parent, 'ast>,
    ) -> Result<(Relation, Scope<'parent, 'ast>)> {
        let mut scope = Scope::new(outer.parent);
        ensure_sufficient_stack(|| self.add_table_factor(table, false, &mut scope))?;
        let mut consumed_names = Vec::new();
        for expr in consumed_exprs {
            let _ = visit_expressions(expr, |subexpression| {
                let ident = match subexpression {
                    Expr::Identifier(ident) => Some(ident),
                    Expr::CompoundIdentifier(idents) => idents.last(),
                    _ => None,
                };
                consumed_names.extend(ident.map(|ident| self.dialect.normalize_ident(ident)));
                ControlFlow::<()>::Continue(())
            });
        }
        let columns = self.concatenate_relations(&scope.visible_relations)?;
        Ok((columns.exclude_columns(&consumed_names, self.dataflow), scope))
    }
}
