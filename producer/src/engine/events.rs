//! The alerts and OpenLineage events that a transaction causes. They are written to their outbox in that transaction.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use crate::config::{Definitions, OPENLINEAGE_CHANNEL};
use crate::error::Result;
use crate::model::{Alert, AlertKind, LineageEvent, Run, RunOrigin, RunState};
use crate::store::{OpenAlertKind, OutboxAlert, Transaction};

#[derive(Default)]
pub(super) struct PendingEvents {
    /// In chronological order.
    alert_events: Vec<AlertEvent>,
    lineage_events: Vec<LineageEvent>,
}

enum AlertEvent {
    /// An alert that stays open until its task recovers.
    Opened(Alert),
    /// An alert that no recovery follows.
    Notification(Alert),
    Success(SuccessfulRun),
}

struct SuccessfulRun {
    task: String,
    id: String,
    scheduled_for: Timestamp,
    is_rerun: bool,
    is_redrive: bool,
}

impl PendingEvents {
    pub fn open_alert(&mut self, alert: Alert) {
        self.alert_events.push(AlertEvent::Opened(alert));
    }

    pub fn send_notification(&mut self, alert: Alert) {
        self.alert_events.push(AlertEvent::Notification(alert));
    }

    /// Records the events for the changes of `run` since it was stored. The redrive count is compared as well as the
    /// state, because a redrive that dies again may arrive as one change, from `Dead` to `Dead`.
    pub fn record_transition(&mut self, definitions: &Definitions, run: &Run, now: Timestamp) {
        let redrive_count = run.events.redrive_count();
        if run.stored_state == Some(run.state) && run.stored_redrive_count == redrive_count {
            return;
        }
        if definitions.channels.lineage.is_some() {
            self.lineage_events.extend(LineageEvent::from_transition(run, now));
        }
        if definitions.channels.alerts.is_empty() {
            return;
        }
        let build_alert = |kind, detail: Option<&str>| Alert::for_run(kind, run, detail.unwrap_or_default(), now);
        match run.state {
            RunState::Dead => self.open_alert(build_alert(AlertKind::Dead, run.events.last_error())),
            RunState::Skipped if run.has_dependencies => {
                self.open_alert(build_alert(AlertKind::Skipped, run.reason.as_deref()));
            }
            RunState::Succeeded => self.alert_events.push(AlertEvent::Success(SuccessfulRun {
                task: run.task.clone(),
                id: run.id.clone(),
                scheduled_for: run.scheduled_for,
                is_rerun: run.origin == RunOrigin::Rerun || run.receipt_id.is_some() || run.is_marked,
                is_redrive: redrive_count > 0,
            })),
            _ => {}
        }
    }

    /// Updates the open alerts, and writes each alert to the outbox of every channel whose filter it matches.
    pub async fn write(self, store: &mut Transaction, definitions: &Definitions, now: Timestamp) -> Result<()> {
        let alerts = update_open_alerts(store, self.alert_events, now).await?;
        let mut entries = Vec::new();
        for alert in &alerts {
            for (name, channel) in &definitions.channels.alerts {
                if channel.matches_filter(alert.kind, &alert.task) {
                    entries.push(OutboxAlert::from_alert(name, alert));
                }
            }
        }
        for event in &self.lineage_events {
            entries.push(OutboxAlert::from_lineage_event(OPENLINEAGE_CHANNEL, event));
        }
        store.insert_outbox_alerts(entries, now).await
    }
}

/// Opens and closes alerts in the store according to `events`, and returns the alerts to send.
async fn update_open_alerts(store: &mut Transaction, events: Vec<AlertEvent>, now: Timestamp) -> Result<Vec<Alert>> {
    let tasks: BTreeSet<&str> = events
        .iter()
        .map(|event| match event {
            AlertEvent::Opened(alert) | AlertEvent::Notification(alert) => alert.task.as_str(),
            AlertEvent::Success(run) => &run.task,
        })
        .collect();
    let stored_failures = store.get_open_failure_alerts(tasks.into_iter().collect()).await?;
    let mut failures = stored_failures.clone();
    let alerts = apply_alert_events(events, &mut failures, now);

    let recovered_tasks = stored_failures.keys().filter(|task| !failures.contains_key(*task)).map(String::as_str);
    store.close_alerts(recovered_tasks.collect(), OpenAlertKind::Failure).await?;
    failures.retain(|task, scheduled_for| stored_failures.get(task) != Some(scheduled_for));
    store.open_alerts(failures.into_iter().collect(), OpenAlertKind::Failure).await?;
    let backlog_alerts = alerts.iter().filter(|alert| alert.kind == AlertKind::Behind);
    store.open_alerts(backlog_alerts.map(|alert| (alert.task.clone(), now)).collect(), OpenAlertKind::Backlog).await?;
    Ok(alerts)
}

