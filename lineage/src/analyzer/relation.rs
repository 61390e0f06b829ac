//! The ordered columns of a table or query, some of which may be unknown.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::iter::once;
use std::ops::Range;

use super::dataflow::{DataFlow, NodeId, NodeKind, OpenSet, OpenSetId};
use crate::limits::MAX_QUERY_COLUMNS;
use crate::model::Name;
use crate::parser::error::{Result, StatementError};

/// A relation with more fields than this builds a hash index for lookups by name.
const MAX_LINEAR_SEARCH_FIELDS: usize = 16;

/// A column whose name is known.
#[derive(Clone)]
pub(super) struct Field {
    pub name: Name,
    pub value: NodeId,
}

impl Field {
    pub fn new(name: Name, value: NodeId) -> Self {
        Self { name, value }
    }
}

/// Returns the name of the unnamed select item at `index`.
pub(super) fn generate_column_name(index: usize) -> Name {
    format!("_c{index}").into()
}

/// Columns whose names and number are unknown.
#[derive(Clone)]
pub(super) struct UnknownColumns {
    pub set: OpenSetId,
    /// The fields that are at unknown positions among these columns. The fields before the range have known positions
    /// from the start of the relation, and the fields after it have known positions from the end.
    unordered_fields: Range<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Relation {
    fields: Vec<Field>,
    pub unknown_columns: Option<UnknownColumns>,
    /// Built on first use, and cleared whenever `fields` changes.
    values_by_name: OnceCell<HashMap<Name, Vec<NodeId>>>,
}

impl Relation {
    pub fn new(fields: Vec<Field>, unknown_columns: Option<UnknownColumns>) -> Self {
        Self { fields, unknown_columns, values_by_name: OnceCell::new() }
    }

    /// Creates a relation in which `fields` are at unknown positions among the columns of `set`.
    pub fn from_unordered(fields: Vec<Field>, set: OpenSetId) -> Self {
        let unordered_fields = 0..fields.len();
        Self::new(fields, Some(UnknownColumns { set, unordered_fields }))
    }

    /// Creates a relation of unknown columns that are all computed from `value`, such as the fields of a struct.
    pub fn from_composite_value(value: NodeId, dataflow: &mut DataFlow) -> Self {
        let set = dataflow.add_open_set(OpenSet { common_inputs: vec![value], ..OpenSet::default() });
        Self::from_unordered(Vec::new(), set)
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn get_field_names(&self) -> Vec<Name> {
        self.fields.iter().map(|field| field.name.clone()).collect()
    }

    pub fn has_field(&self, name: &Name) -> bool {
        self.fields.iter().any(|field| field.name == *name)
    }

    /// Returns true if `fields` contains every column.
    pub fn is_fully_known(&self) -> bool {
        self.unknown_columns.is_none()
    }

    pub fn push_field(&mut self, name: Name, value: NodeId) {
        self.values_by_name.take();
        self.fields.push(Field { name, value });
    }

    /// Appends the columns of `other`. Fails if a column limit is exceeded.
    pub fn append_columns(&mut self, other: &Self, dataflow: &mut DataFlow) -> Result<()> {
        let offset = self.fields.len();
        if offset + other.fields.len() > MAX_QUERY_COLUMNS {
            return Err(StatementError::new(format!("a query has too many columns: the limit is {MAX_QUERY_COLUMNS}")));
        }
        self.values_by_name.take();
        self.fields.extend_from_slice(&other.fields);
        if let Some(appended) = &other.unknown_columns {
            let end = offset + appended.unordered_fields.end;
            let (set, start) = match self.unknown_columns.take() {
                None => (appended.set, offset + appended.unordered_fields.start),
                Some(existing) => {
                    let merged = OpenSet { candidate_sets: vec![existing.set, appended.set], ..OpenSet::default() };
                    (dataflow.add_open_set(merged), existing.unordered_fields.start)
                }
            };
            self.unknown_columns = Some(UnknownColumns { set, unordered_fields: start..end });
        }
        dataflow.count_copied_columns(other.fields.len())
    }

    /// Appends the value of each field named `name` to `values`.
    pub fn collect_field_values(&self, name: &Name, values: &mut Vec<NodeId>) {
        if self.fields.len() <= MAX_LINEAR_SEARCH_FIELDS {
            return values.extend(self.fields.iter().filter(|field| field.name == *name).map(|field| field.value));
        }
        let values_by_name = self.values_by_name.get_or_init(|| {
            let mut values_by_name = HashMap::<Name, Vec<NodeId>>::new();
            for field in &self.fields {
                values_by_name.entry(field.name.clone()).or_default().push(field.value);
            }
            values_by_name
        });
        values.extend(values_by_name.get(name).into_iter().flatten());
    }

    /// Finds the column `name` in any of `relations`. In valid SQL only one of them has it, so a matching field rules
    /// out the unknown columns of all relations.
    pub fn find_column_in_any<'r>(
        relations: impl Iterator<Item = &'r Self> + Clone,
        name: &Name,
        dataflow: &mut DataFlow,
    ) -> Option<NodeId> {
        let mut candidates = Vec::new();
        relations.clone().for_each(|relation| relation.collect_field_values(name, &mut candidates));
        if candidates.is_empty() {
            let unknown_columns = relations.filter_map(|relation| relation.unknown_columns.as_ref());
            candidates.extend(unknown_columns.filter_map(|unknown| dataflow.get_open_column(unknown.set, name)));
        }
        dataflow.combine_alternatives(candidates)
    }

