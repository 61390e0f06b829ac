//! Runs with one concurrency key stay within their limit and in order, within a worker and across workers.

use std::time::Duration;

use serde_json::{Value, json};
use shared::broker::{OutgoingMessage, Queue, QueueName};
use shared::protocol::concurrency::next_position;
use shared::protocol::headers::Headers;
use shared::protocol::report::Event;
use testkit::{Database, Proxy};

use crate::fixture::{Fixture, build_sql_message, with_concurrency, with_fields};

test_on_every_database!(
    positioned_runs_start_in_order_across_workers,
    runs_of_one_worker_start_in_arrival_order_and_share_commits,
    blocked_run_spends_no_attempt_or_timeout_and_starves_nothing,
);

mod warehouses {
    use super::positioned_runs_start_in_order_across_workers;

    test_on_servers!([oracle, clickhouse, hive] positioned_runs_start_in_order_across_workers);
}

mod locks {
    use super::lock_has_one_slot_for_each_allowed_run;

    test_on_servers!([postgres, mariadb, mysql, oracle] lock_has_one_slot_for_each_allowed_run);
}

/// Builds a run that inserts `1000 * number`, plus the number of runs that committed before it.
fn build_numbered_run(number: u32) -> Value {
    let sql = format!("insert into hits select count(*) + {} from hits", 1000 * number);
    with_concurrency(1, build_sql_message(&format!("run{number}"), &sql))
}

#[track_caller]
fn assert_ran_in_order(fixture: &Fixture, run_count: u32) {
    let actual: Vec<String> =
        fixture.database.query_rows("select n from hits order by n").into_iter().flatten().flatten().collect();
    assert_eq!(actual, Vec::from_iter((0..run_count).map(|number| (1001 * number).to_string())));
}

async fn count_reports(fixture: &Fixture, is_counted: impl Fn(&Event) -> bool) -> usize {
    fixture.list_reports().await.iter().filter(|report| is_counted(&report.event)).count()
}

fn is_succeeded(event: &Event) -> bool {
    matches!(event, Event::Succeeded { .. })
}

