//! Golden tests of both stores, on the history that `record.py` created with version 1.

use serde_json::{Value, json};
use testkit::{Child, Database, MockHttpServer, Project, Session, wait_until};

use super::fixtures::{assert_superset, read_fixture, restore_sqlite};
use crate::support::{QUEUE_PATH, STORE_PATH, create_project, open_sqlite, send_api_request, wait_for_listen_url};

/// A project restored from the dumps of one store.
struct Fixture {
    project: Project,
    /// The directory of the dumps: `sqlite` or `postgres`.
    name: &'static str,
    /// The datasource; on PostgreSQL also the store.
    database: Database,
    store: Session,
    webhook: MockHttpServer,
}

impl Fixture {
    fn restore_on_sqlite() -> Self {
        let project = create_project(&read_fixture("full/sqlstamp.toml"));
        restore_sqlite(&project, STORE_PATH, "full/sqlite/store.sql");
        let store = open_sqlite(&project, STORE_PATH);
        Self::restore("sqlite", project, Database::sqlite(), store)
    }

    fn restore_on_postgres() -> Self {
        let project = create_project(&format!("store = '${{env:DATA_URL}}'\n{}", read_fixture("full/sqlstamp.toml")));
        let database = Database::postgres();
        let store = database.session();
        Self::restore("postgres", project, database, store)
    }

    fn restore(name: &'static str, project: Project, database: Database, mut store: Session) -> Self {
        database.execute(&read_fixture(&format!("full/{name}/database.sql")));
        restore_sqlite(&project, QUEUE_PATH, &format!("full/{name}/queue.sql"));
        // Undelivered alerts expire after a week.
        store.execute(&format!("update sqlstamp_alerts set raised_at = {}", jiff::Timestamp::now().as_microsecond()));
        let webhook = MockHttpServer::start();
        project.env("DATA_URL", database.url()).env("ALERT_URL", webhook.url());
        Self { project, name, database, store, webhook }
    }

    fn read_records(&self, file: &str) -> Vec<Value> {
        read_fixture(&format!("full/{}/{file}", self.name)).lines().map(|line| line.parse().unwrap()).collect()
    }

    fn run_json(&self, args: &[&str]) -> Vec<Value> {
        self.project.run(&[args, &["--json"]].concat()).assert_success().parse_json_lines()
    }

    /// Returns the scheduler and the base URL of its API.
    fn start_scheduler(&self) -> (Child, String) {
        let mut scheduler = self.project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
        let url = format!("{}/api/v1", wait_for_listen_url(&mut scheduler));
        (scheduler, url)
    }

    fn drain(&self) {
        self.project.run(&["up", "--until-idle"]).assert_success();
    }

    fn list_days(&self, table: &str) -> Vec<String> {
        self.database
            .query_rows(&format!("select day from {table} order by day"))
            .concat()
            .into_iter()
            .flatten()
            .collect()
    }
}

fn commands_and_endpoints_return_what_version_1_returned(fixture: Fixture) {
    let (commands, endpoints): (Vec<_>, Vec<_>) =
        fixture.read_records("outputs.jsonl").into_iter().partition(|record| record["command"].is_array());
    assert!(commands.len() > 30 && endpoints.len() > 5);
    for record in commands {
        let args = Vec::from_iter(record["command"].as_array().unwrap().iter().filter_map(Value::as_str));
        assert_superset(&fixture.run_json(&args).into(), &record["output"], &[], &args.join(" "));
    }
    let (_scheduler, url) = fixture.start_scheduler();
    for mut record in endpoints {
        let mut expected = record["output"].take();
        let path = record["path"].as_str().unwrap();
        let (_, mut response) = send_api_request(|client| client.get(format!("{url}{path}")));
        // Audit entries with the same timestamp have no defined order.
        for entries in [&mut response, &mut expected].into_iter().filter_map(|body| body.get_mut("changes")) {
            entries.as_array_mut().unwrap().sort_by_key(|entry| format!("{} {}", entry["at"], entry["subject"]));
        }
        // A running scheduler rewrites `reason` in its own wording, and `concerns` depends on the current time.
        assert_superset(&response, &expected, &["reason", "concerns"], path);
    }
}

