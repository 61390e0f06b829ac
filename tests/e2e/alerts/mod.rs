//! Alerts and OpenLineage events, as mock and real servers receive them.

mod chat;
mod mail;
mod openlineage;

use testkit::{MockHttpServer, Project, wait_until};

use crate::support::create_project;

const TOKEN: &str = "t0ken-0f-the-h00k";
/// A table name with mentions and links, which appears in the dead run's error.
const MARKUP_TEXT: &str =
    "茶 <!channel> <@all> <at user_id=1> @here [x](https://link.example) www.link.example link.com";

/// Creates a project whose task `load` has one queued run that fails permanently.
fn create_failing_project(sections: &str) -> Project {
    let project = create_project(&format!(
        "datasources.db.url = 'sqlite:a.db'\ntasks.load = {{ datasource = 'db', sql = 'delete from \"{MARKUP_TEXT}\"' }}\n{sections}"
    ));
    project.run(&["trigger", "load", "--at", "2027-01-02"]).assert_success();
    project
}

#[test]
fn an_alert_survives_restarts_and_receiver_outages_and_leaks_no_secret() {
    let server = MockHttpServer::start();
    server.set_response(500, &format!("no route for /hooks/{TOKEN} with Bearer {TOKEN}-2"));
    let project =
        create_failing_project("[alerts.ops]\nurl = '${env:HOOK}'\nheaders = { Authorization = 'Bearer ${file:key}' }");
    project.run(&["check"]).assert_success();
    project.write_file("key", format!("{TOKEN}-2\r\n"));
    let closed_url = format!("http://127.0.0.1:{}", testkit::find_free_port());
    for base_url in [&closed_url, server.url()] {
        project.env("HOOK", format!("{base_url}/hooks/{TOKEN}"));
        let log = project.run(&["up", "--until-idle"]).assert_success().stderr
            + &project.run(&["alerts"]).assert_success().stdout;
        assert!(log.contains("cannot send to `ops`") && !log.contains(TOKEN), "{log}");
    }
    for file in std::fs::read_dir(project.path().join(".sqlstamp")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(TOKEN));
    }
    let rejected_request = server.take_requests().remove(0);
    server.set_response(204, "");
    project.run(&["up", "--until-idle"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();
    let [delivered_request] = &server.take_requests()[..] else { panic!("expected exactly one request") };
    assert_eq!(rejected_request.headers["idempotency-key"], delivered_request.body["id"].as_str().unwrap());
    assert_eq!(delivered_request.headers["authorization"], format!("Bearer {TOKEN}-2"));
    assert!(delivered_request.body["alerts"][0]["detail"].as_str().unwrap().contains(MARKUP_TEXT));
    assert_eq!(project.run(&["alerts", "--json"]).assert_success().parse_json_lines()[0]["waiting"], 0);
}

#[test]
fn a_scheduler_without_workers_alerts_on_missed_deadlines() {
    let server = MockHttpServer::start();
    let project = create_project(&format!(
        "datasources.db.url = 'sqlite:a.db'\nalerts.ops.url = '{}'
        tasks.often = {{ datasource = 'db', sql = 'select 1', cron = '*/4 * * * * ?', deadline = '1s' }}",
        server.url()
    ));
    let mut scheduler = project.spawn(&["scheduler"]);
    let mut requests = Vec::new();
    wait_until("an alert", || {
        requests.extend(server.take_requests());
        !requests.is_empty()
    });
    assert_eq!(requests[0].body["alerts"][0]["cause"], "deadline");
    scheduler.terminate().assert_success();
}

#[test]
fn check_reports_every_channel_error_and_prints_no_secret() {
    let project = create_project(&format!(
        "datasources.db.url = 'sqlite:a.db'
        tasks.load = {{ datasource = 'db', sql = 'select 1', deadline = '1h' }}
        lineage = {{ namespce = 'x' }}
        [alerts]
        a = {{ url = 'hooks.example/{TOKEN}', on = ['died'] }}
        b = {{ url = 'https://x.example', on = 'dead', tasks = 'laod', headers = '{TOKEN}', secret = 's' }}
        c = {{ url = 'https://x.example', on = 'dead', to = 'nobody', interval = '1s' }}
        d = {{ type = 'pager', on = [] }}"
    ));
    let errors = project.run(&["check"]).assert_exit_code(2).stderr;
    for expected in [
        "sqlstamp.toml:5:15: `url` is not a URL",
        "unknown cause `died`",
        "did you mean `namespace`",
        "no task matches `laod`; did you mean `load`",
        "expected a table of strings",
        "`secret` needs",
        "needs `from` and `to`",
        "must start with smtp://",
        "`nobody` is not an e-mail address",
        "at least 4s",
        "unknown variant `pager`",
        "must not be empty",
    ] {
        assert!(errors.contains(expected) && !errors.contains(TOKEN), "{expected}: {errors}");
    }
}
