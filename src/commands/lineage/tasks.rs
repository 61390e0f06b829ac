//! Analyzes the lineage of the project's tasks, individually or joined into one graph.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use lineage::export::{DiagramEdge, format_layers};
use lineage::{Direction, Name, ReachedEdge, TaskEdge};
use producer::Definitions;
use producer::lineage::{Catalogs, ProjectLineage, TaskLineage};
use producer::model::Task;
use shared::error::{ValidationError, format_suggestion};
use worker::Executor;

use super::args::Args;
use super::catalog::{add_datasource_tables, load_schema_files, resolve_dialect};
use crate::commands::common::options::GlobalOptions;
use crate::output::lineage::{LineageFormat, TaskEdgeRecord, print_diagnostics, print_edges, print_sanitized_warning};
use crate::output::stdout::print_text;

/// Prints the lineage of the selected tasks, and returns true if every task and statement was analyzed.
pub async fn print_task_lineage(args: &Args, global: &GlobalOptions) -> Result<bool> {
    let definitions = global.load_definitions()?;
    let (tasks, are_definitions_valid): (Vec<&Task>, bool) = if args.tasks.is_empty() {
        definitions.errors().flat_map(|error| error.0.lines()).for_each(print_sanitized_warning);
        (definitions.tasks().map(|task| &**task).collect(), definitions.errors().next().is_none())
    } else {
        (args.tasks.iter().map(|task_key| Ok(&**definitions.require_task(task_key)?)).collect::<Result<_>>()?, true)
    };
    let catalogs = load_catalogs(args, &definitions, &tasks).await?;
    let has_diagnostics = match args.get_traversal() {
        Some((node_name, direction)) => {
            let project_lineage = ProjectLineage::analyze(&definitions, &catalogs);
            let has_diagnostics = print_task_diagnostics(project_lineage.iter());
            print_reachable_edges(&project_lineage, node_name, direction, args.format)?;
            has_diagnostics
        }
        None => {
            let analyze_task = |task: &&Task| TaskLineage::analyze(task, &catalogs, args.layers);
            let lineages: Vec<(&str, TaskLineage)> = lineage::run_on_shared_stack(|| {
                tasks.iter().filter_map(|task| Some((task.key.as_str(), analyze_task(task)?))).collect()
            });
            print_edges_by_task(&lineages, args)?;
            print_task_diagnostics(lineages.iter().map(|(task_key, task_lineage)| (*task_key, task_lineage)))
        }
    };
    Ok(are_definitions_valid && !has_diagnostics)
}

fn print_reachable_edges(
    project_lineage: &ProjectLineage,
    node_name: &str,
    direction: Direction,
    format: LineageFormat,
) -> Result<()> {
    let graph = &project_lineage.graph;
    let start_nodes = graph.find_nodes(node_name.trim());
    if start_nodes.is_empty() {
        let tables =
            project_lineage.iter().flat_map(|(key, _)| graph.get_read_tables(key).chain(graph.get_written_tables(key)));
        let suggestion = format_suggestion(node_name, tables.map(|node| &*node.table));
        return Err(ValidationError(format!("no task uses a table or column `{node_name}`{suggestion}")).into());
    }
    print_edges(
        &graph.walk_from(start_nodes.iter().map(|node| (node, direction))),
        format,
        |ReachedEdge { edge, distance }| TaskEdgeRecord::new(edge, None, Some(*distance)),
        |reached| DiagramEdge::from(&reached.edge),
    )
}

fn print_edges_by_task(lineages: &[(&str, TaskLineage)], args: &Args) -> Result<()> {
    if args.layers && args.format == LineageFormat::Text {
        return lineages.iter().try_for_each(|(task_key, task_lineage)| {
            print_text(&format!("task {task_key}\n{}", format_layers(&task_lineage.lineage.intermediate_edges)))
        });
    }
    let edges: Vec<_> =
        lineages.iter().flat_map(|(task_key, task_lineage)| list_edges(task_key, task_lineage, args.layers)).collect();
    print_edges(&edges, args.format, |(edge, layer)| TaskEdgeRecord::new(edge, *layer, None), |(edge, _)| edge.into())?;
    if edges.is_empty() {
        eprintln!("note: the selected tasks have no column lineage");
    }
    Ok(())
}

/// Returns the task's root edges or, if `include_layers`, its intermediate edges with their layers.
fn list_edges(task_key: &str, task_lineage: &TaskLineage, include_layers: bool) -> Vec<(TaskEdge, Option<usize>)> {
    let lineage = &task_lineage.lineage;
    if !include_layers {
        return lineage.root_edges.iter().map(|edge| (task_lineage.to_task_edge(task_key, edge), None)).collect();
    }
    let edges = lineage.intermediate_edges.iter().map(|intermediate| {
        let mut edge = task_lineage.to_task_edge(task_key, &intermediate.edge);
        // A CTE or subquery is evaluated in the source datasource, even if the task writes to another.
        if !lineage.written_tables.contains(&intermediate.edge.target.table) {
            edge.target.datasource = edge.source.datasource.clone();
        }
        (edge, Some(intermediate.layer))
    });
    edges.collect()
}

/// Prints the diagnostics of each task, and returns true if there were any.
fn print_task_diagnostics<'a>(lineages: impl Iterator<Item = (&'a str, &'a TaskLineage)>) -> bool {
    let mut has_diagnostics = false;
    for (task_key, task_lineage) in lineages {
        print_diagnostics(&format!("task `{task_key}`"), &task_lineage.lineage.diagnostics);
        has_diagnostics |= !task_lineage.lineage.diagnostics.is_empty();
    }
    has_diagnostics
}

/// Builds a catalog for each datasource that `tasks` use, from `--schema` and `--connect`.
async fn load_catalogs(args: &Args, definitions: &Definitions, tasks: &[&Task]) -> Result<Catalogs> {
    let mut catalogs = Catalogs::new();
    if !args.connect && args.schema_files.is_empty() {
        return Ok(catalogs);
    }
    let lineages: Vec<TaskLineage> =
        tasks.iter().filter_map(|task| TaskLineage::analyze(task, &catalogs, false)).collect();
    let mut tables_by_datasource: BTreeMap<&str, BTreeSet<&Name>> = BTreeMap::new();
    for TaskLineage { source_datasource, target_datasource, lineage } in &lineages {
        let tables = tables_by_datasource.entry(source_datasource).or_default();
        tables.extend(&lineage.read_tables);
        // A sync into another datasource maps columns by name, so its target's schema is not needed.
        if source_datasource == target_datasource {
            tables.extend(&lineage.written_tables);
        }
    }
    let executor = Executor::new(&definitions.settings);
    for (datasource, tables) in tables_by_datasource {
        let Some(dialect) = resolve_dialect(&definitions.settings, datasource)? else { continue };
        let mut catalog = load_schema_files(&args.schema_files, dialect)?;
        if args.connect {
            add_datasource_tables(&mut catalog, &executor, datasource, dialect, tables).await?;
        }
        catalogs.insert(datasource.to_owned(), catalog);
    }
    Ok(catalogs)
}
