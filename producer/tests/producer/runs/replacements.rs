//! Runs that replace or repeat others: their receipts, and what becomes of the runs and dead letters that they replace.

use std::assert_matches;

use shared::broker::{OutgoingMessage, Queue};
use shared::protocol::message::Message;
use shared::protocol::report::{Event, Report, RunResult, Winner};
use sqlstamp_producer::commands::backfill::{BackfillRequest, create_backfill, plan_backfill};
use sqlstamp_producer::commands::cancel::{cancel_backfill, cancel_run};
use sqlstamp_producer::commands::dead_letters::{DeadLetterAction, DeadLetterTarget, apply_action};
use sqlstamp_producer::commands::inline_run::{InlineRun, prepare_inline_run};
use sqlstamp_producer::commands::rerun::rerun_runs;
use sqlstamp_producer::engine::effective_run::{find_effective_run, select_effective_runs};
use sqlstamp_producer::model::RunState::*;
use sqlstamp_producer::queries::runs::list_run_refs;
use sqlstamp_producer::scheduler::catch_up::{may_have_replaced_dead_letters, record_queued_reports};
use sqlstamp_producer::scheduler::pruner::prune_history;
use sqlstamp_producer::template::Param;
use sqlstamp_producer::{Error, Result};

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(
    chain_of_replacements_shares_the_first_receipt,
    only_a_repeat_of_a_success_takes_a_new_receipt,
    dead_repeat_is_the_effective_run_everywhere,
    receipts_are_right_after_history_is_pruned,
    cancelled_run_is_retained_until_its_receipt_is_committed,
    dead_letters_stay_until_their_replacements_end,
    redrive_of_a_pruned_run_is_recorded_at_its_scheduled_time,
    late_success_purges_the_dead_letter_of_a_second_copy,
    late_dead_letter_of_a_replaced_run_is_purged,
    replaced_dead_letter_is_purged_without_a_scheduler,
    report_of_a_loser_proves_the_success_of_the_winner,
    other_parameters_are_a_conflict,
    schedule_and_trigger_reuse_a_run_with_another_id,
    unknown_outcome_is_kept_and_passed_on,
    inline_run_replaces_a_dead_run,
    dead_letter_replaced_without_a_shared_receipt_is_not_redriven,
    rerun_of_all_dead_runs_skips_the_replaced_ones,
);

const TASKS: &str = "t: cron = '0 * * * *', sql = 'insert into paid values (${tenant})', params = { tenant = 1 }
    [history]
    keep = '1d'";

/// Creates a project whose run of `t` at 01:00 is dead, and returns that run's id.
async fn create_dead_run(store: StoreKind) -> (Fixture, String) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    fixture.trigger("t", "01:00").await;
    let id = fixture.dead_letter_published_runs().await.remove(0);
    (fixture, id)
}

async fn take_only_message(fixture: &Fixture) -> Message {
    let [message] = fixture.take_messages().await.try_into().unwrap();
    message
}

/// Builds the report of `loser`, which found that `winner` had committed their receipt.
fn build_loss_report(fixture: &Fixture, loser: &str, event: Event, winner: &str) -> Report {
    let is_same_work = !matches!(event, Event::Dead { .. });
    let winner = Winner { run_id: winner.into(), is_same_work, result: RunResult::from_rows_affected(7) };
    Report { committed_by: Some(winner), ..build_report(loser, 0, 2, fixture.now, event) }
}

