//! Analyzes the statements of a script in order, and applies their effects to the script's tables and edges.

use std::collections::{HashMap, HashSet};

use sqlparser::tokenizer::Location;

use super::dataflow::{Boundary, DataFlow, NodeId, NodeKind, SourceNode};
use super::edges::{EdgeSet, LayerCollector};
use super::options::AnalysisOptions;
use super::relation::Field;
use super::stack::{run_on_shared_stack, run_on_statement_stack};
use super::state::{Analyzer, Effect};
use super::tables::{TableWrite, Tables};
use crate::dialect::spec::DialectSpec;
use crate::model::{Column, Diagnostic, Lineage, Name, WILDCARD};
use crate::parser::action::Action;
use crate::parser::error::{Result, StatementError};
use crate::parser::split::visit_statements;
use crate::parser::statement::parse_statement;

/// Diagnostics are truncated to this length, because they can quote arbitrarily long tokens.
const MAX_MESSAGE_CHARS: usize = 200;

pub(super) struct ScriptAnalyzer<'a> {
    dialect: &'static DialectSpec,
    options: AnalysisOptions<'a>,
    /// The schema selected by the latest `USE` statement.
    current_schema: Option<Name>,
    dataflow: DataFlow,
    tables: Tables<'a>,
    layers: LayerCollector,
    root_edges: EdgeSet,
    direct_edges: EdgeSet,
    /// The unresolved column references that already have a diagnostic.
    reported_references: HashSet<NodeId>,
    /// The result so far, except for its edges.
    lineage: Lineage,
    statement_number: usize,
    statement_start: Location,
    /// True if the current statement is a `MERGE`, or loads the rows of a query.
    is_loading_rows: bool,
}

impl<'a> ScriptAnalyzer<'a> {
    pub fn analyze_script(sql: &str, dialect: &'static DialectSpec, options: AnalysisOptions<'a>) -> Self {
        let mut script = Self {
            dialect,
            options,
            current_schema: None,
            dataflow: DataFlow::new(),
            tables: Tables::new(options.catalog),
            layers: LayerCollector::default(),
            root_edges: EdgeSet::default(),
            direct_edges: EdgeSet::default(),
            reported_references: HashSet::new(),
            lineage: Lineage {
                source_default_schema: dialect.default_schema,
                target_default_schema: dialect.default_schema,
                ..Lineage::default()
            },
            statement_number: 0,
            statement_start: Location::empty(),
            is_loading_rows: false,
        };
        run_on_shared_stack(|| script.analyze_statements(sql));
        script
    }

    pub fn into_lineage(self) -> Lineage {
        Lineage {
            root_edges: self.root_edges.into_edges(),
            direct_edges: self.direct_edges.into_edges(),
            intermediate_edges: self.layers.into_edges(),
            ..self.lineage
        }
    }

    /// Returns the name and columns of each table that the script created, and the script's diagnostics.
    pub fn into_created_tables(self) -> (Vec<(Name, Vec<Name>)>, Vec<Diagnostic>) {
        (self.tables.into_created_tables(), self.lineage.diagnostics)
    }

    fn analyze_statements(&mut self, sql: &str) {
        visit_statements(sql, self.dialect, |start, tokens| {
            self.statement_number += 1;
            self.statement_start = start;
            let result = tokens.and_then(|tokens| {
                run_on_statement_stack(tokens.len(), || self.analyze_actions(&parse_statement(tokens, self.dialect)?))
            });
            if let Err(error) = result {
                self.add_diagnostic(error);
            }
        });
    }

    fn add_diagnostic(&mut self, StatementError { message, location }: StatementError) {
        // Synthesized tokens are on line 0.
        let Location { line, column } = location.filter(|location| location.line > 0).unwrap_or(self.statement_start);
        let message = message.chars().take(MAX_MESSAGE_CHARS).collect();
        self.lineage.diagnostics.push(Diagnostic { statement_number: self.statement_number, line, column, message });
    }