    pub fn find_column(&self, name: &Name, dataflow: &mut DataFlow) -> Option<NodeId> {
        Self::find_column_in_any(once(self), name, dataflow)
    }

    /// Returns the value of each field, followed by the wildcard of the unknown columns if there are any.
    pub fn get_all_values(&self, dataflow: &mut DataFlow) -> Vec<NodeId> {
        let wildcard = self.unknown_columns.as_ref().map(|unknown| dataflow.get_wildcard(unknown.set));
        iter_values(&self.fields).chain(wildcard).collect()
    }

    /// Returns a copy without the columns in `names`.
    pub fn exclude_columns(&self, names: &[Name], dataflow: &mut DataFlow) -> Self {
        let is_retained = |field: &&Field| !names.contains(&field.name);
        let map_index = |index: usize| self.fields[..index].iter().filter(is_retained).count();
        let unknown_columns = self.unknown_columns.as_ref().map(|UnknownColumns { set, unordered_fields }| {
            let filtered = OpenSet { input_sets: vec![*set], excluded_names: names.to_vec(), ..OpenSet::default() };
            UnknownColumns {
                set: dataflow.add_open_set(filtered),
                unordered_fields: map_index(unordered_fields.start)..map_index(unordered_fields.end),
            }
        });
        Self::new(self.fields.iter().filter(is_retained).cloned().collect(), unknown_columns)
    }

    /// Sets the value of the column `name` and keeps its position. Does nothing if the relation cannot have that
    /// column.
    pub fn replace_value(&mut self, name: Name, value: NodeId) {
        self.values_by_name.take();
        match (self.fields.iter_mut().find(|field| field.name == name), &mut self.unknown_columns) {
            (Some(field), _) => field.value = value,
            (None, Some(unknown)) => {
                self.fields.insert(unknown.unordered_fields.end, Field { name, value });
                unknown.unordered_fields.end += 1;
            }
            (None, None) => {}
        }
    }

    /// Returns the indexes of the fields at unknown positions. For a fully known relation, the range is empty and at
    /// the end.
    fn get_unordered_range(&self) -> Range<usize> {
        let field_count = self.fields.len();
        self.unknown_columns.as_ref().map_or(field_count..field_count, |unknown| unknown.unordered_fields.clone())
    }