/// Returns the alerts in `events` and the recoveries that follow from them. `failures` maps each task with an open
/// failure alert to the scheduled time of its latest failure.
///
/// A task recovers when a rerun or redrive succeeds, or a run that is scheduled no earlier than the latest failure.
fn apply_alert_events(
    events: Vec<AlertEvent>,
    failures: &mut HashMap<String, Timestamp>,
    now: Timestamp,
) -> Vec<Alert> {
    let mut alerts = Vec::new();
    for event in events {
        match event {
            AlertEvent::Opened(alert) => {
                // A backlog alert is closed by the backlog monitor, not by a successful run.
                if alert.kind != AlertKind::Behind {
                    let scheduled_for = alert.scheduled_for.unwrap_or(Timestamp::UNIX_EPOCH).min(now);
                    let latest_failure = failures.entry(alert.task.clone()).or_insert(scheduled_for);
                    *latest_failure = scheduled_for.max(*latest_failure);
                }
                alerts.push(alert);
            }
            AlertEvent::Notification(alert) => alerts.push(alert),
            AlertEvent::Success(SuccessfulRun { task, id, scheduled_for, is_rerun, is_redrive }) => {
                let has_recovered = failures
                    .get(&task)
                    .is_some_and(|latest_failure| is_rerun || is_redrive || scheduled_for >= *latest_failure);
                if has_recovered {
                    failures.remove(&task);
                }
                if has_recovered || is_redrive {
                    let detail = format!("{id} succeeded{}", if is_redrive { " after a redrive" } else { "" });
                    let alert = Alert::for_task(AlertKind::Recovered, &task, &detail, now);
                    alerts.push(Alert { run_id: Some(id), scheduled_for: Some(scheduled_for), ..alert });
                }
            }
        }
    }
    alerts
}

#[cfg(test)]
mod tests {
    use AlertKind::{Dead, Recovered};

    use super::*;
    use crate::engine::test_support::at_second;

    fn build_alert(second: i64) -> Alert {
        Alert { scheduled_for: Some(at_second(second)), ..Alert::for_task(Dead, "task", "", at_second(100)) }
    }

    fn build_success(second: i64, is_rerun: bool) -> AlertEvent {
        let (task, id) = ("task".into(), format!("task@{second}"));
        AlertEvent::Success(SuccessfulRun { task, id, scheduled_for: at_second(second), is_rerun, is_redrive: false })
    }

    fn list_alert_kinds(events: Vec<AlertEvent>) -> Vec<AlertKind> {
        apply_alert_events(events, &mut HashMap::new(), at_second(100)).iter().map(|alert| alert.kind).collect()
    }

    #[test]
    fn later_success_closes_an_alert_once() {
        let events = vec![AlertEvent::Opened(build_alert(10)), build_success(20, false), build_success(30, false)];
        assert_eq!(list_alert_kinds(events), [Dead, Recovered]);
    }

    #[test]
    fn earlier_success_closes_an_alert_only_if_it_is_a_rerun() {
        assert_eq!(list_alert_kinds(vec![AlertEvent::Opened(build_alert(10)), build_success(5, false)]), [Dead]);
        let events = vec![AlertEvent::Opened(build_alert(10)), build_success(5, true)];
        assert_eq!(list_alert_kinds(events), [Dead, Recovered]);
    }

    #[test]
    fn no_recovery_follows_a_notification() {
        assert_eq!(list_alert_kinds(vec![AlertEvent::Notification(build_alert(10)), build_success(20, false)]), [Dead]);
    }
}
