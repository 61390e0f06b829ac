//! The page with the graph of task dependencies (`after`).

use std::collections::{HashSet, VecDeque};

use askama::Template;
use axum::response::Response;
use lineage::Direction::{Downstream, Upstream};
use producer::Definitions;

use super::layout::{Page, render_page};
use super::task_health::annotate_task_nodes;
use crate::components::graph::{GraphBuilder, GraphNode, GraphView};
use crate::context::RequestContext;
use crate::error::{Result, split_form_error};
use crate::extract::FormFields;

#[derive(Template)]
#[template(path = "pages/dependencies.html")]
struct DependenciesPage<'a> {
    task_key: &'a str,
    form_error: Option<String>,
    graphs: Vec<GraphView>,
    is_truncated: bool,
}

impl Page for DependenciesPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/dependencies");

    fn format_title(&self) -> String {
        "Dependencies".into()
    }
}

pub async fn show_dependencies(context: RequestContext, fields: FormFields) -> Result<Response> {
    let (definitions, selected_task) = (context.producer.definitions(), fields.get("task").map(str::trim));
    let (_, form_error) =
        split_form_error(selected_task.map(|task_key| definitions.require_task(task_key)).transpose())?;
    let edges = match selected_task {
        Some(task_key) => list_reachable_edges(&definitions, task_key),
        None => list_all_edges(&definitions),
    };
    let mut builder = GraphBuilder::default();
    for (parent, child) in edges {
        builder.add_edge(GraphNode::for_task(parent), GraphNode::for_task(child));
    }
    annotate_task_nodes(&context, &mut builder, selected_task).await?;
    let page = DependenciesPage {
        task_key: fields.get_or_empty("task"),
        form_error,
        graphs: builder.build(),
        is_truncated: builder.is_truncated(),
    };
    render_page(&context, page, &fields).await
}

/// Returns the parent and child key of every dependency.
fn list_all_edges(definitions: &Definitions) -> Vec<(&str, &str)> {
    definitions.tasks().flat_map(|task| task.parents.iter().map(|parent| (&**parent, &*task.key))).collect()
}

/// Returns the (parent, child) keys among the ancestors and descendants of `task_key`, nearest first.
fn list_reachable_edges<'a>(definitions: &'a Definitions, task_key: &'a str) -> Vec<(&'a str, &'a str)> {
    let mut queue = VecDeque::from([(task_key, Upstream), (task_key, Downstream)]);
    let (mut visited, mut edges) = (HashSet::new(), Vec::new());
    while let Some((key, direction)) = queue.pop_front() {
        let neighbours: Vec<&str> = match direction {
            Upstream => definitions.get(key).into_iter().flat_map(|task| &task.parents).map(String::as_str).collect(),
            Downstream => definitions.children(key).iter().map(|child| child.key.as_str()).collect(),
        };
        for neighbour in neighbours {
            edges.push(if direction == Upstream { (neighbour, key) } else { (key, neighbour) });
            if visited.insert(neighbour) {
                queue.push_back((neighbour, direction));
            }
        }
    }
    edges
}
