//! Computes lineage from parsed statements.
//!
//! An [`Analyzer`](state::Analyzer) adds the values of one statement to the [`DataFlow`](dataflow::DataFlow) graph and
//! collects the statement's effects. The [`ScriptAnalyzer`] applies those effects only if the whole statement was
//! analyzed without an error. Queries, `FROM` clauses and expressions are mutually recursive, so the methods of
//! `Analyzer` are split into one file per construct.

mod action;
mod ast;
mod cte;
mod dataflow;
mod dml;
mod edges;
mod expression;
mod from;
mod insert;
mod options;
mod pivot;
mod query;
mod relation;
mod resolve;
mod scope;
mod script;
mod select;
mod stack;
mod state;
mod table_function;
mod tables;

pub use self::options::AnalysisOptions;
use self::script::ScriptAnalyzer;
pub use self::stack::run_on_shared_stack;
use crate::catalog::Catalog;
use crate::dialect::Dialect;
use crate::model::{Diagnostic, Lineage};

/// Computes the lineage of the script `sql`. A statement that cannot be analyzed adds an entry to
/// [`Lineage::diagnostics`], and analysis continues with the next statement.
pub fn analyze(sql: &str, dialect: Dialect, options: AnalysisOptions<'_>) -> Lineage {
    ScriptAnalyzer::analyze_script(sql, dialect.get_spec(), options).into_lineage()
}

/// Adds the tables and views that `sql` creates to `catalog`, and returns the script's diagnostics. `sql` is typically
/// a schema dump.
pub fn load_schema(catalog: &mut Catalog, sql: &str, dialect: Dialect) -> Vec<Diagnostic> {
    let options = AnalysisOptions { catalog: Some(catalog), ..AnalysisOptions::default() };
    let (tables, diagnostics) = ScriptAnalyzer::analyze_script(sql, dialect.get_spec(), options).into_created_tables();
    for (table, columns) in tables {
        catalog.add_normalized_table(dialect, table, columns);
    }
    diagnostics
}