    /// Returns the values by position, assuming that the relation has `column_count` columns. A fully known relation
    /// returns fewer values if it has fewer columns.
    pub fn get_values_by_position(&self, column_count: usize, dataflow: &mut DataFlow) -> Vec<NodeId> {
        let unordered = self.get_unordered_range();
        let mut values: Vec<NodeId> = iter_values(&self.fields[..unordered.start]).collect();
        if let Some(unknown) = &self.unknown_columns {
            let trailing_fields = &self.fields[unordered.end..];
            let candidates = iter_values(&self.fields[unordered]).chain([dataflow.get_wildcard(unknown.set)]).collect();
            let trailing_start = column_count.saturating_sub(trailing_fields.len()).max(values.len());
            values.resize(trailing_start, dataflow.add_ambiguous_value(candidates));
            values.extend(iter_values(trailing_fields));
        }
        values.truncate(column_count);
        values
    }

    /// Returns a copy whose first columns are renamed to `names`, as by the column list of a table alias.
    pub fn rename_leading_columns(&self, names: Vec<Name>, dataflow: &mut DataFlow) -> Self {
        if names.len() <= self.get_unordered_range().start || self.is_fully_known() {
            let mut fields = self.fields.clone();
            fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name);
            return Self::new(fields, self.unknown_columns.clone());
        }
        let values = self.get_values_by_position(names.len(), dataflow);
        Self::new(zip_fields(names, values), None)
    }

    /// Returns a copy whose last columns are renamed to `names`. A name that falls on an unknown position is matched,
    /// ambiguously, to the column of the same name.
    pub fn rename_trailing_columns(&self, names: &[Name], dataflow: &mut DataFlow) -> Self {
        let mut fields = self.fields.clone();
        let trailing_count =
            fields.len() - self.unknown_columns.as_ref().map_or(0, |unknown| unknown.unordered_fields.end);
        let (unordered_names, trailing_names) = names.split_at(names.len().saturating_sub(trailing_count));
        for (index, field) in fields.iter_mut().enumerate().filter(|(_, field)| trailing_names.contains(&field.name)) {
            field.name = generate_column_name(index);
        }
        fields.iter_mut().rev().zip(trailing_names.iter().rev()).for_each(|(field, name)| field.name = name.clone());
        let mut renamed = Self::new(fields, self.unknown_columns.clone());
        for name in unordered_names {
            if let Some(value) = self.find_column(name, dataflow) {
                renamed.replace_value(name.clone(), dataflow.add_ambiguous_value(vec![value]));
            }
        }
        renamed
    }

    /// Returns a copy in which each column is a new node of `kind`, with the original value as its input.
    pub fn wrap_columns(&self, kind: &NodeKind, dataflow: &mut DataFlow) -> Self {
        let wrap_field = |Field { name, value }: &Field| {
            Field::new(name.clone(), dataflow.add_column(kind.clone(), name.clone(), vec![*value]))
        };
        let fields = self.fields.iter().map(wrap_field).collect();
        let unknown_columns = self.unknown_columns.as_ref().map(|unknown| {
            let wrapper = OpenSet { kind: kind.clone(), input_sets: vec![unknown.set], ..OpenSet::default() };
            UnknownColumns { set: dataflow.add_open_set(wrapper), unordered_fields: unknown.unordered_fields.clone() }
        });
        Self::new(fields, unknown_columns)
    }

    /// Adds the columns of `operand`, an operand of a set operation, as inputs of this relation's columns, by position.
    /// `self` must be a result of [`Self::wrap_columns`], because its nodes are modified.
    pub fn add_set_operand(&self, operand: &Self, dataflow: &mut DataFlow) {
        let Some(unknown) = &self.unknown_columns else {
            let values = operand.get_values_by_position(self.fields.len(), dataflow);
            return self.fields.iter().zip(values).for_each(|(field, value)| dataflow.add_input(field.value, value));
        };
        let operand_unordered = operand.get_unordered_range();
        let leading_count = unknown.unordered_fields.start.min(operand_unordered.start);
        let operand_trailing_start = if operand.is_fully_known() { leading_count } else { operand_unordered.end };
        let trailing_count =
            (self.fields.len() - unknown.unordered_fields.end).min(operand.fields.len() - operand_trailing_start);
        let (middle_end, operand_middle_end) =
            (self.fields.len() - trailing_count, operand.fields.len() - trailing_count);
        let leading_pairs = self.fields[..leading_count].iter().zip(&operand.fields);
        let trailing_pairs = self.fields[middle_end..].iter().zip(&operand.fields[operand_middle_end..]);
        for (field, operand_field) in leading_pairs.chain(trailing_pairs) {
            dataflow.add_input(field.value, operand_field.value);
        }
        // The middle columns cannot be aligned, so each may come from any middle column of the operand.
        let mut candidates: Vec<NodeId> = iter_values(&operand.fields[leading_count..operand_middle_end]).collect();
        let any_field = dataflow.add_ambiguous_value(candidates.clone());
        dataflow.get_open_set_mut(unknown.set).common_inputs.push(any_field);
        if let Some(operand_unknown) = &operand.unknown_columns {
            dataflow.get_open_set_mut(unknown.set).candidate_sets.push(operand_unknown.set);
            candidates.push(dataflow.get_wildcard(operand_unknown.set));
        }
        let any_column = dataflow.add_ambiguous_value(candidates);
        self.fields[leading_count..middle_end].iter().for_each(|field| dataflow.add_input(field.value, any_column));
    }
}

