//! Triggers and reruns.

use std::assert_matches;

use shared::broker::{Queue, QueueName};
use sqlstamp_producer::Error;
use sqlstamp_producer::commands::rerun::rerun_runs;
use sqlstamp_producer::commands::trigger::{TriggerBatcher, TriggerRequest, trigger_tasks};
use sqlstamp_producer::engine::outbox::relay_batch;
use sqlstamp_producer::queries::audit_log::list_audit_entries;
use sqlstamp_producer::queries::runs::{count_runs, get_run};
use sqlstamp_producer::template::Param;

use super::fixture::{Fixture, StoreKind, dead_event, parse_time, run_id};

test_on_both_stores!(
    same_task_and_time_is_the_same_run,
    idempotency_key_returns_the_same_run,
    rejected_trigger_stores_nothing,
    rerun_renders_the_current_definition_at_the_original_time,
    run_is_published_to_its_tasks_queue,
    text_parameter_is_converted_to_the_type_of_its_default,
);

const TASKS: &str = "t: sql = 'select ${n}', params = { n = 1 }\nopen: sql = 'select ${x}'";

async fn same_task_and_time_is_the_same_run(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    assert!(fixture.try_trigger("t t", Some("09:00"), &[]).await.unwrap().runs[0].is_new);
    assert!(!fixture.try_trigger("t", Some("09:00"), &["n=1"]).await.unwrap().runs[0].is_new);
    let conflict = fixture.try_trigger("t", Some("09:00"), &["n=2"]).await.unwrap_err();
    assert_matches!(conflict, Error::Conflict(_));
    fixture.try_trigger("t", None, &[]).await.unwrap();
    fixture.try_trigger("t", None, &[]).await.unwrap();
    assert_eq!(relay_batch(&fixture.context, fixture.now).await.unwrap(), 0, "a trigger publishes by itself");
    let deliveries = fixture.take_deliveries().await;
    assert_eq!(deliveries.len(), 3);
    assert!(deliveries[0].headers.is_stored);
    let detail = get_run(&fixture.context, &run_id("t", "09:00")).await.unwrap();
    assert_eq!(detail.body.unwrap().as_bytes(), deliveries[0].body);
    assert_eq!(detail.message.unwrap().expires_at, Some(parse_time("2027-05-11T12:00Z")));
}

async fn idempotency_key_returns_the_same_run(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    let batcher = TriggerBatcher::default();
    let mut request =
        TriggerRequest { tasks: vec!["t".into()], idempotency_key: Some("k\0'".into()), ..TriggerRequest::default() };
    let alice = fixture.context.with_actor("alice");
    let (first, second) = tokio::try_join!(
        trigger_tasks(&alice, &batcher, &request, fixture.now),
        trigger_tasks(&alice, &batcher, &request, parse_time("12:01"))
    )
    .unwrap();
    assert_eq!(first.runs[0].run.id, second.runs[0].run.id);
    assert_eq!(fixture.take_run_ids().await.len(), 1);
    let entries = list_audit_entries(&fixture.context, Some(&first.runs[0].run.id), 10).await.unwrap();
    assert_eq!(
        entries.iter().map(|entry| (&*entry.actor, entry.action.as_str())).collect::<Vec<_>>(),
        [("alice", "trigger")]
    );
    request.params.insert("n".into(), Param::from_text("2"));
    assert_matches!(trigger_tasks(&alice, &batcher, &request, fixture.now).await.unwrap_err(), Error::Conflict(_));
}

async fn rejected_trigger_stores_nothing(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", TASKS);
    let huge = format!("x={}", "x".repeat(fixture.context.broker().unwrap().limits().max_body_bytes));
    for (params, expected) in [(&[][..], "`x`"), (&["x=1", "m=1"], "`m` is not a parameter"), (&[&huge], "limit")] {
        let error = fixture.try_trigger("t open", None, params).await.unwrap_err();
        assert!(matches!(error, Error::Validation(_)) && error.to_string().contains(expected), "{error}");
    }
    let unknown = fixture.try_trigger("t nope", None, &[]).await.unwrap_err();
    assert_matches!(unknown, Error::NotFound(_));
    assert_eq!((count_runs(&fixture.context).await.unwrap().total(), fixture.take_run_ids().await.len()), (0, 0));
}

async fn rerun_renders_the_current_definition_at_the_original_time(store: StoreKind) {
    let mut fixture = Fixture::new(store, "12:00", "t: sql = 'selec ${n}, ${s}'");
    let digits = "12345678901234567890123456789012.345678";
    fixture.try_trigger("t", Some("09:00"), &[&format!("n={digits}"), "s=007"]).await.unwrap();
    let original = fixture.take_run_ids().await.remove(0);
    let premature =
        rerun_runs(&fixture.context, std::slice::from_ref(&original), &Default::default(), fixture.now).await;
    assert_matches!(premature.unwrap_err(), Error::Conflict(_));
    fixture.report_event(&original, dead_event()).await;
    fixture.reload_tasks("t: sql = 'select ${n}, ${s}, {@date_timestamp}'").await;
    let rerun = fixture.rerun(&original).await;
    let rerun_again =
        async || rerun_runs(&fixture.context, std::slice::from_ref(&original), &Default::default(), fixture.now).await;
    assert!(rerun_again().await.unwrap_err().to_string().contains("and is queued"));
    assert_eq!(
        fixture.complete_all().await[0].payload.sql().unwrap(),
        format!("select {digits}, '007', {}", parse_time("09:00").as_second())
    );
    assert!(rerun_again().await.unwrap_err().to_string().contains("and is succeeded"));
    assert_eq!(fixture.get_run(&rerun).await.rerun_of, Some(original));
}

async fn run_is_published_to_its_tasks_queue(store: StoreKind) {
    let fixture = Fixture::new(store, "12:00", "heavy: queue = 'big'\nlight: timeout = '1m'");
    fixture.trigger("heavy light", "09:00").await;
    let big = Queue::Work(QueueName::new("big").unwrap());
    assert_eq!(fixture.context.broker().unwrap().get_depth(&big).await.unwrap().ready, 1);
    assert_eq!(fixture.take_run_ids().await, [run_id("light", "09:00")]);
}

async fn text_parameter_is_converted_to_the_type_of_its_default(store: StoreKind) {
    let task = "t: sql = 'select ${n}; ${s}; ${f}', params = { n = [0], s = ['a'], f = true }, misfire = 'Skip'";
    let fixture = Fixture::new(store, "12:00", task);
    for (params, sql) in [
        (["n=1, 2", "s=7,b", "f=False"], "select 1,2; '7','b'; false"),
        (["n=3", "s=[\"a,b\"]", "f=1"], "select 3; 'a,b'; true"),
    ] {
        fixture.try_trigger("t", None, &params).await.unwrap();
        assert_eq!(fixture.complete_all().await[0].payload.sql().unwrap().to_lowercase(), sql);
    }
    assert!(fixture.try_trigger("t", None, &["f=yes"]).await.unwrap_err().to_string().contains("`true` or `false`"));
}
