//! Tasks' health issues and recent runs.

use shared::protocol::report::Event;
use sqlstamp_producer::commands::pause::pause_task;
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::runs::list_recent_runs;
use sqlstamp_producer::queries::task_health::HealthIssueKind::{self, BackedUp, Late, Unfired};
use sqlstamp_producer::queries::task_health::get_task_health;

use super::fixture::{Fixture, StoreKind, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(health_issues_appear_and_clear);

async fn list_issue_kinds(fixture: &Fixture, task: &str, at: &str) -> Vec<HealthIssueKind> {
    let health = get_task_health(&fixture.context, task, parse_time(at)).await.unwrap();
    health.issues.iter().map(|issue| issue.kind).collect()
}

async fn health_issues_appear_and_clear(store: StoreKind) {
    let mut fixture =
        Fixture::with_scheduler(store, "09:59", "t: cron = '0 * * * *'\nd: cron = '0 * * * *', deadline = '10m'").await;
    assert_eq!(
        (list_issue_kinds(&fixture, "t", "10:00:30").await, list_issue_kinds(&fixture, "t", "10:02").await),
        (vec![], vec![Unfired])
    );
    fixture.advance_to("10:00").await;
    assert_eq!(
        (list_issue_kinds(&fixture, "t", "10:00:30").await, list_issue_kinds(&fixture, "t", "10:02").await),
        (vec![], vec![BackedUp])
    );
    for task in ["t", "d"] {
        fixture.report_event(&run_id(task, "10:00"), Event::Running { row_count: 0 }).await;
    }
    assert_eq!(
        (list_issue_kinds(&fixture, "t", "10:11").await, list_issue_kinds(&fixture, "d", "10:11").await),
        (vec![], vec![Late])
    );
    fixture.advance_to("11:00").await;
    assert_eq!(list_issue_kinds(&fixture, "t", "11:02").await, [Late, BackedUp]);
    fixture.report_event(&run_id("t", "10:00"), dead_event()).await;
    fixture
        .report_event(&run_id("t", "11:00"), Event::Retrying { error: "busy".into(), next_at: parse_time("11:05") })
        .await;
    assert_eq!(list_issue_kinds(&fixture, "t", "11:02").await, [HealthIssueKind::Dead, HealthIssueKind::Retrying]);
    let recent_runs = list_recent_runs(&fixture.context, &["absent", "t"], 5).await.unwrap();
    assert_eq!(
        (recent_runs[0].len(), Vec::from_iter(recent_runs[1].iter().map(|run| run.state))),
        (0, vec![Dead, Retrying])
    );
    for at in ["10:00", "11:00"] {
        fixture.report_event(&run_id("t", at), success_event()).await;
    }
    pause_task(&fixture.context, "t", fixture.now).await.unwrap();
    assert_eq!(list_issue_kinds(&fixture, "t", "15:00").await, []);
}
