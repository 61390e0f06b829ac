//! Loads the task health data that several pages show.

use std::collections::HashMap;

use producer::queries;
use producer::queries::dead_letters::DeadLetterFilter;
use producer::queries::task_health::{HealthIssue, HealthIssueKind, TaskHealth};
use producer::queries::tasks::TaskStatus;

use crate::components::badge::Badge;
use crate::components::graph::{GraphBuilder, NodeKind};
use crate::components::health_issue::{IssueView, build_health_badge};
use crate::context::RequestContext;
use crate::error::Result;

/// Returns a view of each issue in `health`, with its error.
pub async fn load_issue_views(context: &RequestContext, health: &TaskHealth) -> Result<Vec<IssueView>> {
    let mut views = Vec::new();
    for issue in &health.issues {
        let error = find_issue_error(&context.producer, &health.status, issue).await?;
        views.push(IssueView::new(&health.status, issue, error.as_deref(), context.now));
    }
    Ok(views)
}

async fn find_issue_error(
    producer: &producer::Context,
    status: &TaskStatus,
    issue: &HealthIssue,
) -> Result<Option<String>> {
    let failed_runs = match issue.kind {
        HealthIssueKind::Broken => return Ok(status.errors.first().map(ToString::to_string)),
        HealthIssueKind::Dead => {
            let filter = DeadLetterFilter { error_group: None, task: Some(status.key.clone()) };
            queries::dead_letters::list_dead_runs(producer, &filter, None, 1).await?.runs
        }
        HealthIssueKind::Retrying => queries::runs::get_runs(producer, issue.run_id.as_slice()).await?,
        HealthIssueKind::Late | HealthIssueKind::Unfired | HealthIssueKind::BackedUp | HealthIssueKind::Stale => {
            return Ok(None);
        }
    };
    Ok(failed_runs.first().and_then(|run| run.events.last_error()).map(str::to_owned))
}

/// Sets the subtitle and colour of each task node in `graph` from the task's health, and highlights `selected_task`.
pub async fn annotate_task_nodes(
    context: &RequestContext,
    graph: &mut GraphBuilder,
    selected_task: Option<&str>,
) -> Result<()> {
    let nodes: Vec<_> = graph.nodes_mut().iter_mut().filter(|node| node.kind == NodeKind::Task).collect();
    let task_keys: Vec<&str> = nodes.iter().map(|node| node.label.as_str()).collect();
    let tasks = queries::task_health::list_task_health(&context.producer, Some(&task_keys), 0, context.now).await?;
    let badges: HashMap<&str, Badge> =
        tasks.iter().map(|health| (health.status.key.as_str(), build_health_badge(health))).collect();
    for node in nodes {
        let badge = badges.get(node.label.as_str()).copied().unwrap_or(Badge::new_neutral(""));
        node.subtitle = badge.text.into();
        node.status_class = Some(badge.css_class);
        node.is_selected = selected_task == Some(&node.label);
    }
    Ok(())
}
