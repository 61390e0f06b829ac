//! Finds the columns that an expression is computed from.
//!
//! The traversal uses an explicit stack, because the depth of a chain such as `a + b + c` equals its length.

use sqlparser::ast::{
    AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    InTarget, LambdaFunction, NamedWindowExpr, ObjectName, Query, Subscript, WindowType,
};

use super::ast::{collect_operands, get_argument_value, iter_argument_expressions};
use super::dataflow::{CONSTANT, NodeId};
use super::scope::{PROPOSED_ROW_NAME, Scope};
use super::stack::ensure_sufficient_stack;
use super::state::Analyzer;
use crate::dialect::spec::AliasScope;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

/// Functions whose three-argument form starts with a time unit such as `day`.
#[rustfmt::skip]
const TIME_UNIT_FUNCTIONS: [&str; 12] = [
    "timestampdiff", "timestampadd", "timestampsub", "timestamp_diff", "timestamp_add", "timestamp_sub", "datediff",
    "dateadd", "datesub", "date_diff", "date_add", "date_sub",
];
/// Functions whose first argument may be an identifier that is not a column.
const KEYWORD_ARGUMENT_FUNCTIONS: [&str; 2] = ["get_format", "xmlelement"];

struct Traversal<'scope, 'ast> {
    scope: &'scope Scope<'scope, 'ast>,
    stack: Vec<&'ast Expr>,
    /// The input values found so far.
    inputs: Vec<NodeId>,
    /// If true, column references are skipped, and the traversal only records the tables that subqueries read.
    is_filter: bool,
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    pub(super) fn analyze_expression(&mut self, expr: &'ast Expr, scope: &Scope<'_, 'ast>) -> Result<NodeId> {
        self.analyze_expressions([expr], scope)
    }

    /// Returns one value that is computed from all of `exprs`.
    pub(super) fn analyze_expressions(
        &mut self,
        exprs: impl IntoIterator<Item = &'ast Expr>,
        scope: &Scope<'_, 'ast>,
    ) -> Result<NodeId> {
        self.run_traversal(Traversal { scope, stack: Vec::from_iter(exprs), inputs: Vec::new(), is_filter: false })
    }

    /// Records the tables read by conditions, grouping keys or sort keys. These expressions produce no column edges.
    pub(super) fn analyze_filters(
        &mut self,
        exprs: impl IntoIterator<Item = &'ast Expr>,
        scope: &Scope<'_, 'ast>,
    ) -> Result<()> {
        let traversal = Traversal { scope, stack: Vec::from_iter(exprs), inputs: Vec::new(), is_filter: true };
        self.run_traversal(traversal).map(drop)
    }

    fn run_traversal(&mut self, mut traversal: Traversal<'_, 'ast>) -> Result<NodeId> {
        ensure_sufficient_stack(|| {
            while let Some(expr) = traversal.stack.pop() {
                self.visit_expression(expr, &mut traversal)?;
            }
            self.dataflow.check_size()?;
            Ok(self.dataflow.combine_values(traversal.inputs))
        })
    }

    fn visit_expression(&mut self, expr: &'ast Expr, traversal: &mut Traversal<'_, 'ast>) -> Result<()> {
        match expr {
            Expr::Identifier(ident) => self.visit_reference(&[ident], traversal)?,
            Expr::CompoundIdentifier(idents) => self.visit_reference(&Vec::from_iter(idents), traversal)?,
            Expr::CompoundFieldAccess { root, access_chain } => {
                self.visit_field_access(root, access_chain, traversal)?
            }
            Expr::MatchAgainst { columns, .. } => {
                for column in columns {
                    let idents: Vec<_> = column.0.iter().filter_map(|part| part.as_ident()).collect();
                    self.visit_reference(&idents, traversal)?;
                }
            }
            Expr::QualifiedWildcard(name, _) => self.visit_qualified_wildcard(name, traversal),
            Expr::Function(function) => self.visit_function(function, traversal)?,
            Expr::Lambda(lambda) => self.visit_lambda(lambda, traversal)?,
            Expr::Subquery(query) => self.visit_subquery(query, traversal)?,
            Expr::Exists { subquery, .. } => drop(self.analyze_query(subquery, Some(traversal.scope))?),
            Expr::In { expr, target, .. } => {
                traversal.stack.push(expr);
                self.visit_in_target(target, traversal)?;
            }
            Expr::Named { expr, name } if self.dialect.query.alias_scope == AliasScope::WholeQuery => {
                let value = self.analyze_expression(expr, traversal.scope)?;
                traversal.scope.aliases.borrow_mut().insert(self.dialect.normalize_ident(name), value);
                traversal.inputs.push(value);
            }
            _ => collect_operands(expr, &mut traversal.stack),
        }
        Ok(())
    }

