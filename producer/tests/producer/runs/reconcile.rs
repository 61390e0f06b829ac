//! Finding and replaying the succeeded runs whose receipts are gone.

use shared::broker::{OutgoingMessage, Queue};
use shared::protocol::message::Message;
use shared::protocol::report::{Report, Winner};
use sqlstamp_producer::Error;
use sqlstamp_producer::commands::mark::mark_runs_succeeded;
use sqlstamp_producer::commands::reconcile::{CommittedMessage, find_lost_runs, replay_runs};
use sqlstamp_producer::model::RunState;
use sqlstamp_producer::queries::runs::get_run;

use super::fixture::{Fixture, StoreKind, build_report, dead_event, parse_time, run_id, success_event};

test_on_both_stores!(lost_runs_are_replayed_once_in_commit_order);

async fn lost_runs_are_replayed_once_in_commit_order(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "a: enabled = true\nb: enabled = true");
    for time in ["01:00", "02:00", "03:00"] {
        fixture.trigger("a b", time).await;
    }
    let [kept, marked, dead, first, second, third] =
        [("a", "01:00"), ("b", "01:00"), ("b", "02:00"), ("a", "03:00"), ("b", "03:00"), ("a", "02:00")]
            .map(|(task, time)| run_id(task, time));
    for id in [&marked, &dead, &first] {
        fixture.report_event(id, dead_event()).await;
    }
    mark_runs_succeeded(&fixture.context, &[marked], "by hand", fixture.now).await.unwrap();
    let duplicate = fixture.rerun(&first).await;
    fixture.take_messages().await;
    let build_success = |id: &str, time| Report {
        committed_at: Some(parse_time(time)),
        ..build_report(id, 0, 1, fixture.now, success_event())
    };
    let winner = Winner { run_id: first.clone(), is_same_work: true, result: Default::default() };
    let loss = Report { committed_by: Some(winner), ..build_success(&duplicate, "11:01") };
    let successes = [build_success(&third, "11:03"), build_success(&kept, "11:00"), build_success(&second, "11:02")];
    fixture.record_reports(&[&successes[..], &[loss]].concat()).await;

    let find_missing = async |messages: Vec<CommittedMessage>| {
        Ok::<_, Error>((0..messages.len()).filter(|index| messages[*index].0.receipt_key() != kept).collect())
    };
    assert!(find_lost_runs(&fixture.context, "other", fixture.now, &find_missing).await.unwrap().is_empty());
    let expired_at = parse_time("2027-06-01T00:00:00Z");
    assert!(find_lost_runs(&fixture.context, "db", expired_at, &find_missing).await.unwrap().is_empty());
    let lost_runs = find_lost_runs(&fixture.context, "db", fixture.now, &find_missing).await.unwrap();
    replay_runs(&fixture.context, &lost_runs, fixture.now).await.unwrap();

    let deliveries = fixture.take_deliveries().await;
    let ids: Vec<String> = deliveries.iter().map(|delivery| Message::decode(&delivery.body).unwrap().id).collect();
    assert_eq!(ids, [first, second, third]);
    assert!(
        deliveries.is_sorted_by(|first, second| first.headers.position.unwrap() < second.headers.position.unwrap())
    );
    for (id, delivery) in ids.iter().zip(&deliveries) {
        let detail = get_run(&fixture.context, id).await.unwrap();
        assert_eq!((detail.run.state, detail.body.unwrap().as_bytes()), (RunState::Succeeded, &delivery.body[..]));
        assert_eq!(delivery.headers.concurrency.as_ref().unwrap().to_string(), "1:replay");
    }

    let letter = OutgoingMessage::new(Queue::DeadLetter, deliveries[1].body.clone(), deliveries[1].headers.clone());
    fixture.context.broker().unwrap().publish(&[letter]).await.unwrap();
    fixture.record_reports(&[build_report(&ids[1], 1, 1, fixture.now, dead_event())]).await;
    assert_eq!(fixture.list_dead_letter_ids().await, [&*ids[1]], "a failed replay stays visible");
}
