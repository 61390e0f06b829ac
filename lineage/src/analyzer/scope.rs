//! The tables and aliases that are visible to an expression.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use sqlparser::ast::NamedWindowDefinition;

use super::dataflow::NodeId;
use super::relation::Relation;
use crate::catalog::is_name_suffix;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

/// The table name by which an upsert refers to the row that it tried to insert.
pub(super) const PROPOSED_ROW_NAME: &str = "excluded";

/// One item of a `FROM` clause.
#[derive(Clone)]
pub(super) struct FromItem {
    /// The alias, or the full name if there is no alias.
    pub name: Name,
    /// The underlying table. `None` for a CTE, subquery or function.
    pub table: Option<Name>,
    pub relation: Rc<Relation>,
}

/// Returns the table that a statement writes through `item`, or an error if `item` is missing or not a table.
pub(super) fn get_target_table(item: Option<&FromItem>) -> Result<Name> {
    let table = item.and_then(|item| item.table.clone());
    table.ok_or_else(|| StatementError::new("the target of the statement is not a table"))
}

#[derive(Default)]
pub(super) struct Scope<'parent, 'ast> {
    pub parent: OuterScope<'parent, 'ast>,
    /// The items that a qualified name can refer to.
    pub items: Vec<FromItem>,
    /// The relations that `*` and unqualified names refer to. They differ from `items` after `USING`, which merges two
    /// relations, and after a semi join, which hides one.
    pub visible_relations: Vec<Rc<Relation>>,
    /// Names that take precedence over columns: lambda parameters, and aliases under `AliasScope::WholeQuery`.
    pub aliases: RefCell<HashMap<Name, NodeId>>,
    /// The aliases of earlier select items under `AliasScope::LaterItems`. Columns take precedence over them.
    pub fallback_aliases: RefCell<HashMap<Name, NodeId>>,
    /// The names that select items have used as columns before any alias of that name, so the columns must exist.
    pub referenced_columns: RefCell<HashSet<Name>>,
    pub named_windows: &'ast [NamedWindowDefinition],
}

/// The scope that encloses a query, or `None` at the top level.
pub(super) type OuterScope<'parent, 'ast> = Option<&'parent Scope<'parent, 'ast>>;

impl<'parent, 'ast> Scope<'parent, 'ast> {
    pub fn new(parent: OuterScope<'parent, 'ast>) -> Self {
        Self { parent, ..Self::default() }
    }

    pub fn add_item(&mut self, item: FromItem) {
        self.visible_relations.push(item.relation.clone());
        self.items.push(item);
    }

    /// Iterates over this scope and its ancestors, innermost first.
    pub fn iter_ancestors(&self) -> impl Iterator<Item = &Scope<'parent, 'ast>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    /// Returns the values of the known columns named `name` in the visible relations, from left to right.
    pub fn find_known_columns(&self, name: &Name) -> Vec<NodeId> {
        let mut values = Vec::new();
        self.visible_relations.iter().for_each(|relation| relation.collect_field_values(name, &mut values));
        values
    }

    /// Returns true if `name` refers to a `FROM` item and to no known column.
    pub fn is_table_reference(&self, name: &Name) -> bool {
        self.find_known_columns(name).is_empty() && self.find_item(name).is_some()
    }

    /// Finds the innermost item that `qualifier` refers to. Either name may omit leading schema qualifiers.
    pub fn find_item(&self, qualifier: &str) -> Option<&FromItem> {
        let is_partial_match = |item: &&FromItem| {
            let is_aliased = item.table.as_ref() != Some(&item.name);
            is_name_suffix(qualifier, &item.name) || (!is_aliased && is_name_suffix(&item.name, qualifier))
        };
        self.iter_ancestors().find_map(|scope| {
            let exact_match = scope.items.iter().find(|item| &*item.name == qualifier);
            exact_match.or_else(|| scope.items.iter().find(is_partial_match))
        })
    }
}