async fn chain_of_replacements_shares_the_first_receipt(store: StoreKind) {
    let (mut fixture, first) = create_dead_run(store).await;
    let first_expiry = fixture.now + shared::protocol::message::LIFETIME;
    fixture.now = parse_time("2027-03-01T00:00:00Z");
    let second = fixture.rerun(&first).await;
    fixture.dead_letter_published_runs().await;
    assert_eq!(fixture.list_dead_letter_ids().await, [&*second]);
    cancel_run(&fixture.context, &second, fixture.now).await.unwrap();
    fixture.backfill("t", "01:00", "01:00", 0, false).await;
    let third = take_only_message(&fixture).await;
    cancel_run(&fixture.context, &third.id, fixture.now).await.unwrap();
    fixture.backfill("t", "01:00", "01:00", 0, true).await;
    let fourth = take_only_message(&fixture).await;
    for message in [&third, &fourth] {
        assert_eq!((message.receipt_id.as_ref(), message.expires_at), (Some(&first), Some(first_expiry)));
    }
    fixture.report_event(&fourth.id, success_event()).await;
    assert_eq!(fixture.list_states("t").await, [Purged, Purged, Cancelled, Succeeded]);
    assert!(fixture.list_dead_letter_ids().await.is_empty());
    assert_eq!(fixture.get_run(&second).await.reason, Some(format!("replaced by {}", fourth.id)));
    let error = rerun_runs(&fixture.context, &[first], &Default::default(), fixture.now).await.unwrap_err();
    assert!(error.to_string().contains(&format!("rerun {}", fourth.id)), "{error}");
}

async fn only_a_repeat_of_a_success_takes_a_new_receipt(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    fixture.trigger("t", "01:00").await;
    let first = fixture.complete_all_ids().await.remove(0);
    let repeat = fixture.rerun(&first).await;
    assert_eq!(fixture.get_run(&repeat).await.receipt_id, None);
    fixture.dead_letter_published_runs().await;
    // Repeating the command retries the dead repeat, and does not add a second one.
    fixture.rerun(&first).await;
    assert_eq!(fixture.complete_all().await[0].receipt_id, Some(repeat));
    assert!(fixture.list_dead_letter_ids().await.is_empty());
    fixture.backfill("t", "01:00", "01:00", 0, true).await;
    assert_eq!(take_only_message(&fixture).await.receipt_id, None);
}

async fn dead_repeat_is_the_effective_run_everywhere(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", &format!("child: cron = '0 * * * *', after = ['t']\n{TASKS}"));
    fixture.trigger("t", "01:00").await;
    let repeat = fixture.rerun(&fixture.complete_all_ids().await[0]).await;
    fixture.dead_letter_published_runs().await;
    let run_refs = list_run_refs(&fixture.context, "t", parse_time("00:00"), fixture.now, 10).await.unwrap();
    assert_eq!(select_effective_runs(run_refs)[&parse_time("01:00")].id, repeat);
    fixture.backfill("child", "01:00", "01:00", 0, false).await;
    assert_eq!(fixture.list_states("child").await, [Waiting]);
    fixture.backfill("t", "01:00", "01:00", 0, false).await;
    assert_eq!(fixture.complete_all().await[0].receipt_id, Some(repeat));
    assert_eq!(fixture.list_states("child").await, [Succeeded]);
}

async fn receipts_are_right_after_history_is_pruned(store: StoreKind) {
    let (fixture, first) = create_dead_run(store).await;
    let prune_all = async || {
        prune_history(&fixture.context, parse_time("2028-01-01T00:00:00Z")).await.unwrap();
        assert_eq!(fixture.list_states("t").await, []);
    };
    cancel_run(&fixture.context, &first, fixture.now).await.unwrap();
    prune_all().await;
    fixture.backfill("t", "01:00", "01:00", 0, false).await;
    assert_eq!(fixture.complete_all().await[0].receipt_key(), first, "the old dead letter has this receipt too");
    prune_all().await;
    fixture.backfill("t", "01:00", "01:00", 0, true).await;
    assert_ne!(fixture.complete_all().await[0].receipt_key(), first);

    // A dead loser is retained for longer than the success that holds its receipt.
    let second = run_id("t", "02:00");
    fixture.trigger("t", "02:00").await;
    fixture.dead_letter_published_runs().await;
    let loser = fixture.rerun(&second).await;
    fixture.take_messages().await;
    fixture.record_reports(&[build_loss_report(&fixture, &loser, dead_event(), &second)]).await;
    prune_history(&fixture.context, parse_time("2027-04-20T00:00:00Z")).await.unwrap();
    assert_eq!(fixture.list_states("t").await, [Dead]);
    fixture.backfill("t", "02:00", "02:00", 0, true).await;
    assert_eq!(take_only_message(&fixture).await.receipt_id, None);
}