/// Runs six `messages` with ascending positions on three workers. Each worker has a queue of its own, so that the test
/// decides which runs it receives, and they arrive newest first.
async fn run_on_three_workers(fixture: &Fixture, messages: [Value; 6]) {
    let queues = ["a", "b", "c"].map(|name| QueueName::new(name).unwrap());
    let build_outgoing = |queue: &QueueName, message: &Value, position| {
        let headers = Headers { position, ..Headers::default() };
        OutgoingMessage::new(Queue::Work(queue.clone()), message.to_string().into(), headers)
    };
    let mut workers = Vec::new();
    for queue in &queues {
        workers.push(fixture.start_worker_on(queue.clone(), 4));
        let ping = build_sql_message(queue.as_str(), "insert into hits select n from hits");
        fixture.open_broker().publish(&[build_outgoing(queue, &ping, None)]).await.unwrap();
        fixture.wait_for_report(queue.as_str(), is_succeeded).await;
    }
    let assignments = [0, 1, 0, 0, 1, 2].into_iter().zip(&messages);
    let mut outgoing: Vec<_> =
        assignments.map(|(index, message)| build_outgoing(&queues[index], message, Some(next_position()))).collect();
    outgoing.reverse();
    fixture.open_broker().publish(&outgoing).await.unwrap();
    for message in &messages {
        fixture.wait_for_report(message["id"].as_str().unwrap(), is_succeeded).await;
    }
    for worker in workers {
        worker.stop().await;
    }
    let mut reports = fixture.list_reports().await;
    reports.retain(|report| report.id.starts_with("run") && is_succeeded(&report.event));
    reports.sort_by_key(|report| report.committed_at);
    let actual: Vec<_> = reports.iter().map(|report| (&*report.id, report.attempt)).collect();
    assert_eq!(actual, messages.each_ref().map(|message| (message["id"].as_str().unwrap(), 1)));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn positioned_syncs_into_redis_start_in_order_across_workers() {
    let (mut fixture, url) = (Fixture::new(Database::sqlite()), testkit::get_server_url("redis"));
    fixture.add_settings(&format!("[datasources.cache]\nurl = '{url}'"));
    let hash = testkit::unique_name("hash");
    let build_sync = |number| {
        let fields = json!({
            "kind": "sync",
            "into": {"datasource": "cache", "table": hash, "mode": "replace", "key": ["n"]},
            "concurrency": {"key": hash, "limit": 1},
        });
        with_fields(build_sql_message(&format!("run{number}-{hash}"), &format!("select {number} as n")), fields)
    };
    run_on_three_workers(&fixture, std::array::from_fn(build_sync)).await;
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    assert_eq!(redis::cmd("HKEYS").arg(&hash).query::<Vec<String>>(&mut connection).unwrap(), ["5"]);
    redis::cmd("DEL").arg(&hash).exec(&mut connection).unwrap();
}

async fn positioned_runs_start_in_order_across_workers(fixture: Fixture) {
    run_on_three_workers(&fixture, std::array::from_fn(|number| build_numbered_run(number as u32))).await;
    assert_ran_in_order(&fixture, 6);
}

async fn runs_of_one_worker_start_in_arrival_order_and_share_commits(fixture: Fixture) {
    // The duplicate fails a group, whose members must then keep their order.
    fixture.publish((0..150).chain([3]).chain(150..300).map(build_numbered_run)).await;
    fixture.drain().await;
    assert_ran_in_order(&fixture, 300);
    if fixture.database.dialect() == "postgres" {
        let transaction_count = fixture.database.query_value("select count(distinct xmin::text) from hits");
        assert!(transaction_count.parse::<u32>().unwrap() < 250, "{transaction_count} transactions");
    }
}

async fn blocked_run_spends_no_attempt_or_timeout_and_starves_nothing(mut fixture: Fixture) {
    fixture.add_settings("max_connections = 1");
    let holder_queue = QueueName::new("holder").unwrap();
    let holder = with_concurrency(1, build_sql_message("holder", fixture.get_long_running_query()));
    let holder = OutgoingMessage::new(Queue::Work(holder_queue.clone()), holder.to_string().into(), Headers::default());
    fixture.open_broker().publish(&[holder]).await.unwrap();
    let holding_worker = fixture.start_worker_on(holder_queue, 1);
    fixture.wait_for_report("holder", |event| matches!(event, Event::Running { .. })).await;
    // The report precedes the lock if the connection is slow.
    let probe = with_concurrency(1, build_sql_message("probe", "select 1"));
    testkit::wait_until_async("the lock", async || is_blocked(&fixture, probe.clone()).await).await;

    let single_attempt = json!({"timeout": "2s", "retry": {"attempts": 1}});
    fixture.publish((0..40).map(|number| with_fields(build_numbered_run(number), single_attempt.clone()))).await;
    fixture.publish([build_sql_message("other", "select 1")]).await;
    let worker = fixture.start_worker(1).await;
    fixture.wait_for_report("other", is_succeeded).await;
    tokio::time::sleep(Duration::from_millis(2200)).await;
    assert_eq!(fixture.database.count_rows("hits"), 0);
    holding_worker.stop().await;
    testkit::wait_until_async("every run", async || count_reports(&fixture, is_succeeded).await == 41).await;
    worker.stop().await;
    assert_ran_in_order(&fixture, 40);
}

async fn is_blocked(fixture: &Fixture, message: Value) -> bool {
    tokio::time::timeout(Duration::from_secs(1), fixture.run_message(message)).await.is_err()
}

/// The runs execute without a consumer, so only the lock in the database keeps them apart.
async fn lock_has_one_slot_for_each_allowed_run(fixture: Fixture) {
    fixture.run_sql("delete from hits").await.unwrap();
    let mut gate = fixture.database.session();
    let (lock_gate, wait_for_gate, count_waiting, open_gate) = match fixture.database.dialect() {
        "mysql" => (
            "select get_lock(database(), 0)",
            "select get_lock(database(), 600)",
            "information_schema.processlist where db = database() and info like 'select get_lock%'",
            "select release_lock(database())",
        ),
        "postgres" => (
            "select pg_advisory_lock(1)",
            "select pg_advisory_lock_shared(1)",
            "pg_stat_activity where datname = current_database() and wait_event = 'advisory'",
            "select pg_advisory_unlock(1)",
        ),
        _ => return check_oracle_slots(&fixture).await,
    };
    gate.execute(lock_gate);
    let scripts = [wait_for_gate.to_owned(), format!("insert into hits values (1); commit; {wait_for_gate}")];
    let [read_only, stepwise] =
        [0, 1].map(|index| with_concurrency(2, build_sql_message(&format!("holder{index}"), &scripts[index])));
    let transactional = with_concurrency(2, build_sql_message("third", "insert into hits values (2)"));
    let probe = async {
        testkit::wait_until_async("two holders", async || fixture.database.count_rows(count_waiting) == 2).await;
        assert!(is_blocked(&fixture, transactional.clone()).await);
        let other_key = json!({"id": "fourth", "concurrency": {"key": "other", "limit": 1}});
        fixture.run_message(with_fields(transactional.clone(), other_key)).await.unwrap();
        gate.execute(open_gate);
        fixture.run_message(transactional.clone()).await
    };
    let (first, second, third) = tokio::join!(fixture.run_message(read_only), fixture.run_message(stepwise), probe);
    assert!([&first, &second, &third].iter().all(|result| result.is_ok()), "{first:?} {second:?} {third:?}");
    assert_eq!(fixture.database.count_rows("hits"), 3);
}

async fn check_oracle_slots(fixture: &Fixture) {
    let run_numbered = async |number| {
        let sql = format!("insert into hits select count(*) + {number} from hits; select count(*) from pg_sleep(0.5)");
        fixture.run_message(with_concurrency(1, build_sql_message(&format!("run{number}"), &sql))).await.unwrap()
    };
    tokio::join!(run_numbered(100), run_numbered(200), run_numbered(300));
    assert_eq!(fixture.database.query_value("select sum(n) from hits"), "603");
    assert_eq!(fixture.database.count_rows("sqlstamp_receipts"), 4);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn snapshot_follows_the_lock_at_a_strict_isolation_level() {
    let fixture = Fixture::new(Database::postgres());
    let name = fixture.database.name();
    fixture.database.execute(&format!("alter database {name} set default_transaction_isolation = 'repeatable read'"));
    let runs = (0..24).map(|number| {
        let sql = "insert into hits select count(*) from hits; select current_setting('transaction_isolation'), \
                   count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()";
        fixture.run_message(with_concurrency(1, build_sql_message(&format!("run{number}"), sql)))
    });
    for result in futures_util::future::join_all(runs).await {
        assert_eq!(result.unwrap().result_set.unwrap().rows, [[Some("repeatable read".into()), Some("1".into())]]);
    }
    assert_eq!(fixture.database.query_value("select count(distinct n) from hits"), "24");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn run_proceeds_on_a_server_that_rejects_the_lock_function() {
    let fixture = Fixture::new(Database::postgres());
    fixture.database.execute("alter function pg_try_advisory_xact_lock(bigint) rename to unavailable");
    fixture.run_message(build_numbered_run(0)).await.unwrap();
    assert_ran_in_order(&fixture, 1);
}

#[tokio::test]
async fn parked_runs_can_be_cancelled_and_keep_their_order_through_a_shutdown() {
    let fixture = Fixture::new(Database::sqlite());
    let holder = with_concurrency(1, build_sql_message("holder", fixture.get_long_running_query()));
    let cancelled = with_concurrency(1, build_sql_message("cancelled", "insert into hits values (-1)"));
    fixture.publish([holder, cancelled].into_iter().chain((0..5).map(build_numbered_run))).await;
    let worker = fixture.start_worker(2).await;
    fixture.publish([build_sql_message("last", "select 1")]).await;
    fixture.wait_for_report("last", is_succeeded).await;
    fixture.cancel_run("cancelled").await;
    fixture.wait_for_report("cancelled", |event| *event == Event::Cancelled).await;
    worker.stop().await;
    fixture.cancel_run("holder").await;
    fixture.drain().await;
    assert_ran_in_order(&fixture, 5);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn server_releases_the_lock_of_a_vanished_worker() {
    let (fixture, mut vanishing) = (Fixture::new(Database::postgres()), Fixture::new(Database::sqlite()));
    let proxy = Proxy::start(fixture.database.url());
    vanishing.reconfigure(proxy.url(), "");
    let mut gate = fixture.database.session();
    gate.execute("begin; lock table hits");
    let holder = with_fields(build_sql_message("holder", "select * from hits"), json!({"timeout": "5s"}));
    let wait_for_holder = testkit::wait_until_async("the holder", async || {
        fixture.database.count_rows("pg_locks where relation = 'hits'::regclass and not granted") == 1
    });
    let mut holding = std::pin::pin!(vanishing.run_message(with_concurrency(1, holder)));
    tokio::select! {
        result = &mut holding => panic!("the holder has ended: {result:?}"),
        () = wait_for_holder => proxy.stall(),
    }
    gate.execute("commit");
    assert!(is_blocked(&fixture, build_numbered_run(0)).await);
    tokio::time::timeout(testkit::DEFAULT_TIMEOUT, fixture.run_message(build_numbered_run(0))).await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn redrive_of_many_keys_opens_few_connections() {
    let fixture = Fixture::new(Database::postgres());
    let messages = (0..600).map(|number| {
        let message = build_sql_message(&format!("run{number}"), "insert into hits values (1)");
        let concurrency = format!("1:{number}").parse().ok();
        let headers = Headers { concurrency, position: Some(next_position()), ..Headers::default() };
        OutgoingMessage::new(Queue::Work(QueueName::default()), message.to_string().into(), headers)
    });
    fixture.open_broker().publish(&messages.collect::<Vec<_>>()).await.unwrap();
    let worker = fixture.start_worker(4).await;
    testkit::wait_until_async("every run", async || fixture.database.count_rows("hits") == 600).await;
    assert!(fixture.database.count_rows("pg_stat_activity where datname = current_database()") <= 8);
    let count_entries = async || fixture.database.count_rows("sqlstamp_receipts where name = '(waiting)'");
    testkit::wait_until_async("empty wait lists", async || count_entries().await == 0).await;
    worker.stop().await;
}
