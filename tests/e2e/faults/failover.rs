//! Servers that change under a running project: a promotion, a pooler, an edited URL, a dropped receipt table.

use std::time::{Duration, Instant};

use testkit::{Database, Proxy, Server, Session, wait_until};

use super::fixture::{Fixture, RunRange, Urls, build_batchable_sql, build_unbatchable_sql};

const MAX_RECOVERY_TIME: Duration = Duration::from_secs(10);

/// The number of runs under load. `SQLSTAMP_FAILOVER_RUNS` selects the long form.
fn get_run_count() -> i64 {
    std::env::var("SQLSTAMP_FAILOVER_RUNS").map_or(600, |count| count.parse().expect("a number of runs"))
}

/// Submits half of the runs through the store, and the others directly to the broker.
fn submit_load(fixture: &Fixture) -> RunRange {
    let backfilled = fixture.allocate_runs(get_run_count() / 2);
    fixture.backfill(&backfilled, 16, "").wait().assert_success();
    let build_sql = |run| if run % 2 == 0 { build_batchable_sql(run) } else { build_unbatchable_sql(run) };
    backfilled.start..fixture.enqueue(get_run_count() / 2, build_sql).end
}

/// Returns `url` with the address of `server_url` in place of its own.
fn replace_address(url: &str, server_url: &str) -> String {
    url.replace(get_address(url), get_address(server_url))
}

fn get_address(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}

fn query_count(session: &mut Session, table: &str) -> i64 {
    session.query_rows(&format!("select count(*) from {table}"))[0][0].as_deref().unwrap().parse().unwrap()
}

/// Makes the primary read-only while it keeps its connections, and promotes the standby.
fn promote_standby(primary_url: &str, standby_url: &str) {
    let mut primary = Session::connect(primary_url);
    primary.execute("alter system set default_transaction_read_only = on");
    primary.execute("select pg_reload_conf()");
    wait_until("the setting to load", || primary.query_rows("show transaction_read_only") == [[Some("on".to_owned())]]);
    let fenced_at = primary.query_rows("select clock_timestamp()")[0][0].clone().unwrap();
    let open_writers = format!("pg_stat_activity where backend_type = 'client backend' and xact_start < '{fenced_at}'");
    wait_until("the open transactions to end", || query_count(&mut primary, &open_writers) == 0);
    Session::connect(standby_url).execute("select pg_promote()");
}

