//! The state of the analysis of one statement, and the effects that it produces.

use std::collections::HashMap;
use std::rc::Rc;

use sqlparser::ast::Expr;

use super::dataflow::DataFlow;
use super::edges::LayerCollector;
use super::relation::Relation;
use super::tables::{TableWrite, Tables};
use crate::dialect::spec::DialectSpec;
use crate::model::Name;

/// A change to the script's state, which is applied after the whole statement has been analyzed.
pub(super) enum Effect {
    Write(TableWrite),
    /// The rows of a standalone query. They are written to `AnalysisOptions::target_table` if that is set.
    ReturnRows(TableWrite),
    Create {
        table: Name,
        /// `None` if the column list is unknown.
        columns: Option<Vec<Name>>,
        is_temporary: bool,
    },
    Truncate(Name),
    /// Adds or removes rows without changing the sources of any column.
    ModifyRows(Name),
    InvalidateColumns(Name),
    Drop(Name),
    UseSchema(Name),
}

/// Analyzes one statement. `'script` borrows the script's state, and `'ast` the statement's syntax tree.
pub(super) struct Analyzer<'script, 'catalog, 'ast> {
    pub dialect: &'static DialectSpec,
    /// The schema selected by the latest `USE` statement.
    pub current_schema: Option<&'script str>,
    pub dataflow: &'script mut DataFlow,
    pub tables: &'script mut Tables<'catalog>,
    pub layers: &'script mut LayerCollector,
    /// The CTEs in scope. The last entry for a name shadows the earlier ones.
    pub ctes: HashMap<Name, Vec<Rc<Relation>>>,
    /// The `WITH expression AS name` definitions in scope. The last entry for a name shadows the earlier ones.
    pub named_expressions: HashMap<Name, Vec<&'ast Expr>>,
    pub read_tables: Vec<Name>,
    pub effects: Vec<Effect>,
    pub has_merge: bool,
}
