//! Tracks the state of each table during a script, so that a statement reads the values that earlier statements wrote.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::dataflow::{Boundary, DataFlow, NodeId, NodeKind, OpenSet, OpenSetId};
use super::relation::{Field, Relation};
use crate::catalog::Catalog;
use crate::model::Name;

/// The values that one statement writes to the columns of a table.
pub(super) struct TableWrite {
    pub table: Name,
    pub fields: Vec<Field>,
    /// Columns with unknown names, each of which is written to the table's column of the same name.
    pub unknown_columns: Option<OpenSetId>,
    /// True if whole rows are loaded from a query. Later reads then resolve to the written values only, not also to the
    /// table's original values.
    pub is_row_load: bool,
}

impl TableWrite {
    /// Creates a write that assigns `fields` and keeps the table's original values, as `UPDATE` does.
    pub fn from_assignments(table: Name, fields: Vec<Field>) -> Self {
        Self { table, fields, unknown_columns: None, is_row_load: false }
    }
}

#[derive(Default)]
struct WrittenColumn {
    values: Vec<NodeId>,
    /// True if any write to the column had [`TableWrite::is_row_load`] set.
    has_row_load: bool,
}

#[derive(Default)]
struct TableState {
    /// The column list from the catalog or from `CREATE`, if known.
    columns: Option<Vec<Name>>,
    is_created_by_script: bool,
    is_temporary: bool,
    written_columns: BTreeMap<Name, WrittenColumn>,
    /// The [`TableWrite::unknown_columns`] of each write.
    written_sets: Vec<OpenSetId>,
    /// The columns as they were before the script. All reads share this set, so each column has one node.
    original_set: Option<OpenSetId>,
    cached_relation: Option<Rc<Relation>>,
}

/// The tables that the script has referenced so far.
pub(super) struct Tables<'catalog> {
    catalog: Option<&'catalog Catalog>,
    states: HashMap<Name, TableState>,
}

impl<'catalog> Tables<'catalog> {
    pub fn new(catalog: Option<&'catalog Catalog>) -> Self {
        Self { catalog, states: HashMap::new() }
    }

    /// Returns the state of `table`, initializing it from the catalog on the first reference.
    fn get_state(&mut self, table: &Name) -> &mut TableState {
        self.states.entry(table.clone()).or_insert_with(|| TableState {
            columns: self.catalog.and_then(|catalog| catalog.get_columns(table)).map(<[Name]>::to_vec),
            ..TableState::default()
        })
    }

    /// Returns the state of `table`, and invalidates its cached relation.
    fn get_state_for_update(&mut self, table: &Name) -> &mut TableState {
        let state = self.get_state(table);
        state.cached_relation = None;
        state
    }

    pub fn mark_referenced(&mut self, table: &Name) {
        self.get_state(table);
    }

    pub fn is_referenced(&self, table: &str) -> bool {
        self.states.contains_key(table)
    }

    pub fn is_temporary(&self, table: &str) -> bool {
        self.states.get(table).is_some_and(|state| state.is_temporary)
    }

    /// Returns the column list of `table` if it is known, and marks the table as referenced.
    pub fn get_columns(&mut self, table: &Name) -> Option<Vec<Name>> {
        self.get_state(table).columns.clone()
    }

    pub fn create_table(&mut self, table: &Name, columns: Option<Vec<Name>>, is_temporary: bool) {
        self.truncate_table(table);
        let state = self.get_state(table);
        state.columns = columns;
        state.is_created_by_script = true;
        state.is_temporary = is_temporary;
    }

    pub fn truncate_table(&mut self, table: &Name) {
        let state = self.get_state_for_update(table);
        state.written_columns.clear();
        state.written_sets.clear();
    }

    pub fn invalidate_columns(&mut self, table: &Name) {
        self.get_state_for_update(table).columns = None;
    }

    pub fn drop_table(&mut self, table: &Name) {
        self.states.remove(table);
    }

