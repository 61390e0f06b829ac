//! Adds the tables, subqueries and joins of a `FROM` clause to a scope.

use std::rc::Rc;

use sqlparser::ast::{Ident, Join, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableWithJoins};

use super::relation::Relation;
use super::scope::{FromItem, Scope};
use super::stack::ensure_sufficient_stack;
use super::state::Analyzer;
use crate::model::Name;
use crate::parser::error::Result;
use crate::parser::rewrite::markers::ARRAY_JOIN_ALIAS;

/// The name of a `FROM` item without an alias. No identifier is equal to it.
const ANONYMOUS_ITEM_NAME: &str = "\0";
/// The name of a subquery without an alias in intermediate edges.
const DEFAULT_SUBQUERY_NAME: &str = "subquery";

/// Determines which operands of a join supply its result columns.
#[derive(Clone, Copy)]
enum JoinKind {
    /// Both operands. A `USING` column comes from the left operand.
    InnerOrLeft,
    /// Both operands. A `USING` column comes from the right operand.
    Right,
    /// Both operands. A `USING` column comes from both.
    Full,
    /// Only the left operand. Includes anti joins.
    LeftSemi,
    /// Only the right operand. Includes anti joins.
    RightSemi,
}

fn classify_join(operator: &JoinOperator) -> (JoinKind, &JoinConstraint) {
    match operator {
        JoinOperator::Join(constraint)
        | JoinOperator::Inner(constraint)
        | JoinOperator::Left(constraint)
        | JoinOperator::LeftOuter(constraint)
        | JoinOperator::CrossJoin(constraint)
        | JoinOperator::StraightJoin(constraint)
        | JoinOperator::AsOf { constraint, .. } => (JoinKind::InnerOrLeft, constraint),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (JoinKind::Right, constraint),
        JoinOperator::FullOuter(constraint) => (JoinKind::Full, constraint),
        JoinOperator::Semi(constraint)
        | JoinOperator::LeftSemi(constraint)
        | JoinOperator::Anti(constraint)
        | JoinOperator::LeftAnti(constraint) => (JoinKind::LeftSemi, constraint),
        JoinOperator::RightSemi(constraint) | JoinOperator::RightAnti(constraint) => (JoinKind::RightSemi, constraint),
        JoinOperator::CrossApply
        | JoinOperator::OuterApply
        | JoinOperator::ArrayJoin
        | JoinOperator::LeftArrayJoin
        | JoinOperator::InnerArrayJoin => (JoinKind::InnerOrLeft, &JoinConstraint::None),
    }
}

impl<'ast> Analyzer<'_, '_, 'ast> {
    pub(super) fn add_from_clause(
        &mut self,
        tables: &'ast [TableWithJoins],
        scope: &mut Scope<'_, 'ast>,
    ) -> Result<()> {
        for table in tables {
            let left_start = scope.visible_relations.len();
            self.add_table_factor(&table.relation, false, scope)?;
            for join in &table.joins {
                self.add_join(join, left_start, scope)?;
            }
        }
        Ok(())
    }

    /// Adds `join`, whose left operand is `scope.visible_relations[left_start..]`.
    fn add_join(&mut self, join: &'ast Join, left_start: usize, scope: &mut Scope<'_, 'ast>) -> Result<()> {
        let (kind, constraint) = classify_join(&join.join_operator);
        let right_start = scope.visible_relations.len();
        let is_lateral = matches!(join.join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply);
        self.add_table_factor(&join.relation, is_lateral, scope)?;
        match (constraint, kind) {
            (JoinConstraint::On(condition), _) => self.analyze_filters([condition], scope)?,
            (JoinConstraint::None, _) | (_, JoinKind::LeftSemi | JoinKind::RightSemi) => {}
            _ => {
                let right = self.concatenate_relations(&scope.visible_relations.split_off(right_start))?;
                let left = self.concatenate_relations(&scope.visible_relations.split_off(left_start))?;
                scope.visible_relations.push(Rc::new(self.merge_join_columns(&left, &right, constraint, kind)?));
            }
        }
        match kind {
            JoinKind::LeftSemi => scope.visible_relations.truncate(right_start),
            JoinKind::RightSemi => drop(scope.visible_relations.drain(left_start..right_start)),
            JoinKind::InnerOrLeft | JoinKind::Right | JoinKind::Full => {}
        }
        Ok(())
    }

    /// Returns one relation with the columns of all `relations`, in order.
    pub(super) fn concatenate_relations(&mut self, relations: &[Rc<Relation>]) -> Result<Relation> {
        let mut concatenated = Relation::default();
        relations.iter().try_for_each(|relation| concatenated.append_columns(relation, self.dataflow))?;
        Ok(concatenated)
    }