fn iter_values(fields: &[Field]) -> impl Iterator<Item = NodeId> {
    fields.iter().map(|field| field.value)
}

/// Pairs `names` with `values` by position, up to the length of the shorter list.
pub(super) fn zip_fields(names: Vec<Name>, values: Vec<NodeId>) -> Vec<Field> {
    names.into_iter().zip(values).map(|(name, value)| Field { name, value }).collect()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::analyzer::dataflow::Boundary;

    /// Builds the relation of `SELECT columns FROM table`, where `columns` is separated by spaces and may include `*`.
    fn build_relation(table: &str, columns: &str, dataflow: &mut DataFlow) -> Relation {
        let set = dataflow.add_open_set(OpenSet { kind: NodeKind::Original(table.into()), ..OpenSet::default() });
        let mut relation = Relation::default();
        for name in columns.split(' ').map(Name::from) {
            match &*name {
                "*" => relation.append_columns(&Relation::from_unordered(Vec::new(), set), dataflow).unwrap(),
                _ => relation.push_field(name.clone(), dataflow.get_open_column(set, &name).unwrap()),
            }
        }
        relation
    }

    /// Formats the sources of each position, with `?` after an ambiguous source.
    fn format_positions(relation: &Relation, column_count: usize, dataflow: &mut DataFlow) -> Vec<String> {
        let values = relation.get_values_by_position(column_count, dataflow);
        dataflow.link_pending_columns().unwrap();
        let format_value = |value| {
            let sources = dataflow.find_sources(value, Boundary::RootTables).into_iter().map(|source| {
                format!("{}{}", dataflow.get_column(source.id).unwrap(), if source.is_ambiguous { "?" } else { "" })
            });
            sources.sorted().join(" ")
        };
        values.into_iter().map(format_value).collect()
    }

    #[test]
    fn field_between_two_wildcards_has_no_known_position() {
        let dataflow = &mut DataFlow::new();
        let relation = build_relation("s", "a * b * c", dataflow);
        assert_eq!(format_positions(&relation, 4, dataflow), ["s.a", "s.*? s.b?", "s.*? s.b?", "s.c"]);
    }

    #[test]
    fn excluding_a_column_keeps_the_other_positions() {
        let dataflow = &mut DataFlow::new();
        let relation = build_relation("s", "a b * c", dataflow).exclude_columns(&["a".into()], dataflow);
        assert_eq!(format_positions(&relation, 3, dataflow), ["s.b", "s.*?", "s.c"]);
        assert_eq!(relation.find_column(&"a".into(), dataflow), None);
    }

    #[test]
    fn set_operands_are_aligned_from_both_ends() {
        let dataflow = &mut DataFlow::new();
        let result = build_relation("s", "a * b", dataflow).wrap_columns(&NodeKind::Anonymous, dataflow);
        result.add_set_operand(&build_relation("u", "x y z", dataflow), dataflow);
        assert_eq!(format_positions(&result, 3, dataflow), ["s.a u.x", "s.*? u.y?", "s.b u.z"]);
    }
}