/// The datasource is behind an endpoint that moves, and the store's URL lists both hosts, or the other way round.
fn runs_take_effect_once_through_a_promotion(is_store_behind_endpoint: bool) {
    let server = Server::start("postgres_pair");
    let (primary_url, standby_url) = (server.url(), server.get_address("STANDBY_URL"));
    let (target, store) = (Database::create_on(&primary_url), Database::create_on(&primary_url));
    let endpoint = Proxy::start(&primary_url);
    let build_url = |database: &Database, is_behind_endpoint| match is_behind_endpoint {
        true => replace_address(database.url(), endpoint.url()),
        false => {
            let primary = get_address(&primary_url);
            database.url().replace(primary, &format!("{primary},{}", get_address(&standby_url)))
        }
    };
    let urls = Urls {
        target: Some(build_url(&target, !is_store_behind_endpoint)),
        store: Some(build_url(&store, is_store_behind_endpoint)),
        broker: None,
    };
    let mut fixture = Fixture::new(target, urls);
    let runs = submit_load(&fixture);
    let mut process = fixture.project.spawn(&["up"]);
    wait_until("the first runs", || fixture.count_rows() > get_run_count() / 10);

    promote_standby(&primary_url, &standby_url);
    endpoint.redirect_to(&standby_url);
    let promoted_at = Instant::now();
    fixture.target.redirect_to(&replace_address(fixture.target.url(), &standby_url));
    let mut new_store = Session::connect(&replace_address(store.url(), &standby_url));
    let mut measure_progress =
        || [fixture.count_rows(), query_count(&mut new_store, "sqlstamp_runs where state = 'succeeded'")];
    let at_promotion = measure_progress();
    assert!(at_promotion[0] < get_run_count(), "the promotion must happen under load");
    wait_until("work to resume", || measure_progress().iter().zip(at_promotion).all(|(now, before)| *now > before));
    println!("work resumed after {:?}", promoted_at.elapsed());
    assert!(promoted_at.elapsed() < MAX_RECOVERY_TIME, "{}", process.read_stderr());

    process.terminate().assert_success();
    fixture.check_invariants(&runs).assert_exactly_once();
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn promotion_with_the_store_behind_an_endpoint() {
    runs_take_effect_once_through_a_promotion(true);
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn promotion_with_the_datasource_behind_an_endpoint() {
    runs_take_effect_once_through_a_promotion(false);
}

#[test]
#[ignore = "needs MariaDB"]
fn worker_leaves_a_mysql_server_that_has_become_read_only() {
    let old_primary = Server::start("mariadb");
    let new_target = Database::mariadb();
    let (name, user) = (new_target.name().to_owned(), testkit::unique_name("app"));
    // An administrator could write despite `read_only`.
    let create_account = format!("create user {user} identified by 'pw'; grant all on {name}.* to {user}");
    let mut old_admin = Session::connect(&old_primary.url());
    old_admin.execute(&format!("create database {name}; create table {name}.hits (run bigint); {create_account}"));
    new_target.execute(&create_account);
    let endpoint = Proxy::start(&old_primary.url());
    let url = format!("mysql://{user}:pw@{}/{name}", get_address(endpoint.url()));
    let fixture = Fixture::new(new_target, Urls { target: Some(url), ..Urls::default() });
    let _worker = fixture.project.spawn(&["worker"]);
    fixture.enqueue(20, build_unbatchable_sql);
    wait_until("runs on the old primary", || query_count(&mut old_admin, &format!("{name}.hits")) == 20);

    old_admin.execute("set global read_only = on");
    endpoint.redirect_to(fixture.target.url());
    let moved_at = Instant::now();
    fixture.enqueue(20, build_unbatchable_sql);
    wait_until("runs on the new primary", || fixture.count_rows() == 20);
    assert!(moved_at.elapsed() < MAX_RECOVERY_TIME);
}

#[test]
#[ignore = "needs PgBouncer"]
fn runs_take_effect_once_through_a_pooler_that_a_killed_worker_leaves() {
    let store = Database::pgbouncer();
    store.execute("create publication everything for all tables");
    let fixture = Fixture::new(Database::pgbouncer(), Urls { store: Some(store.url().into()), ..Urls::default() });
    let runs = submit_load(&fixture);
    let mut process = fixture.project.spawn(&["up"]);
    wait_until("the first runs", || fixture.count_rows() > get_run_count() / 10);
    process.kill();
    fixture.check_invariants(&runs).assert_exactly_once();
    let lacks_identity = "pg_class c where relname like 'sqlstamp%' and relkind = 'r' and relreplident = 'd' \
        and not exists (select from pg_index where indrelid = c.oid and indisprimary)";
    assert_eq!(store.count_rows(lacks_identity), 0);
}

#[test]
fn worker_follows_edits_of_the_datasources() {
    let (fixture, other) = (Fixture::embedded(Database::sqlite()), Database::sqlite());
    other.execute("pragma journal_mode = wal; create table hits (run bigint)");
    let worker = fixture.project.spawn(&["worker"]);
    fixture.enqueue(5, build_batchable_sql);
    wait_until("runs on the first URL", || fixture.count_rows() == 5);

    let settings = std::fs::read_to_string(fixture.project.path().join("sqlstamp.toml")).unwrap();
    let added = format!("\n[datasources.added]\nurl = '{}'", fixture.target.url());
    let edited = settings.replace(fixture.target.url(), other.url()) + &added;
    fixture.project.write_file("sqlstamp.toml", &edited);
    fixture.enqueue(5, build_batchable_sql);
    fixture.publish([serde_json::json!({"id": "a", "task": "t", "datasource": "added", "sql": "delete from hits"})]);
    wait_until("runs on both URLs", || (other.count_rows("hits"), fixture.count_rows()) == (5, 0));

    fixture.project.write_file("other.toml", &edited);
    fixture.project.write_file("sqlstamp.toml", "[datasources.db");
    let message = super::fixture::build_message(1, &build_batchable_sql(1)).to_string();
    fixture.project.run_with_input(&["enqueue", "-c", "other.toml"], &message).assert_success();
    wait_until("a run despite the error", || other.count_rows("hits") == 6);
    wait_until("the error to be logged", || worker.read_stderr().contains("cannot reload the datasources"));
}

#[test]
fn recreating_a_dropped_receipt_table_is_logged() {
    let fixture = Fixture::embedded(Database::sqlite());
    let run_one = || {
        fixture.enqueue(1, build_batchable_sql);
        fixture.project.run(&["worker", "--until-idle"]).assert_success().stderr
    };
    run_one();
    assert!(!run_one().contains("receipt table"));
    fixture.target.execute("drop table sqlstamp_receipts");
    assert!(run_one().lines().any(|line| line.contains("WARN") && line.contains("created the receipt table")));
}