    /// Returns the columns of a `USING` or `NATURAL` join, in which each join column appears once.
    fn merge_join_columns(
        &mut self,
        left: &Relation,
        right: &Relation,
        constraint: &JoinConstraint,
        kind: JoinKind,
    ) -> Result<Relation> {
        let join_columns: Vec<Name> = match constraint {
            JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                names.iter().map(|name| self.dialect.normalize_last_part(name)).collect()
            }
            _ => left.get_field_names().into_iter().filter(|name| right.has_field(name)).collect(),
        };
        let source_operands: &[&Relation] = match kind {
            JoinKind::InnerOrLeft | JoinKind::LeftSemi => &[left],
            JoinKind::Right | JoinKind::RightSemi => &[right],
            JoinKind::Full => &[left, right],
        };
        let keeps_order = self.dialect.query.using_keeps_column_order;
        let mut merged = if keeps_order { left.clone() } else { Relation::default() };
        for name in &join_columns {
            let values =
                source_operands.iter().filter_map(|operand| operand.find_column(name, self.dataflow)).collect();
            let value = self.dataflow.combine_values(values);
            if keeps_order { merged.replace_value(name.clone(), value) } else { merged.push_field(name.clone(), value) }
        }
        if !keeps_order {
            merged.append_columns(&left.exclude_columns(&join_columns, self.dataflow), self.dataflow)?;
        }
        merged.append_columns(&right.exclude_columns(&join_columns, self.dataflow), self.dataflow)?;
        Ok(merged)
    }

    /// Adds one `FROM` item. If `is_lateral` is set, a subquery may refer to the earlier items of `scope`.
    pub(super) fn add_table_factor(
        &mut self,
        factor: &'ast TableFactor,
        is_lateral: bool,
        scope: &mut Scope<'_, 'ast>,
    ) -> Result<()> {
        let (mut item, alias) = match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                (self.resolve_relation(&self.dialect.normalize_parts(name)), alias)
            }
            TableFactor::Derived { subquery, alias: Some(alias), .. } if alias.name.value == ARRAY_JOIN_ALIAS => {
                let elements = self.analyze_query(subquery, Some(scope))?;
                scope.aliases.get_mut().extend(elements.fields().iter().map(|field| (field.name.clone(), field.value)));
                return Ok(());
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let outer = if is_lateral || *lateral { Some(&*scope) } else { scope.parent };
                let relation = self.analyze_query(subquery, outer)?;
                let default_name = Ident::new(DEFAULT_SUBQUERY_NAME);
                let name = alias.as_ref().map_or(&default_name, |alias| &alias.name);
                let relation = self.build_intermediate_relation(&relation, alias.as_ref(), name);
                scope.add_item(self.build_derived_item(relation, alias.as_ref()));
                return Ok(());
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let start = scope.visible_relations.len();
                ensure_sufficient_stack(|| self.add_from_clause(std::slice::from_ref(table_with_joins), scope))?;
                if alias.is_none() {
                    return Ok(());
                }
                let relation = self.concatenate_relations(&scope.visible_relations.split_off(start))?;
                (self.build_derived_item(relation, None), alias)
            }
            TableFactor::Pivot { table, aggregate_functions, value_column, value_source, alias, .. } => {
                let relation = self.analyze_pivot(table, aggregate_functions, value_column, value_source, scope)?;
                (self.build_derived_item(relation, None), alias)
            }
            TableFactor::Unpivot { table, value, name, columns, alias, .. } => {
                let relation = self.analyze_unpivot(table, value, name, columns, scope)?;
                (self.build_derived_item(relation, None), alias)
            }
            _ => {
                let item = self.analyze_table_function(factor, scope)?;
                scope.add_item(item);
                return Ok(());
            }
        };
        if let Some(alias) = alias {
            item.name = self.dialect.normalize_ident(&alias.name);
            if !alias.columns.is_empty() {
                let names = self.get_alias_columns(Some(alias));
                item.relation = Rc::new(item.relation.rename_leading_columns(names, self.dataflow));
            }
        }
        scope.add_item(item);
        Ok(())
    }

    /// Builds a `FROM` item that is not a table. Only the name of `alias` is applied, not its column list.
    pub(super) fn build_derived_item(&self, relation: Relation, alias: Option<&TableAlias>) -> FromItem {
        let name = alias.map_or_else(|| ANONYMOUS_ITEM_NAME.into(), |alias| self.dialect.normalize_ident(&alias.name));
        FromItem { name, table: None, relation: Rc::new(relation) }
    }
}