async fn cancelled_run_is_retained_until_its_receipt_is_committed(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "t: cron = '0 * * * *'\n[history]\nkeep = '1d'");
    let (ids, prune_time) = ([run_id("t", "01:00"), run_id("t", "02:00")], parse_time("2027-03-01T00:00:00Z"));
    // The first run leaves a dead letter at the broker, and the second a cancel request.
    fixture.trigger("t", "01:00").await;
    fixture.dead_letter_published_runs().await;
    fixture.trigger("t", "02:00").await;
    fixture.take_messages().await;
    for id in &ids {
        cancel_run(&fixture.context, id, fixture.now).await.unwrap();
    }
    assert_eq!(prune_history(&fixture.context, prune_time).await, Ok(0));
    fixture.backfill("t", "01:00", "01:00", 0, true).await;
    fixture.backfill("t", "02:00", "02:00", 0, false).await;
    let messages = fixture.complete_all().await;
    assert_eq!(Vec::from_iter(messages.into_iter().map(|message| message.receipt_id)), ids.map(Some));
    assert_eq!(prune_history(&fixture.context, prune_time).await, Ok(4));
}

async fn dead_letters_stay_until_their_replacements_end(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    fixture.backfill("t", "01:00", "04:00", 4, false).await;
    let ids = fixture.dead_letter_published_runs().await;
    let number = fixture.backfill("t", "01:00", "04:00", 0, false).await.number.unwrap();
    assert_eq!(fixture.list_dead_letter_ids().await, ids);
    cancel_backfill(&fixture.context, number, fixture.now).await.unwrap();
    fixture.complete_all().await;
    assert_eq!(fixture.list_dead_letter_ids().await, ids[1..]);
    let effective_runs = select_effective_runs(fixture.list_runs("t").await);
    assert_eq!(Vec::from_iter(effective_runs.values().map(|run| run.state)), [Succeeded, Dead, Dead, Dead]);
}

async fn redrive_of_a_pruned_run_is_recorded_at_its_scheduled_time(store: StoreKind) {
    let (fixture, id) = (Fixture::new(store, "12:00", TASKS), run_id("t", "01:00"));
    fixture.record_reports(&[Report::from_dead_letter_event(&id, "t", 1, Event::Redriven, fixture.now)]).await;
    let run = fixture.get_run(&id).await;
    assert_eq!((run.state, run.declared_scheduled_for()), (Queued, Some(parse_time("01:00"))));
    assert_eq!(fixture.backfill("t", "01:00", "01:00", 0, false).await.created_count, 0);
    assert!(fixture.take_run_ids().await.is_empty());
}

async fn late_success_purges_the_dead_letter_of_a_second_copy(store: StoreKind) {
    let (fixture, id) = create_dead_run(store).await;
    fixture.report_event(&id, success_event()).await;
    assert!(fixture.list_dead_letter_ids().await.is_empty());
}

async fn late_dead_letter_of_a_replaced_run_is_purged(store: StoreKind) {
    let (fixture, first) = create_dead_run(store).await;
    let second = fixture.rerun(&first).await;
    fixture.take_messages().await;
    fixture.redrive_all().await;
    fixture.report_event(&second, success_event()).await;
    assert_eq!(find_effective_run(&fixture.list_runs("t").await).unwrap().id, second);
    assert_eq!(fixture.dead_letter_published_runs().await, [first]);
    // A redrive first applies the purges that no scheduler has got to.
    assert_eq!(fixture.redrive_all().await.message_count, 0);
    assert_eq!(fixture.list_states("t").await, [Purged, Succeeded]);
}