    fn visit_reference(&mut self, idents: &[&Ident], traversal: &mut Traversal<'_, 'ast>) -> Result<()> {
        if !traversal.is_filter && !idents.is_empty() {
            traversal.inputs.push(self.resolve_reference(idents, traversal.scope)?);
        }
        Ok(())
    }

    fn visit_subquery(&mut self, query: &'ast Query, traversal: &mut Traversal<'_, 'ast>) -> Result<()> {
        traversal.inputs.extend(self.analyze_query(query, Some(traversal.scope))?.get_all_values(self.dataflow));
        Ok(())
    }

    fn visit_qualified_wildcard(&mut self, qualifier: &ObjectName, traversal: &mut Traversal<'_, 'ast>) {
        self.visit_whole_row(&self.dialect.normalize_parts(qualifier).join("."), traversal);
    }

    fn visit_whole_row(&mut self, qualifier: &str, traversal: &mut Traversal<'_, 'ast>) {
        if let Some(item) = traversal.scope.find_item(qualifier) {
            traversal.inputs.extend(item.relation.get_all_values(self.dataflow));
        }
    }

    /// Visits the right operand of `IN`.
    fn visit_in_target(&mut self, target: &'ast InTarget, traversal: &mut Traversal<'_, 'ast>) -> Result<()> {
        let table_parts = match target {
            InTarget::Subquery(query) => return self.visit_subquery(query, traversal),
            InTarget::Table { name, args: None } => Some(self.dialect.normalize_parts(name)),
            InTarget::List(list) if self.dialect.query.has_in_table_operand => {
                self.find_table_in_list(list, traversal.scope)
            }
            _ => None,
        };
        match (table_parts, target) {
            (Some(parts), _) => {
                traversal.inputs.extend(self.resolve_relation(&parts).relation.get_all_values(self.dataflow));
            }
            (_, InTarget::List(list)) => traversal.stack.extend(list),
            (_, InTarget::Unnest(array)) => traversal.stack.push(array),
            (_, InTarget::Table { args: Some(arguments), .. }) => {
                traversal.stack.extend(iter_argument_expressions(arguments));
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the name of the table or CTE in `x IN name`, which sqlparser parses as a one-element `list`.
    fn find_table_in_list(&self, list: &[Expr], scope: &Scope<'_, 'ast>) -> Option<Vec<Name>> {
        match list {
            [Expr::Identifier(ident)] => {
                Some(vec![self.dialect.normalize_ident(ident)]).filter(|parts| self.find_cte(parts).is_some())
            }
            [Expr::CompoundIdentifier(idents)] => {
                Some(self.dialect.normalize_idents(idents)).filter(|parts| scope.find_item(&parts[0]).is_none())
            }
            _ => None,
        }
    }

    /// Visits `t.c[i].field`. The leading identifiers form one column reference, and later ones are field names.
    fn visit_field_access(
        &mut self,
        root: &'ast Expr,
        access_chain: &'ast [AccessExpr],
        traversal: &mut Traversal<'_, 'ast>,
    ) -> Result<()> {
        let mut idents: Vec<&Ident> = match root {
            Expr::Identifier(ident) => vec![ident],
            Expr::CompoundIdentifier(idents) => idents.iter().collect(),
            _ => {
                traversal.stack.push(root);
                Vec::new()
            }
        };
        let mut is_in_reference = !idents.is_empty();
        for access in access_chain {
            match access {
                AccessExpr::Dot(Expr::Identifier(ident)) if is_in_reference => {
                    idents.push(ident);
                    continue;
                }
                AccessExpr::Dot(call @ Expr::Function(_)) => traversal.stack.push(call),
                AccessExpr::Dot(_) => {}
                AccessExpr::Subscript(Subscript::Index { index }) => traversal.stack.push(index),
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    traversal.stack.extend([lower_bound, upper_bound, stride].into_iter().flatten());
                }
            }
            is_in_reference = false;
        }
        self.visit_reference(&idents, traversal)
    }

    fn visit_lambda(&mut self, lambda: &'ast LambdaFunction, traversal: &mut Traversal<'_, 'ast>) -> Result<()> {
        let mut scope = Scope::new(Some(traversal.scope));
        let names = lambda.params.iter().map(|parameter| self.dialect.normalize_ident(&parameter.name));
        scope.aliases.get_mut().extend(names.map(|name| (name, CONSTANT)));
        traversal.inputs.push(self.analyze_expression(&lambda.body, &scope)?);
        Ok(())
    }

    fn visit_function(&mut self, function: &'ast Function, traversal: &mut Traversal<'_, 'ast>) -> Result<()> {
        for arguments in [&function.parameters, &function.args] {
            match arguments {
                FunctionArguments::None => {}
                FunctionArguments::Subquery(query) => self.visit_subquery(query, traversal)?,
                FunctionArguments::List(list) => {
                    self.visit_arguments(&self.dialect.normalize_last_part(&function.name), &list.args, traversal)?;
                    for clause in &list.clauses {
                        match clause {
                            FunctionArgumentClause::OrderBy(keys) => {
                                traversal.stack.extend(keys.iter().map(|key| &key.expr));
                            }
                            FunctionArgumentClause::Where(condition) => traversal.stack.push(condition),
                            _ => {}
                        }
                    }
                }
            }
        }
        traversal.stack.extend(function.within_group.iter().map(|key| &key.expr).chain(function.filter.as_deref()));
        if let Some(window) = &function.over {
            self.visit_window(window, traversal);
        }
        Ok(())
    }

    fn visit_arguments(
        &mut self,
        function: &str,
        arguments: &'ast [FunctionArg],
        traversal: &mut Traversal<'_, 'ast>,
    ) -> Result<()> {
        let spec = &self.dialect.functions;
        if function == "columns" && spec.has_columns_matcher && !traversal.is_filter {
            return Err(StatementError::new("cannot trace columns that are selected by COLUMNS(...)"));
        }
        let mut skips_first_argument =
            spec.object_argument_prefixes.iter().any(|prefix| function.to_ascii_lowercase().starts_with(prefix));
        if let Some(FunctionArgExpr::Expr(Expr::Identifier(ident))) = arguments.first().map(get_argument_value) {
            // In an upsert, `VALUES(c)` is the column `c` of the proposed row.
            if function == "values" {
                return self.visit_reference(&[&Ident::new(PROPOSED_ROW_NAME), ident], traversal);
            }
            if spec.whole_row_functions.contains(&function)
                && let name = self.dialect.normalize_ident(ident)
                && traversal.scope.is_table_reference(&name)
            {
                self.visit_whole_row(&name, traversal);
                return Ok(());
            }
            skips_first_argument |= (arguments.len() >= 3 && TIME_UNIT_FUNCTIONS.contains(&function))
                || KEYWORD_ARGUMENT_FUNCTIONS.contains(&function);
        }
        for argument in arguments.iter().skip(usize::from(skips_first_argument)) {
            match get_argument_value(argument) {
                FunctionArgExpr::Expr(expr) => traversal.stack.push(expr),
                _ if function == "count" => {}
                FunctionArgExpr::QualifiedWildcard(name) => self.visit_qualified_wildcard(name, traversal),
                FunctionArgExpr::Wildcard | FunctionArgExpr::WildcardWithOptions(_) => {
                    let relations = traversal.scope.visible_relations.iter();
                    traversal.inputs.extend(relations.flat_map(|relation| relation.get_all_values(self.dataflow)));
                }
            }
        }
        Ok(())
    }

    /// Visits the partition and sort keys of `window` and of the named windows that it extends.
    fn visit_window(&mut self, window: &'ast WindowType, traversal: &mut Traversal<'_, 'ast>) {
        let named_windows = traversal.scope.named_windows;
        let (mut window_spec, mut base_name) = match window {
            WindowType::WindowSpec(window_spec) => (Some(window_spec), None),
            WindowType::NamedWindow(name) => (None, Some(name)),
        };
        // The iteration limit ends the loop if the named windows form a cycle.
        for _ in 0..=named_windows.len() {
            if let Some(window_spec) = window_spec {
                let sort_keys = window_spec.order_by.iter().map(|key| &key.expr);
                traversal.stack.extend(window_spec.partition_by.iter().chain(sort_keys));
                base_name = window_spec.window_name.as_ref();
            }
            let Some(name) = base_name.map(|name| self.dialect.normalize_ident(name)) else { return };
            let base = named_windows.iter().find(|definition| self.dialect.normalize_ident(&definition.0) == name);
            (window_spec, base_name) = match base.map(|definition| &definition.1) {
                Some(NamedWindowExpr::WindowSpec(window_spec)) => (Some(window_spec), None),
                Some(NamedWindowExpr::NamedWindow(name)) => (None, Some(name)),
                None => return,
            };
        }
    }
}
