//! ClickHouse's deduplication and partial failures, a load balancer in front of it, and Oracle's handshake.

use std::io::{Read, Write};
use std::net::TcpListener;

use axum::response::IntoResponse;
use reqwest::Url;
use testkit::{Database, MockHttpServer};

use super::fixture::{assert_contains, create_script_project, run_script};
use crate::support::{RUNTIME, create_project, list_dead_letters};

#[test]
#[ignore = "needs ClickHouse"]
fn rows_that_a_new_run_inserts_again_are_not_deduplicated() {
    let database = Database::clickhouse();
    database.execute(
        "create table hits (n Int8) engine MergeTree order by n settings non_replicated_deduplication_window = 100",
    );
    let script = "alter table hits delete where 1 settings mutations_sync = 1; insert into hits values (1)";
    for _ in 0..2 {
        run_script(&database, "", script).assert_success();
        assert_eq!(database.count_rows("hits"), 1);
    }
    let insert_twice = "set deduplicate_insert = 'enable'; insert into hits values (2); insert into hits values (2)";
    run_script(&database, "", insert_twice).assert_success();
    assert_eq!(database.count_rows("hits where n = 2"), 1);
}

#[test]
#[ignore = "needs ClickHouse"]
fn the_transient_error_of_one_shard_is_not_retried() {
    let database = Database::clickhouse();
    database.execute("create table hits (n Int8) engine MergeTree order by n");
    let script = "insert into hits select throwIf(1, 'Received from shard2:9000. Too many queries', toInt16(202)) \
                  settings allow_custom_error_code_in_throwif = 1";
    let project = create_script_project(&database, "retry = { attempts = 3, initial = '5ms' }", script);
    project.run(&["trigger", "t"]).assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();
    let letter = list_dead_letters(&project).remove(0).to_string();
    assert_contains(&letter, "statement 1 may have taken effect");
    assert_contains(&letter, "Code: 202");
}

/// Starts a proxy for `database` that acknowledges the rows of a sync without forwarding them, as if they had reached
/// another replica.
fn start_lossy_proxy(database: &Database) -> MockHttpServer {
    let (proxy, url) = (MockHttpServer::start(), Url::parse(database.url()).unwrap());
    proxy.set_responder(move |request| {
        if request.uri.contains("query=INSERT") {
            return ().into_response();
        }
        let address = format!("http://{}:{}{}", url.host_str().unwrap(), url.port().unwrap(), request.uri);
        let forward = async {
            let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
            let request = client.post(address).basic_auth(url.username(), url.password()).body(request.text.clone());
            let response = request.send().await.unwrap();
            (response.status(), response.text().await.unwrap())
        };
        std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(forward)).join().unwrap()).into_response()
    });
    proxy
}

#[test]
#[ignore = "needs ClickHouse"]
fn an_incomplete_staging_table_is_not_published() {
    let target = Database::clickhouse();
    target.execute("create table hits (n Int64) engine MergeTree order by n");
    target.execute("insert into hits values (7)");
    let proxy = start_lossy_proxy(&target);
    let task_settings = format!(
        "kind = 'sync'\ninto = {{ datasource = 'mart', table = 'hits', mode = 'replace' }}\n\
         [datasources.mart]\ntype = 'clickhouse'\nurl = '{}/{}'",
        proxy.url(),
        target.name()
    );
    let output = run_script(&Database::sqlite(), &task_settings, "select 1 as n").assert_exit_code(1);
    assert_contains(&output.stderr, "the staging table has 0 rows, and 1 were sent");
    assert_eq!(target.query_value("select sum(n) from hits"), "7");
    let requests = proxy.take_requests();
    for sql in ["SELECT count()", "SELECT entry", "INSERT INTO"] {
        let request = requests.iter().find(|request| request.text.starts_with(sql)).expect(sql);
        assert_contains(&request.uri, "async_insert=0&select_sequential_consistency=1");
    }
}

#[test]
fn an_oracle_server_that_requires_native_encryption_is_a_permanent_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let project = create_project(&format!(
        "[datasources.db]\nurl = 'oracle://user:password@{}/service'\n\
         [tasks.t]\ndatasource = 'db'\nsql = 'select 1 from dual'\nretry = {{ attempts = 3, initial = '5ms' }}",
        listener.local_addr().unwrap()
    ));
    std::thread::spawn(move || {
        // An ACCEPT packet of 48 bytes for protocol version 319. 0x10 is the flag that requires native encryption.
        let accept_packet = [&[0, 48, 0, 0, 2, 0, 0, 0, 0x01, 0x3f][..], &[0x10; 38]].concat();
        for mut socket in listener.incoming().flatten() {
            let _ = socket.read(&mut [0; 4096]).and_then(|_| socket.write_all(&accept_packet));
            let _ = socket.read_to_end(&mut Vec::new());
        }
    });
    project.run(&["trigger", "t"]).assert_success();
    project.run(&["worker", "--until-idle"]).assert_success();
    let letter = list_dead_letters(&project).remove(0);
    assert_contains(&letter.to_string(), "native network encryption");
    assert_eq!(letter["attempts"], 1);
}

#[test]
#[ignore = "needs ClickHouse"]
fn a_run_waits_for_its_mutations_and_distributed_inserts() {
    let database = Database::clickhouse();
    database.execute("create table hits (n Int8) engine MergeTree order by tuple()");
    database.execute("insert into hits values (1)");
    run_script(&database, "", "alter table hits update n = n + 1 + sleepEachRow(0.5) where 1").assert_success();
    assert_eq!(database.query_value("select n from hits"), "2");
    run_script(&database, "", "select throwIf(not getSetting('distributed_foreground_insert'))").assert_success();
    let output = run_script(&database, "", "alter table hits update n = throwIf(n = 2, 'bad row') where 1");
    assert_contains(&output.assert_exit_code(1).stderr, "bad row");
}