async fn replaced_dead_letter_is_purged_without_a_scheduler(store: StoreKind) {
    let (fixture, first) = create_dead_run(store).await;
    let definitions = fixture.context.definitions();
    assert!(!may_have_replaced_dead_letters(&definitions.settings).await.unwrap());
    let reports = [build_report(&fixture.rerun(&first).await, 0, 1, fixture.now, success_event())];
    fixture.context.broker().unwrap().publish(&OutgoingMessage::from_reports(&reports)).await.unwrap();
    assert!(may_have_replaced_dead_letters(&definitions.settings).await.unwrap());
    record_queued_reports(&fixture.context).await.unwrap();
    assert_eq!(fixture.context.broker().unwrap().get_depth(&Queue::Reports).await.unwrap().total(), 0);
    assert!(fixture.list_dead_letter_ids().await.is_empty());
    assert!(!may_have_replaced_dead_letters(&definitions.settings).await.unwrap());
}

async fn report_of_a_loser_proves_the_success_of_the_winner(store: StoreKind) {
    let (fixture, first) = create_dead_run(store).await;
    let second = fixture.rerun(&first).await;
    fixture.record_reports(&[build_loss_report(&fixture, &second, dead_event(), &first)]).await;
    let runs = fixture.list_runs("t").await;
    assert_eq!((runs[0].state, runs[0].to_summary().rows_affected, runs[1].state), (Succeeded, Some(7), Dead));
    assert_eq!(find_effective_run(&runs).unwrap().id, first);
    assert!(fixture.list_dead_letter_ids().await.is_empty());

    // The winner was a `run --at` that was killed before it could record itself.
    let (original, winner) = (run_id("t", "02:00"), format!("{}~0123456789ab", run_id("t", "02:00")));
    fixture.trigger("t", "02:00").await;
    fixture.record_reports(&[build_loss_report(&fixture, &original, Event::Purged, &winner)]).await;
    assert_eq!(fixture.list_states("t").await[2..], [Purged, Succeeded]);
    assert_eq!(fixture.get_run(&winner).await.receipt_id, Some(original));
    assert_eq!(fixture.backfill("t", "01:00", "02:00", 0, false).await.created_count, 0);
}

async fn backfill_tenant(fixture: &Fixture, tenant: &str, rerun: bool) -> Result<usize> {
    let (from, to) = (parse_time("01:00").to_string(), parse_time("02:00").to_string());
    let params = [("tenant".to_owned(), Param::from_text(tenant))].into();
    let request = BackfillRequest { task: "t".into(), from, to, rerun, params, ..Default::default() };
    let plan = plan_backfill(&fixture.context, request, fixture.now)?;
    Ok(create_backfill(&fixture.context, &plan, fixture.now).await?.created_count)
}

async fn other_parameters_are_a_conflict(store: StoreKind) {
    let (fixture, _) = create_dead_run(store).await;
    assert_matches!(backfill_tenant(&fixture, "2", false).await, Err(Error::Conflict(_)));
    assert_eq!(backfill_tenant(&fixture, "1", false).await, Ok(2));
    fixture.complete_all().await;
    let error = backfill_tenant(&fixture, "2", false).await.unwrap_err();
    assert!(error.to_string().contains("another value of `tenant`"), "{error}");
    assert_eq!(backfill_tenant(&fixture, "2", true).await, Ok(2));
    assert!(fixture.complete_all().await.iter().all(|message| message.receipt_id.is_none()));
    for tenant in ["1", "2"] {
        assert_eq!(backfill_tenant(&fixture, tenant, false).await, Ok(0));
    }
}

async fn schedule_and_trigger_reuse_a_run_with_another_id(store: StoreKind) {
    let mut fixture = Fixture::with_scheduler(store, "12:30", TASKS).await;
    fixture.backfill("t", "13:00", "13:00", 0, true).await;
    let id = fixture.complete_all_ids().await.remove(0);
    assert_ne!(id, run_id("t", "13:00"));
    let existing = fixture.try_trigger("t", Some("13:00"), &[]).await.unwrap().runs.remove(0);
    assert_eq!((existing.run.id, existing.is_new), (id, false));
    fixture.advance_to("13:59").await;
    assert!(fixture.take_run_ids().await.is_empty());

    // A trigger without `at` is a job of its own, even at exactly a fire time.
    fixture.now = parse_time("14:00");
    fixture.try_trigger("t", None, &["tenant=2"]).await.unwrap();
    fixture.advance_to("14:00").await;
    assert_eq!(fixture.take_run_ids().await.len(), 2);
}

