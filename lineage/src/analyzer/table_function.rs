//! Analyzes table functions, including lateral views. Their output columns are computed from their arguments.

use sqlparser::ast::{Expr, JsonTableColumn, TableAlias, TableFactor, XmlTableColumnOption};

use super::ast::iter_argument_expressions;
use super::dataflow::{CONSTANT, NodeId, NodeKind, OpenSet};
use super::relation::{Field, Relation};
use super::scope::{FromItem, Scope};
use super::state::Analyzer;
use crate::dialect::spec::FunctionSpec;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

/// Name prefixes of functions that execute a query given as a string.
const DYNAMIC_QUERY_PREFIXES: [&str; 2] = ["crosstab", "dblink"];

/// Returns the fixed output columns of the built-in `function`, or an empty list.
fn get_fixed_columns(function: &str, spec: &FunctionSpec) -> &'static [&'static str] {
    let base_name = function.strip_prefix("jsonb_").or(function.strip_prefix("json_")).unwrap_or(function);
    spec.table_function_columns.iter().find(|(name, _)| *name == base_name).map_or(&[], |(_, columns)| columns)
}

/// Returns the table name that represents an external data function such as `s3(...)`. The arguments are omitted,
/// because they may contain passwords.
pub(super) fn format_external_table_name(function: &str) -> Name {
    format!("{function}()").into()
}

struct TableFunctionCall<'ast> {
    function: Name,
    arguments: Vec<&'ast Expr>,
    has_ordinality: bool,
    alias: Option<&'ast TableAlias>,
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    pub(super) fn analyze_table_function(
        &mut self,
        factor: &'ast TableFactor,
        scope: &Scope<'_, 'ast>,
    ) -> Result<FromItem> {
        let (function, arguments, has_ordinality, alias) = match factor {
            TableFactor::Table { name, args: Some(call), with_ordinality, alias, .. } => {
                let arguments = iter_argument_expressions(&call.args).collect();
                (self.dialect.normalize_last_part(name), arguments, *with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                let arguments = iter_argument_expressions(args).collect();
                (self.dialect.normalize_last_part(name), arguments, *with_ordinality, alias)
            }
            TableFactor::UNNEST { array_exprs, with_ordinality, alias, .. } => {
                ("unnest".into(), array_exprs.iter().collect(), *with_ordinality, alias)
            }
            TableFactor::TableFunction { expr, alias } => ("table".into(), vec![expr], false, alias),
            TableFactor::JsonTable { json_expr, columns, alias, .. } => {
                let document = self.analyze_expression(json_expr, scope)?;
                return Ok(self.build_derived_item(self.build_json_table(columns, document), alias.as_ref()));
            }
            TableFactor::XmlTable { passing, columns, alias, .. } => {
                let document =
                    self.analyze_expressions(passing.arguments.iter().map(|argument| &argument.expr), scope)?;
                let fields = columns.iter().map(|column| {
                    let is_ordinality = matches!(column.option, XmlTableColumnOption::ForOrdinality);
                    Field::new(
                        self.dialect.normalize_ident(&column.name),
                        if is_ordinality { CONSTANT } else { document },
                    )
                });
                return Ok(self.build_derived_item(Relation::new(fields.collect(), None), alias.as_ref()));
            }
            _ => return Err(StatementError::new("cannot trace this kind of FROM item")),
        };
        let call = TableFunctionCall { function, arguments, has_ordinality, alias: alias.as_ref() };
        let relation = self.analyze_table_function_call(&call, scope)?;
        let item = self.build_derived_item(relation, call.alias);
        Ok(if call.alias.is_some() { item } else { FromItem { name: call.function, ..item } })
    }

    fn analyze_table_function_call(
        &mut self,
        call: &TableFunctionCall<'ast>,
        scope: &Scope<'_, 'ast>,
    ) -> Result<Relation> {
        let (function, spec) = (&*call.function, &self.dialect.functions);
        if spec.has_external_table_functions && get_fixed_columns(function, spec).is_empty() {
            let set = OpenSet { kind: NodeKind::Original(format_external_table_name(function)), ..OpenSet::default() };
            return Ok(Relation::from_unordered(Vec::new(), self.dataflow.add_open_set(set)));
        }
        if DYNAMIC_QUERY_PREFIXES.iter().any(|prefix| function.starts_with(prefix)) {
            return Err(StatementError::new(format!("cannot trace the query that {function} executes")));
        }
        let arguments: Vec<NodeId> =
            call.arguments.iter().map(|argument| self.analyze_expression(argument, scope)).collect::<Result<_>>()?;
        let all_arguments = self.dataflow.combine_values(arguments.clone());
        let names = self.get_output_names(call);
        if names.is_empty() {
            return Ok(Relation::from_composite_value(all_arguments, self.dataflow));
        }
        let column_count = names.len();
        let mut relation = Relation::default();
        for (index, name) in names.into_iter().enumerate() {
            let value = match function {
                _ if call.has_ordinality && index + 1 == column_count => CONSTANT,
                "unnest" if arguments.len() > 1 => arguments.get(index).copied().unwrap_or(CONSTANT),
                // The arguments of `stack` are a row count, followed by the cells in row-major order.
                "stack" => self
                    .dataflow
                    .combine_values(arguments.iter().skip(1 + index).step_by(column_count).copied().collect()),
                _ => all_arguments,
            };
            relation.push_field(name, value);
        }
        Ok(relation)
    }

    /// Returns the column list of the alias, followed by the function's default names for the remaining columns. The
    /// result is empty if the columns are unknown.
    fn get_output_names(&self, call: &TableFunctionCall<'ast>) -> Vec<Name> {
        let (function, spec) = (&*call.function, &self.dialect.functions);
        let mut default_names: Vec<Name> = if spec.scalar_table_functions.contains(&function) {
            let name = call.alias.map_or(call.function.clone(), |alias| self.dialect.normalize_ident(&alias.name));
            vec![name; if function == "unnest" { call.arguments.len() } else { 1 }]
        } else {
            get_fixed_columns(function, spec).iter().map(|&name| name.into()).collect()
        };
        if call.has_ordinality && !default_names.is_empty() {
            default_names.push("ordinality".into());
        }
        let mut names = self.get_alias_columns(call.alias);
        names.extend(default_names.into_iter().skip(names.len()));
        names
    }

    /// Returns the columns of `JSON_TABLE`, including nested ones, as values computed from `document`.
    fn build_json_table(&self, columns: &[JsonTableColumn], document: NodeId) -> Relation {
        let mut relation = Relation::default();
        let mut stack: Vec<_> = columns.iter().rev().collect();
        while let Some(column) = stack.pop() {
            match column {
                JsonTableColumn::Named(column) => {
                    relation.push_field(self.dialect.normalize_ident(&column.name), document)
                }
                JsonTableColumn::ForOrdinality(name) => {
                    relation.push_field(self.dialect.normalize_ident(name), CONSTANT)
                }
                JsonTableColumn::Nested(nested) => stack.extend(nested.columns.iter().rev()),
            }
        }
        relation
    }
}
