//! Analyzes the lineage of one SQL script.

use std::convert::identity;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use lineage::export::{DiagramEdge, format_layers};
use lineage::{AnalysisOptions, Catalog, Dialect};
use shared::config::Settings;
use shared::error::ValidationError;
use worker::Executor;

use super::args::Args;
use super::catalog::{
    STDIN_PATH, add_datasource_tables, format_input_name, load_schema_files, read_input, resolve_dialect,
};
use crate::commands::common::options::GlobalOptions;
use crate::output::lineage::{LineageFormat, print_diagnostics, print_edges};
use crate::output::stdout::print_text;

/// Prints the script's lineage, and returns true if every statement was analyzed.
pub async fn print_script_lineage(args: &Args, global: &GlobalOptions) -> Result<bool> {
    let path = args.file.as_deref().unwrap_or(Path::new(STDIN_PATH));
    let settings = (args.connect || args.datasource.is_some()).then(|| global.load_settings()).transpose()?;
    let dialect = match (&settings, &args.datasource) {
        (Some(settings), Some(name)) => resolve_dialect(settings, name)?
            .ok_or_else(|| ValidationError(format!("the datasource `{name}` is not a SQL database")))?,
        _ => args.dialect.ok_or_else(|| ValidationError::new("a script needs --dialect or --datasource"))?,
    };
    let mut catalog = load_schema_files(&args.schema_files, dialect)?;
    let sql = read_input(path)?;
    let analyze_script = |catalog: &Catalog| {
        let options = AnalysisOptions {
            target_table: args.target_table.as_deref(),
            catalog: Some(catalog),
            include_intermediate_edges: args.layers,
        };
        lineage::analyze(&sql, dialect, options)
    };
    let mut lineage = analyze_script(&catalog);
    if let Some(settings) = settings.filter(|_| args.connect) {
        // The first analysis finds the tables to describe, and the second uses their columns.
        let datasource = args.datasource.as_deref().map_or_else(|| infer_datasource(&settings, dialect), Ok)?;
        let tables = lineage.read_tables.iter().chain(&lineage.written_tables).collect();
        add_datasource_tables(&mut catalog, &Executor::new(&settings), datasource, dialect, tables).await?;
        lineage = analyze_script(&catalog);
    }
    match (args.layers, args.format) {
        (true, LineageFormat::Text) => print_text(&format_layers(&lineage.intermediate_edges))?,
        (true, format) => {
            print_edges(&lineage.intermediate_edges, format, identity, |intermediate| (&intermediate.edge).into())?;
        }
        (false, format) => print_edges(&lineage.root_edges, format, identity, DiagramEdge::from)?,
    }
    if lineage.untargeted_query_count > 0 && lineage.root_edges.is_empty() {
        eprintln!("note: a bare SELECT writes no table; name one with --target");
    }
    print_diagnostics(&format_input_name(path), &lineage.diagnostics);
    Ok(lineage.diagnostics.is_empty())
}

/// Returns the only datasource in `settings` with `dialect`.
fn infer_datasource(settings: &Settings, dialect: Dialect) -> Result<&str, ValidationError> {
    let names = settings.datasources.keys().map(String::as_str);
    names.filter(|name| resolve_dialect(settings, name) == Ok(Some(dialect))).exactly_one().map_err(|candidates| {
        ValidationError(format!(
            "--connect needs exactly one datasource with the script's dialect, but there are {}; \
             use --datasource instead of --dialect",
            candidates.count()
        ))
    })
}
