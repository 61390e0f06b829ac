//! Analyzes `WITH` clauses and manages the scope of their CTEs and named expressions.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use sqlparser::ast::{Cte, Expr, OrderByKind, Query, SelectItem, SetExpr, With, visit_relations};

use super::ast::flatten_set_operation;
use super::scope::{OuterScope, Scope};
use super::stack::ensure_sufficient_stack;
use super::state::Analyzer;
use crate::dialect::spec::ForwardReferences;
use crate::model::Name;
use crate::parser::error::Result;
use crate::parser::rewrite::markers::NAMED_EXPRESSION_COLUMN;

/// Returns the expression if `cte` is a rewritten `WITH expression AS name`.
fn get_named_expression(cte: &Cte) -> Option<&Expr> {
    let has_marker = cte.alias.columns.first().is_some_and(|column| column.name.value == NAMED_EXPRESSION_COLUMN);
    match cte.query.body.as_select().filter(|_| has_marker)?.projection.first()? {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// A step of the iterative depth-first search in [`Analyzer::sort_ctes`].
enum SortStep<'ast> {
    Visit(Name),
    Emit(&'ast Cte),
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    /// Calls `callback` with the CTEs of `query` in scope, then records the tables that the query's `ORDER BY` reads.
    pub(super) fn run_in_query_scope<T>(
        &mut self,
        query: &'ast Query,
        outer: OuterScope<'_, 'ast>,
        callback: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        ensure_sufficient_stack(|| {
            if let Some(with) = &query.with {
                for cte in self.sort_ctes(with) {
                    self.bind_cte(cte, with.recursive, outer)?;
                }
            }
            let result = callback(self)?;
            if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order_by| &order_by.kind) {
                self.analyze_filters(keys.iter().map(|key| &key.expr), &Scope::new(outer))?;
            }
            query.with.iter().flat_map(|with| &with.cte_tables).for_each(|cte| self.unbind_cte(cte));
            Ok(result)
        })
    }

    /// Returns the CTEs in source order. If the dialect allows forward references, each CTE follows its dependencies.
    fn sort_ctes(&self, with: &'ast With) -> Vec<&'ast Cte> {
        let ctes = &with.cte_tables;
        let allows_forward_references = match self.dialect.query.cte_forward_references {
            ForwardReferences::Never => false,
            ForwardReferences::WithRecursiveKeyword => with.recursive,
            ForwardReferences::Always => true,
        };
        if !allows_forward_references || ctes.len() == 1 {
            return ctes.iter().collect();
        }
        let get_name = |cte: &Cte| self.dialect.normalize_ident(&cte.alias.name);
        let mut unvisited: HashMap<Name, &Cte> = ctes.iter().map(|cte| (get_name(cte), cte)).collect();
        let mut stack: Vec<SortStep> = ctes.iter().rev().map(|cte| SortStep::Visit(get_name(cte))).collect();
        let mut sorted = Vec::new();
        while let Some(step) = stack.pop() {
            match step {
                SortStep::Emit(cte) => sorted.push(cte),
                SortStep::Visit(name) => {
                    let Some(cte) = unvisited.remove(&name) else { continue };
                    stack.push(SortStep::Emit(cte));
                    let _ = visit_relations(&cte.query, |table| {
                        if table.0.len() == 1 {
                            stack.push(SortStep::Visit(self.dialect.normalize_last_part(table)));
                        }
                        ControlFlow::<()>::Continue(())
                    });
                }
            }
        }
        sorted
    }

    /// Analyzes `cte` and adds it to the scope. A recursive CTE is in scope for every operand after its anchor.
    fn bind_cte(&mut self, cte: &'ast Cte, has_recursive_keyword: bool, outer: OuterScope<'_, 'ast>) -> Result<()> {
        let name = self.dialect.normalize_ident(&cte.alias.name);
        if let Some(expr) = get_named_expression(cte) {
            self.analyze_filters([expr], &Scope::new(outer))?;
            self.named_expressions.entry(name).or_default().push(expr);
            return Ok(());
        }
        let mut query = &*cte.query;
        while let (None, SetExpr::Query(parenthesized)) = (&query.with, &*query.body) {
            query = parenthesized;
        }
        let (anchor, recursive_operands) = if has_recursive_keyword || self.dialect.query.has_implicit_recursion {
            flatten_set_operation(&query.body)
        } else {
            (&*query.body, Vec::new())
        };
        let relation = self.run_in_query_scope(query, outer, |analyzer| {
            let anchor = analyzer.analyze_query_body(anchor, outer)?;
            let relation = Rc::new(analyzer.build_intermediate_relation(&anchor, Some(&cte.alias), &cte.alias.name));
            analyzer.ctes.entry(name.clone()).or_default().push(relation.clone());
            analyzer.add_set_operands(&relation, recursive_operands, outer)?;
            analyzer.ctes.get_mut(&name).and_then(Vec::pop);
            Ok(relation)
        })?;
        self.ctes.entry(name).or_default().push(relation);
        Ok(())
    }

    fn unbind_cte(&mut self, cte: &Cte) {
        let name = self.dialect.normalize_ident(&cte.alias.name);
        if get_named_expression(cte).is_some() {
            self.named_expressions.get_mut(&name).and_then(Vec::pop);
        } else {
            self.ctes.get_mut(&name).and_then(Vec::pop);
        }
    }
}