    pub fn record_write(&mut self, write: TableWrite) {
        let state = self.get_state_for_update(&write.table);
        state.written_sets.extend(write.unknown_columns);
        for Field { name, value } in write.fields {
            let column = state.written_columns.entry(name).or_default();
            column.values.push(value);
            column.has_row_load |= write.is_row_load;
        }
    }

    /// Returns the name and columns of each table that the script created with a known column list.
    pub fn into_created_tables(self) -> Vec<(Name, Vec<Name>)> {
        let created_tables = self.states.into_iter().filter(|(_, state)| state.is_created_by_script);
        created_tables.filter_map(|(table, state)| Some((table, state.columns?))).collect()
    }

    /// Returns the value of `column` from before the script, even if the table's column list does not include it.
    pub fn get_original_column(&mut self, table: &Name, column: &Name, dataflow: &mut DataFlow) -> Option<NodeId> {
        let original_set = self.get_state(table).get_original_set(table, dataflow);
        dataflow.get_open_column(original_set, column)
    }

    /// Returns the current columns of `table`.
    pub fn get_relation(&mut self, table: &Name, dataflow: &mut DataFlow) -> Rc<Relation> {
        let state = self.get_state(table);
        let relation = state.cached_relation.take().unwrap_or_else(|| Rc::new(state.build_relation(table, dataflow)));
        state.cached_relation.insert(relation).clone()
    }
}

impl TableState {
    fn get_original_set(&mut self, table: &Name, dataflow: &mut DataFlow) -> OpenSetId {
        *self.original_set.get_or_insert_with(|| {
            dataflow.add_open_set(OpenSet { kind: NodeKind::Original(table.clone()), ..OpenSet::default() })
        })
    }

    fn build_relation(&mut self, table: &Name, dataflow: &mut DataFlow) -> Relation {
        let kind = NodeKind::Written { table: table.clone(), is_temporary: self.is_temporary };
        let original_set = self.get_original_set(table, dataflow);
        // Supplies the columns that were not written by name.
        let fallback_set = if self.written_sets.is_empty() {
            original_set
        } else {
            let input_sets = self.written_sets.clone();
            dataflow.add_open_set(OpenSet { kind: kind.clone(), input_sets, ..OpenSet::default() })
        };
        let names = self.columns.clone().unwrap_or_else(|| self.written_columns.keys().cloned().collect());
        let mut fields = Vec::with_capacity(names.len());
        for name in names {
            let Some(column) = self.written_columns.get_mut(&name) else {
                fields.extend(dataflow.get_open_column(fallback_set, &name).map(|value| Field { name, value }));
                continue;
            };
            let mut inputs = vec![column.merge_values(dataflow, self.is_temporary)];
            inputs.extend(self.written_sets.iter().filter_map(|&set| dataflow.get_open_column(set, &name)));
            if !column.has_row_load && self.written_sets.is_empty() {
                inputs.extend(dataflow.get_open_column(original_set, &name));
            }
            fields.push(Field::new(name.clone(), dataflow.add_column(kind.clone(), name, inputs)));
        }
        match self.columns {
            Some(_) => Relation::new(fields, None),
            None => Relation::from_unordered(fields, fallback_set),
        }
    }
}

impl WrittenColumn {
    /// Replaces `values` with one node and caches its sources, so that later reads do not traverse each write again.
    fn merge_values(&mut self, dataflow: &mut DataFlow, is_temporary: bool) -> NodeId {
        let has_several_values = self.values.len() > 1;
        let value = dataflow.combine_values(std::mem::take(&mut self.values));
        if has_several_values {
            dataflow.find_sources(value, Boundary::RootTables);
            // A `PermanentTables` traversal stops at a permanent table, so a cache entry for such a table would never
            // be used, and would grow with every write that reads the table.
            if is_temporary {
                dataflow.find_sources(value, Boundary::PermanentTables);
            }
        }
        self.values.push(value);
        value
    }
}