async fn unknown_outcome_is_kept_and_passed_on(store: StoreKind) {
    let (fixture, id) = (Fixture::new(store, "12:00", TASKS), run_id("t", "01:00"));
    fixture.trigger("t", "01:00").await;
    fixture.take_messages().await;
    let report = Report { is_in_doubt: true, ..build_report(&id, 0, 1, fixture.now, Event::Cancelled) };
    fixture.record_reports(&[report]).await;
    let run = fixture.get_run(&id).await;
    assert!(run.is_in_doubt && run.to_summary().error.unwrap().contains("may have committed"));
    let replacement = fixture.rerun(&id).await;
    assert!(fixture.take_deliveries().await[0].headers.is_in_doubt);
    fixture.report_event(&replacement, success_event()).await;
    assert!(fixture.list_runs("t").await.iter().all(|run| !run.is_in_doubt));
}

async fn prepare_run_at(fixture: &Fixture, at: &str, tenant: &str) -> InlineRun {
    let (definitions, at) = (fixture.context.definitions(), parse_time(at).to_string());
    let params = [("tenant".to_owned(), Param::from_text(tenant))].into();
    prepare_inline_run(&definitions, definitions.get("t").unwrap(), Some(&at), &params, fixture.now).await.unwrap()
}

async fn inline_run_replaces_a_dead_run(store: StoreKind) {
    let (fixture, first) = create_dead_run(store).await;
    for (at, tenant) in [("02:00", "1"), ("01:00", "2")] {
        assert_eq!(prepare_run_at(&fixture, at, tenant).await.message.receipt_id, None);
    }
    for _ in 0..2 {
        let run = prepare_run_at(&fixture, "01:00", "1").await;
        assert_eq!(run.message.receipt_id.as_ref(), Some(&first));
        let report = build_report(&run.message.id, 0, 1, fixture.now, success_event());
        run.record_success(report, fixture.now).await.unwrap();
        assert_eq!(fixture.list_states("t").await, [Purged, Succeeded]);
    }
    assert!(fixture.list_dead_letter_ids().await.is_empty() && fixture.take_run_ids().await.is_empty());

    fixture.connect_to_store().execute("update sqlstamp_schema set version = 99");
    let run = prepare_run_at(&fixture, "03:00", "1").await;
    assert_eq!((run.message.receipt_id, run.store_error.is_some()), (Some(run_id("t", "03:00")), true));
}

async fn dead_letter_replaced_without_a_shared_receipt_is_not_redriven(store: StoreKind) {
    let (fixture, first) = create_dead_run(store).await;
    cancel_run(&fixture.context, &first, fixture.now).await.unwrap();
    fixture.rerun(&first).await;
    // Version 0.1.0 gave each rerun a receipt of its own.
    fixture.connect_to_store().execute("update sqlstamp_runs set receipt_id = null");
    fixture.complete_all().await;
    let result = fixture.redrive_all().await;
    assert_eq!((result.message_count, result.obsolete_ids), (0, vec![first]));
    assert!(fixture.list_dead_letter_ids().await.is_empty() && fixture.take_run_ids().await.is_empty());
}

async fn rerun_of_all_dead_runs_skips_the_replaced_ones(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    fixture.backfill("t", "01:00", "02:00", 2, false).await;
    let ids = fixture.dead_letter_published_runs().await;
    fixture.rerun(&ids[0]).await;
    let target = DeadLetterTarget::DeadRuns(Default::default());
    let result = apply_action(&fixture.context, DeadLetterAction::Rerun, &target, fixture.now).await.unwrap();
    assert_eq!((result.done_count, result.skipped.len(), &result.skipped[0].id), (1, 1, &ids[0]));
    assert_eq!(fixture.take_run_ids().await.len(), 2);
}