    /// Analyzes the actions of one statement. All of them read the tables as they were before the statement, except
    /// that each rename takes effect before the next action.
    fn analyze_actions(&mut self, actions: &[Action]) -> Result<()> {
        for batch in actions.chunk_by(|previous, _| !matches!(previous, Action::Rename { .. })) {
            let mut analyzer = Analyzer {
                dialect: self.dialect,
                current_schema: self.current_schema.as_deref(),
                dataflow: &mut self.dataflow,
                tables: &mut self.tables,
                layers: &mut self.layers,
                ctes: HashMap::new(),
                named_expressions: HashMap::new(),
                read_tables: Vec::new(),
                effects: Vec::new(),
                has_merge: false,
            };
            batch.iter().try_for_each(|action| analyzer.analyze_action(action))?;
            let Analyzer { read_tables, effects, has_merge, .. } = analyzer;
            self.is_loading_rows =
                has_merge || effects.iter().any(|effect| matches!(effect, Effect::Write(write) if write.is_row_load));
            self.lineage.read_tables.extend(read_tables.into_iter().filter(|table| !self.tables.is_temporary(table)));
            effects.into_iter().try_for_each(|effect| self.apply_effect(effect))?;
        }
        Ok(())
    }

    fn apply_effect(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::Write(write) => {
                self.add_edges(&write, self.tables.is_temporary(&write.table))?;
                self.tables.record_write(write);
            }
            // The target table may be in another database, so the write is not recorded in `self.tables`.
            Effect::ReturnRows(write) => match self.options.target_table {
                Some(target) => {
                    self.add_edges(&TableWrite { table: self.dialect.normalize_unquoted(target), ..write }, false)?;
                }
                None => self.lineage.untargeted_query_count += 1,
            },
            Effect::Create { table, columns, is_temporary } => self.tables.create_table(&table, columns, is_temporary),
            Effect::Truncate(table) => {
                self.tables.truncate_table(&table);
                self.add_written_table(table);
            }
            Effect::ModifyRows(table) => self.add_written_table(table),
            Effect::InvalidateColumns(table) => self.tables.invalidate_columns(&table),
            Effect::Drop(table) => self.tables.drop_table(&table),
            Effect::UseSchema(schema) => self.current_schema = Some(schema),
        }
        Ok(())
    }

    fn add_written_table(&mut self, table: Name) {
        if !self.tables.is_temporary(&table) {
            self.lineage.written_tables.insert(table);
        }
    }

    /// Adds the edges into each column of `write`. A temporary table is not the target of any direct edge.
    fn add_edges(&mut self, write: &TableWrite, is_temporary: bool) -> Result<()> {
        let wildcard = write.unknown_columns.map(|set| Field::new(WILDCARD.into(), self.dataflow.get_wildcard(set)));
        self.dataflow.link_pending_columns()?;
        let to_target = |Field { name, value }| (Column { table: write.table.clone(), name }, value);
        let targets: Vec<(Column, NodeId)> = write.fields.iter().cloned().chain(wildcard).map(to_target).collect();
        for (target, value) in &targets {
            let root_sources = self.dataflow.find_sources(*value, Boundary::RootTables);
            self.root_edges.add_edges(target, &root_sources, &self.dataflow);
            // Also runs for a temporary table, to cache the result for the statements that read it.
            let direct_sources = self.dataflow.find_sources(*value, Boundary::PermanentTables);
            if !is_temporary {
                self.direct_edges.add_edges(target, &direct_sources, &self.dataflow);
                let mut sources =
                    root_sources.iter().chain(&direct_sources).filter_map(|source| self.dataflow.get_column(source.id));
                self.lineage.loads_table_from_itself |=
                    self.is_loading_rows && sources.any(|column| column.table == write.table);
            }
            self.report_unresolved_references(&root_sources);
        }
        if self.options.include_intermediate_edges {
            self.layers.add_paths(&targets, &mut self.dataflow);
        }
        if !is_temporary {
            self.lineage.written_tables.insert(write.table.clone());
        }
        Ok(())
    }

    fn report_unresolved_references(&mut self, sources: &[SourceNode]) {
        for source in sources {
            if let &NodeKind::Unresolved(location) = self.dataflow.get_kind(source.id)
                && self.reported_references.insert(source.id)
            {
                let message = format!("no table in scope has the column `{}`", self.dataflow.get_name(source.id));
                self.add_diagnostic(StatementError { message, location: Some(location) });
            }
        }
    }
}
