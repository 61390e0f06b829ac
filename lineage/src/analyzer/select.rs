//! Analyzes `SELECT` and its select list: aliases, implicit column names and wildcards.

use std::iter::once;
use std::rc::Rc;

use sqlparser::ast::{
    AccessExpr, ConnectByKind, Expr, GroupByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::dataflow::NodeKind;
use super::relation::{Field, Relation, generate_column_name};
use super::scope::{FromItem, OuterScope, Scope};
use super::state::Analyzer;
use crate::dialect::spec::AliasScope;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};
use crate::parser::rewrite::markers::{ALL_FIELDS, QUALIFIER_SEPARATOR};
use crate::template::{WordKind, classify_word};

fn is_all_fields_access(expr: &Expr) -> bool {
    let Expr::CompoundFieldAccess { access_chain, .. } = expr else { return false };
    matches!(access_chain.last(), Some(AccessExpr::Dot(Expr::Identifier(field))) if field.value == ALL_FIELDS)
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    pub(super) fn analyze_select(&mut self, select: &'ast Select, outer: OuterScope<'_, 'ast>) -> Result<Relation> {
        let mut scope = Scope { named_windows: &select.named_window, ..Scope::new(outer) };
        self.add_from_clause(&select.from, &mut scope)?;
        let group_keys = if let GroupByExpr::Expressions(keys, _) = &select.group_by { &keys[..] } else { &[] };
        let conditions = [&select.prewhere, &select.selection, &select.having, &select.qualify];
        self.analyze_filters(conditions.into_iter().flatten().chain(group_keys), &scope)?;
        for clause in &select.connect_by {
            match clause {
                ConnectByKind::ConnectBy { relationships, .. } => self.analyze_filters(relationships, &scope)?,
                ConnectByKind::StartWith { condition, .. } => self.analyze_filters([&**condition], &scope)?,
            }
        }
        self.analyze_select_list(&select.projection, &scope)
    }

    pub(super) fn analyze_select_list(
        &mut self,
        items: &'ast [SelectItem],
        scope: &Scope<'_, 'ast>,
    ) -> Result<Relation> {
        if self.dialect.query.alias_scope == AliasScope::WholeQuery {
            self.bind_aliases(items, scope)?;
        }
        let mut relation = Relation::default();
        for (index, item) in items.iter().enumerate() {
            match item {
                SelectItem::UnnamedExpr(expr) if is_all_fields_access(expr) => {
                    let columns = self.expand_composite_value(expr, scope)?;
                    relation.append_columns(&columns, self.dataflow)?;
                }
                SelectItem::UnnamedExpr(expr) => {
                    let Field { name, value } = self.analyze_unnamed_item(expr, index, scope)?;
                    relation.push_field(name, value);
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let name = self.dialect.normalize_ident(alias);
                    let bound_value = scope.aliases.borrow().get(&name).copied();
                    let value = bound_value.map_or_else(|| self.analyze_expression(expr, scope), Ok)?;
                    if self.dialect.query.alias_scope == AliasScope::LaterItems {
                        scope.fallback_aliases.borrow_mut().insert(name.clone(), value);
                    }
                    relation.push_field(name, value);
                }
                SelectItem::ExprWithAliases { expr, aliases } => {
                    let value = self.analyze_expression(expr, scope)?;
                    aliases.iter().for_each(|alias| relation.push_field(self.dialect.normalize_ident(alias), value));
                }
                SelectItem::Wildcard(options) => {
                    let columns = self.expand_wildcard(options, scope)?;
                    let columns = self.apply_wildcard_options(columns, options, scope)?;
                    relation.append_columns(&columns, self.dataflow)?;
                }
                SelectItem::QualifiedWildcard(qualifier, options) => {
                    let columns = self.expand_qualified_wildcard(qualifier, options, scope)?;
                    let columns = self.apply_wildcard_options(columns, options, scope)?;
                    relation.append_columns(&columns, self.dataflow)?;
                }
            }
        }
        Ok(relation)
    }

    /// Analyzes one row of `VALUES`. The columns are named like select items without aliases.
    pub(super) fn analyze_row(&mut self, exprs: &'ast [Expr], scope: &Scope<'_, 'ast>) -> Result<Relation> {
        let fields = exprs.iter().enumerate().map(|(index, expr)| self.analyze_unnamed_item(expr, index, scope));
        Ok(Relation::new(fields.collect::<Result<_>>()?, None))
    }

    fn analyze_unnamed_item(&mut self, expr: &'ast Expr, index: usize, scope: &Scope<'_, 'ast>) -> Result<Field> {
        let name = self.get_implicit_name(expr).unwrap_or_else(|| generate_column_name(index));
        Ok(Field::new(name, self.analyze_expression(expr, scope)?))
    }

    /// Implements [`AliasScope::WholeQuery`]: binds every alias before analyzing any item. An alias is unbound while
    /// its own definition is analyzed, so that `sum(x) AS x` refers to the column `x`.
    fn bind_aliases(&mut self, items: &'ast [SelectItem], scope: &Scope<'_, 'ast>) -> Result<()> {
        let mut definitions = Vec::new();
        for item in items {
            if let SelectItem::ExprWithAlias { expr, alias } = item {
                let name = self.dialect.normalize_ident(alias);
                let node = self.dataflow.add_column(NodeKind::Anonymous, name.clone(), Vec::new());
                let shadowed_value = scope.aliases.borrow_mut().insert(name.clone(), node);
                definitions.push((name, node, shadowed_value, expr));
            }
        }
        for (name, node, shadowed_value, expr) in definitions {
            match shadowed_value {
                Some(value) => scope.aliases.borrow_mut().insert(name.clone(), value),
                None => scope.aliases.borrow_mut().remove(&name),
            };
            let value = self.analyze_expression(expr, scope)?;
            self.dataflow.add_input(node, value);
            scope.aliases.borrow_mut().insert(name, node);
        }
        Ok(())
    }

    /// Returns the name that the server assigns to a select item without an alias, if SQL can refer to that name.
    fn get_implicit_name(&self, mut expr: &Expr) -> Option<Name> {
        let derives_names = self.dialect.query.derives_column_names;
        loop {
            expr = match expr {
                Expr::Identifier(ident) if classify_word(&ident.value) == WordKind::Literal => return None,
                Expr::Identifier(ident) => return Some(self.dialect.normalize_ident(ident)),
                Expr::CompoundIdentifier(idents) => {
                    return idents.last().map(|ident| self.dialect.normalize_ident(ident));
                }
                Expr::CompoundFieldAccess { root, access_chain } => match access_chain.last()? {
                    AccessExpr::Dot(field) => field,
                    AccessExpr::Subscript(_) if derives_names => root,
                    AccessExpr::Subscript(_) => return None,
                },
                Expr::Function(function) if derives_names => {
                    return Some(self.dialect.normalize_last_part(&function.name));
                }
                Expr::Cast { expr, .. } if self.dialect.query.cast_keeps_column_name => expr,
                Expr::Nested(expr) | Expr::Collate { expr, .. } => expr,
                _ => return None,
            };
        }
    }

    /// Expands `*`, without the columns that `EXCEPT (table.column)` names.
    fn expand_wildcard(&mut self, options: &WildcardAdditionalOptions, scope: &Scope<'_, 'ast>) -> Result<Relation> {
        let mut relations = scope.visible_relations.clone();
        if options.opt_except.is_some() {
            for (item_index, item) in scope.items.iter().enumerate() {
                // After a `USING` join the indexes differ, and the joined tables have no relation of their own.
                let is_own_relation =
                    |index: &usize| relations.get(*index).is_some_and(|other| Rc::ptr_eq(other, &item.relation));
                if let Some(index) = once(item_index).chain(0..relations.len()).find(is_own_relation) {
                    relations[index] = self.exclude_qualified_columns(item, options, scope);
                }
            }
        }
        self.concatenate_relations(&relations)
    }

    /// Returns the columns of `item` that `EXCEPT` does not name with the item's qualifier. Any other qualified name is
    /// a field of a struct, whose column remains.
    fn exclude_qualified_columns(
        &mut self,
        item: &FromItem,
        options: &WildcardAdditionalOptions,
        scope: &Scope<'_, 'ast>,
    ) -> Rc<Relation> {
        let get_own_column = |name: Name| {
            let (qualifier, column) = name.rsplit_once(QUALIFIER_SEPARATOR)?;
            let owner = scope.find_item(&qualifier.replace(QUALIFIER_SEPARATOR, "."))?;
            std::ptr::eq(owner, item).then(|| Name::from(column))
        };
        let names: Vec<Name> = self.get_excluded_names(options).into_iter().filter_map(get_own_column).collect();
        if names.is_empty() {
            item.relation.clone()
        } else {
            Rc::new(item.relation.exclude_columns(&names, self.dataflow))
        }
    }

    fn get_excluded_names(&self, options: &WildcardAdditionalOptions) -> Vec<Name> {
        let except = options.opt_except.iter();
        self.dialect
            .normalize_idents(except.flat_map(|except| once(&except.first_element).chain(&except.additional_elements)))
    }

    /// Expands `(expression).*`. The expression may be the name of a table.
    fn expand_composite_value(&mut self, expr: &'ast Expr, scope: &Scope<'_, 'ast>) -> Result<Relation> {
        if let Expr::CompoundFieldAccess { root, access_chain } = expr
            && let (Expr::Nested(inner), [_]) = (&**root, &access_chain[..])
            && let Expr::Identifier(ident) = &**inner
            && let name = self.dialect.normalize_ident(ident)
            && let Some(item) = scope.find_item(&name).filter(|_| scope.is_table_reference(&name))
        {
            return Ok(Relation::clone(&item.relation));
        }
        let value = self.analyze_expression(expr, scope)?;
        Ok(Relation::from_composite_value(value, self.dataflow))
    }

    /// Expands `table.*` or `struct_column.*`.
    fn expand_qualified_wildcard(
        &mut self,
        qualifier: &'ast SelectItemQualifiedWildcardKind,
        options: &WildcardAdditionalOptions,
        scope: &Scope<'_, 'ast>,
    ) -> Result<Relation> {
        let composite_value = match qualifier {
            SelectItemQualifiedWildcardKind::ObjectName(name) => {
                let table = self.dialect.normalize_parts(name).join(".");
                if let Some(item) = scope.find_item(&table) {
                    let columns = self.exclude_qualified_columns(item, options, scope);
                    return self.concatenate_relations(&[columns]);
                }
                if !self.dialect.query.has_struct_field_access {
                    return Err(StatementError::new(format!("no table in scope is named `{table}`")));
                }
                let idents: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
                self.resolve_reference(&idents, scope)?
            }
            SelectItemQualifiedWildcardKind::Expr(expr) => self.analyze_expression(expr, scope)?,
        };
        Ok(Relation::from_composite_value(composite_value, self.dataflow))
    }

    /// Applies `EXCEPT (...)` and `REPLACE (...)` to `columns`, the expansion of a wildcard.
    fn apply_wildcard_options(
        &mut self,
        mut columns: Relation,
        options: &'ast WildcardAdditionalOptions,
        scope: &Scope<'_, 'ast>,
    ) -> Result<Relation> {
        if options.opt_except.is_some() {
            columns = columns.exclude_columns(&self.get_excluded_names(options), self.dataflow);
        }
        for item in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let value = self.analyze_expression(&item.expr, scope)?;
            columns.replace_value(self.dialect.normalize_ident(&item.column_name), value);
        }
        Ok(columns)
    }
}