fn a_request_repeated_across_the_upgrade_returns_its_run(fixture: Fixture) {
    let (_scheduler, url) = fixture.start_scheduler();
    let post = |key: &Value, body: &str| {
        send_api_request(|client| {
            let request = client.post(format!("{url}/tasks/typed/runs")).header("content-type", "application/json");
            request.header("idempotency-key", key.as_str().unwrap()).body(body.to_owned())
        })
    };
    let requests = fixture.read_records("requests.jsonl");
    assert_eq!(requests.len(), 7);
    for request in requests {
        let (status, run) = post(&request["key"], request["body"].as_str().unwrap());
        assert_eq!((status, &run["id"]), (200, &request["id"]), "{request}");
        assert_eq!(post(&request["key"], r#"{"params": {"amount": 99}}"#).0, 409);
    }
}

fn a_redelivered_message_matches_its_receipt(fixture: Fixture) {
    let outputs = fixture.read_records("outputs.jsonl");
    let runs = outputs.iter().filter(|record| record["command"][0] == "show").map(|record| &record["output"][0]);
    let bodies = Vec::from_iter(runs.filter(|run| run["state"] == "succeeded").filter_map(|run| run["body"].as_str()));
    assert!(bodies.len() > 15);
    let count_rows = || ["steps", "appended", "summaries", "reports"].map(|table| fixture.database.count_rows(table));
    let (row_counts, dead_letters) = (count_rows(), fixture.run_json(&["dlq", "list"]));

    fixture.project.run_with_input(&["enqueue"], bodies.join("\n")).assert_success();
    fixture.project.run(&["worker", "--until-idle"]).assert_success();
    assert_eq!((count_rows(), fixture.run_json(&["dlq", "list"])), (row_counts, dead_letters));
}

fn each_watermark_scope_continues_where_it_stopped(fixture: Fixture) {
    for (day, params, expected) in [
        ("2025-02-01", &[][..], "id >= 2 and shop = 'north'"),
        ("2025-02-02", &["--param", "shop=south", "--param", "minimum=1.5"], "id >= 3 and shop = 'south'"),
        ("2025-02-03", &["--param", "shop=south"], "id >= 0 and shop = 'south'"),
    ] {
        let run = fixture.run_json(&[&["trigger", "increment", "--at", day], params].concat()).remove(0);
        fixture.drain();
        let run = fixture.run_json(&["show", run["id"].as_str().unwrap()]).remove(0);
        assert!(run["state"] == "succeeded" && run["sql"].as_str().unwrap().contains(expected), "{run}");
    }
}

fn pending_runs_keep_their_dependencies_and_queues(fixture: Fixture) {
    fixture.database.execute("create table missing (day integer)");
    fixture.project.run(&["dlq", "redrive", "--all"]).assert_success();
    fixture.project.run(&["worker", "--until-idle", "--queue", "heavy"]).assert_success();
    assert_eq!(fixture.list_days("missing"), ["20250102"]);

    // The rerun of `load` holds the reruns of `summary` and `report`; the backfill of `report` lacks its parent.
    fixture.drain();
    assert_eq!(fixture.list_days("loads"), ["20250101", "20250101", "20250102", "20250103", "20250104", "20250105"]);
    assert_eq!(fixture.list_days("reports"), ["20250101", "20250101", "20250102"]);
    let get_timestamp = |task, field: &str| {
        let rerun = fixture.run_json(&["runs", "--task", task]).into_iter().find(|run| run["origin"] == "rerun");
        rerun.unwrap()[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(get_timestamp("load", "ended_at") <= get_timestamp("summary", "started_at"));
    assert!(get_timestamp("summary", "ended_at") <= get_timestamp("report", "started_at"));
    assert_eq!(fixture.run_json(&["show", "follower@2025-01-01T16:00:00Z"])[0]["rows"], json!([["1"]]));

    fixture.project.run(&["backfill", "summary", "--from", "2025-01-03", "--to", "2025-01-03"]).assert_success();
    fixture.drain();
    assert_eq!(fixture.list_days("reports"), ["20250101", "20250101", "20250102", "20250103"]);
}

fn pending_alerts_are_delivered_and_lineage_digests_are_unchanged(mut fixture: Fixture) {
    let select_digests = "select task, digest from sqlstamp_lineage_tasks order by task";
    let digests = fixture.store.query_rows(select_digests);
    fixture.store.execute("update sqlstamp_lineage_tasks set digest = ''");
    let _scheduler = fixture.start_scheduler();
    wait_until("the digests to be recomputed", || fixture.store.query_rows(select_digests) == digests);

    wait_until("the alerts to be delivered", || fixture.run_json(&["alerts"])[0]["waiting"] == 0);
    let requests = fixture.webhook.take_requests();
    let alerts = Vec::from_iter(requests.iter().flat_map(|request| request.body["alerts"].as_array().unwrap()));
    assert_eq!(alerts.len(), 3);
    for alert in alerts {
        assert_eq!((&alert["cause"], &alert["task"]), (&json!("dead"), &json!("failing")));
        assert!(alert["run"].is_string() && alert["detail"].as_str().unwrap().contains("missing"), "{alert}");
    }
}

macro_rules! test_on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_sqlite() {
                super::$test(super::Fixture::restore_on_sqlite());
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$test(super::Fixture::restore_on_postgres());
            }
        }
    )*};
}

test_on_both_stores!(
    commands_and_endpoints_return_what_version_1_returned,
    a_request_repeated_across_the_upgrade_returns_its_run,
    a_redelivered_message_matches_its_receipt,
    each_watermark_scope_continues_where_it_stopped,
    pending_runs_keep_their_dependencies_and_queues,
    pending_alerts_are_delivered_and_lineage_digests_are_unchanged,
);
