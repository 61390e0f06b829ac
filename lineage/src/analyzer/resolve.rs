//! Resolves table names and column references.

use std::iter::once;
use std::rc::Rc;

use sqlparser::ast::{Ident, ObjectName};

use super::dataflow::{CONSTANT, NodeId, NodeKind};
use super::relation::Relation;
use super::scope::{FromItem, Scope};
use super::state::Analyzer;
use crate::dialect::spec::{AliasScope, QuerySpec};
use crate::model::Name;
use crate::parser::error::{Result, StatementError};
use crate::template::{WordKind, classify_word};

/// The parts of `database.schema.table`.
const MAX_TABLE_NAME_PARTS: usize = 3;
/// A name up to this length is assumed to be a table alias and not also an unknown column.
const MAX_SHORT_ALIAS_BYTES: usize = 2;

/// Returns true if the unquoted identifier `name` is a pseudocolumn, a variable or a number with a type suffix.
fn is_builtin_value(name: &str, spec: &QuerySpec) -> bool {
    let suffix = name.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    (suffix != name && spec.number_suffixes.contains(&suffix))
        || spec.pseudocolumns.contains(&name)
        || ["default", "current_user", "session_user"].contains(&name)
        || name.starts_with('@')
}

/// Returns true if the unresolved name `parts` is a sequence value, a member of a built-in package or a variable.
fn is_non_column_reference(parts: &[Name]) -> bool {
    let is_sequence = matches!(parts, [_, .., last] if ["nextval", "currval"].contains(&&**last));
    let is_package = parts.len() > 1 && ["dbms_", "utl_"].iter().any(|prefix| parts[0].starts_with(prefix));
    is_sequence || is_package || parts[0].starts_with('@')
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    /// Returns the full name of the table `parts`. `public.t` and `t` are the same table, and both resolve to the form
    /// that the script used first.
    pub(super) fn resolve_table_name(&self, parts: &[Name]) -> Name {
        let qualify_name = |schema: &str, table: &Name| Name::from(format!("{schema}.{table}"));
        let (name, equivalent_name) = match (parts, self.current_schema, self.dialect.default_schema) {
            ([table], Some(schema), _) if !self.tables.is_temporary(table) => (qualify_name(schema, table), None),
            ([table], _, default_schema) => (table.clone(), default_schema.map(|schema| qualify_name(schema, table))),
            ([schema, table], None, Some(default_schema))
                if **schema == *default_schema && !self.tables.is_temporary(table) =>
            {
                (qualify_name(schema, table), Some(table.clone()))
            }
            _ => (parts.join(".").into(), None),
        };
        equivalent_name
            .filter(|equivalent| !self.tables.is_referenced(&name) && self.tables.is_referenced(equivalent))
            .unwrap_or(name)
    }

    /// Resolves the name of a table that a statement modifies, and reserves it so that no CTE is reported under it.
    pub(super) fn resolve_target_table(&mut self, name: &ObjectName) -> Name {
        let table = self.resolve_table_name(&self.dialect.normalize_parts(name));
        self.tables.mark_referenced(&table);
        table
    }

    pub(super) fn find_cte(&self, parts: &[Name]) -> Option<&Rc<Relation>> {
        self.ctes.get(&parts[0]).filter(|_| parts.len() == 1)?.last()
    }

    /// Resolves `parts` to a CTE if there is one of that name. Otherwise resolves it to a table, and records the read.
    pub(super) fn resolve_relation(&mut self, parts: &[Name]) -> FromItem {
        if let Some(relation) = self.find_cte(parts) {
            return FromItem { name: parts[0].clone(), table: None, relation: relation.clone() };
        }
        if self.dialect.query.has_dual_table && matches!(parts, [.., last] if &**last == "dual") {
            return FromItem { name: "dual".into(), table: None, relation: Rc::default() };
        }
        let table = self.resolve_table_name(parts);
        self.read_tables.push(table.clone());
        self.build_table_item(table)
    }

    pub(super) fn build_table_item(&mut self, table: Name) -> FromItem {
        FromItem { name: table.clone(), relation: self.tables.get_relation(&table, self.dataflow), table: Some(table) }
    }

    /// Returns the value of a reference such as `c`, `t.c`, `db.t.c` or `c.field`. An unknown column resolves to a
    /// [`NodeKind::Unresolved`] node, which is reported only if it reaches a written column.
    pub(super) fn resolve_reference(&mut self, idents: &[&Ident], scope: &Scope<'_, 'ast>) -> Result<NodeId> {
        let parts = self.dialect.normalize_idents(idents.iter().copied());
        // Detects the usual form of a column pattern, `(excluded)?+.+`.
        if self.dialect.query.has_regex_columns && parts.iter().any(|part| part.contains(")?+")) {
            return Err(StatementError::new("cannot trace columns that are selected by a regular expression"));
        }
        let mut may_be_literal = false;
        if let ([ident], [name]) = (idents, &parts[..])
            && ident.quote_style.is_none()
        {
            let word_kind = classify_word(&ident.value);
            if word_kind == WordKind::Literal || is_builtin_value(name, &self.dialect.query) {
                return Ok(CONSTANT);
            }
            may_be_literal = word_kind == WordKind::IdentifierOrLiteral;
        }
        if self.dialect.query.alias_scope == AliasScope::LaterItems
            && let Some(name) = parts.last().filter(|name| !scope.fallback_aliases.borrow().contains_key(*name))
        {
            scope.referenced_columns.borrow_mut().insert(name.clone());
        }
        Ok(match self.resolve_column(&parts, scope)? {
            Some(value) if may_be_literal => self.dataflow.add_ambiguous_value(vec![value]),
            Some(value) => value,
            None if may_be_literal || is_non_column_reference(&parts) => CONSTANT,
            None => {
                self.dataflow.add_column(NodeKind::Unresolved(idents[0].span.start), parts.join(".").into(), Vec::new())
            }
        })
    }

    fn resolve_column(&mut self, parts: &[Name], scope: &Scope<'_, 'ast>) -> Result<Option<NodeId>> {
        // Tries the longest qualifier first. Any parts after the column name are a field path, which is ignored.
        for qualifier_length in (1..parts.len().min(MAX_TABLE_NAME_PARTS + 1)).rev() {
            let item = match &parts[..qualifier_length] {
                [qualifier] => scope.find_item(qualifier),
                qualifier_parts => scope.find_item(&qualifier_parts.join(".")),
            };
            if let Some(item) = item {
                return Ok(self.resolve_item_column(item, &parts[qualifier_length]));
            }
        }
        if parts.len() > 1 && !self.dialect.query.has_struct_field_access {
            return Ok(None);
        }
        self.resolve_unqualified_column(&parts[0], scope)
    }

    /// Resolves the column `name` of `item`. If a table's schema lacks the column, the schema is assumed to be
    /// outdated.
    fn resolve_item_column(&mut self, item: &FromItem, name: &Name) -> Option<NodeId> {
        let value = item.relation.find_column(name, self.dataflow);
        value.or_else(|| self.tables.get_original_column(item.table.as_ref()?, name, self.dataflow))
    }

    fn resolve_unqualified_column(&mut self, name: &Name, innermost: &Scope<'_, 'ast>) -> Result<Option<NodeId>> {
        if let Some(&value) = innermost.aliases.borrow().get(name) {
            return Ok(Some(value));
        }
        // A named expression is out of scope during its own analysis, because it may use a column of the same name.
        if let Some(expr) = self.named_expressions.get_mut(name).and_then(Vec::pop) {
            let value = self.analyze_expression(expr, innermost)?;
            self.named_expressions.entry(name.clone()).or_default().push(expr);
            innermost.aliases.borrow_mut().insert(name.clone(), value);
            return Ok(Some(value));
        }
        for scope in innermost.iter_ancestors() {
            let alias = scope.aliases.borrow().get(name).copied();
            if let Some(value) = alias.or_else(|| self.find_column_or_earlier_alias(name, scope)) {
                return Ok(Some(value));
            }
        }
        let mut items = innermost.iter_ancestors().flat_map(|scope| &scope.items);
        Ok(match (items.next(), items.next()) {
            (Some(only_item), None) => self.resolve_item_column(only_item, name),
            _ => None,
        })
    }

    /// A column takes precedence over the alias of an earlier select item. If the column is not known to exist, either
    /// may be meant.
    fn find_column_or_earlier_alias(&mut self, name: &Name, scope: &Scope<'_, 'ast>) -> Option<NodeId> {
        let column = self.find_visible_column(name, scope);
        let Some(alias) = scope.fallback_aliases.borrow().get(name).copied() else { return column };
        let is_column_known =
            scope.referenced_columns.borrow().contains(name) || !scope.find_known_columns(name).is_empty();
        match column {
            Some(_) if is_column_known => column,
            _ => self.dataflow.combine_alternatives(once(alias).chain(column).collect()),
        }
    }

    fn find_visible_column(&mut self, name: &Name, scope: &Scope<'_, 'ast>) -> Option<NodeId> {
        if self.dialect.query.prefers_leftmost_column
            && let Some(&leftmost) = scope.find_known_columns(name).first()
        {
            return Some(leftmost);
        }
        if self.dialect.query.has_whole_row_references
            && let Some(row) = self.find_whole_row(name, scope)
        {
            return Some(row);
        }
        Relation::find_column_in_any(scope.visible_relations.iter().map(Rc::as_ref), name, self.dataflow)
    }

    /// Resolves `name` to the whole row of the `FROM` item of that name, unless a known column has the same name.
    fn find_whole_row(&mut self, name: &Name, scope: &Scope<'_, 'ast>) -> Option<NodeId> {
        let item = scope.items.iter().filter(|item| item.name == *name).find(|item| {
            // The name of a table or CTE with unknown columns more likely refers to one of those columns.
            let is_alias = item.table.as_ref() != Some(name) && self.find_cte(std::slice::from_ref(name)).is_none();
            is_alias || item.relation.is_fully_known()
        })?;
        if !scope.find_known_columns(name).is_empty() {
            return None;
        }
        let values = item.relation.get_all_values(self.dataflow);
        let row = self.dataflow.combine_values(values);
        let column = item.relation.find_column(name, self.dataflow).filter(|_| name.len() > MAX_SHORT_ALIAS_BYTES);
        self.dataflow.combine_alternatives(once(row).chain(column).collect())
    }
}
