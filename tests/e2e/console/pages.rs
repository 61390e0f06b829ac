//! The pages and their forms, without JavaScript.

use serde_json::json;
use testkit::wait_until_async;

use super::{TASKS, TestServer, assert_contains_all};
use crate::support::format_settings;

/// Returns the HTML between `start_marker` and the end of its section.
fn extract_section<'a>(page: &'a str, start_marker: &str) -> &'a str {
    page.split_once(start_marker)
        .unwrap_or_else(|| panic!("no {start_marker} in {page}"))
        .1
        .split("</section>")
        .next()
        .unwrap()
}

#[tokio::test]
async fn a_task_shows_its_schedule_gaps_and_charts() {
    let tasks = format!(
        "{TASKS}[tasks.yearly]\ncron = '30 9 1 1 *'\ntimezone = 'Asia/Dubai'\ndatasource = 'db'\nsql = 'select 1'"
    );
    let server = TestServer::start_with("up", "", &tasks, &[]);
    assert_contains_all(
        &server.get_page("/tasks/yearly").await,
        &["09:30", "January", "Asia/Dubai", "-01-01 09:30:00", "UTC+04"],
    );
    for (day, n) in [("01", "5"), ("02", "1250"), ("05", "700")] {
        let fields = [("at", &*format!("2020-08-{day} 03:00")), ("param.n", n)];
        let response = server.submit_form("/tasks/count/trigger", &fields).await.assert_status(303);
        server
            .wait_for_state(
                response.header("location").trim_start_matches("/runs/").split('?').next().unwrap(),
                "succeeded",
            )
            .await;
    }
    let page = server.get_page("/tasks/count?until=2020-08-06").await;
    let calendar = extract_section(&page, r#"id="calendar""#);
    assert_eq!(calendar.matches(r#"<rect class="succeeded""#).count(), 3);
    assert_eq!(calendar.matches(r#"<rect class="missing""#).count(), 31 - 3);
    assert_contains_all(
        calendar,
        &["2020-08-03 03:00:00 CST: 1 with no run", "/backfills?task=count&#38;from=2020-08-03+03"],
    );
    assert_contains_all(
        &page,
        &["<h2>Duration", "Result: n", "2020-08-02 03:00:00 CST: 1250", ">1.5k<", "<mark>${n}</mark>"],
    );

    server.submit_form("/tasks/count/pause", &[]).await.assert_status(303);
    assert_contains_all(&server.get_page("/tasks/count?done=pause.1.0").await, &["The task is paused.", "Resume"]);
    assert_contains_all(
        &server.submit_form("/tasks/count/trigger", &[("at", "noon")]).await.assert_status(422).text,
        &["<h1>", "is not a time"],
    );
}

#[tokio::test]
async fn a_run_shows_its_sql_once_and_the_overview_links_to_it() {
    let server = TestServer::start("up");
    assert_contains_all(&server.get_page("/").await, &["No task needs attention"]);
    let id = server.trigger("fill", "2020-08-31").await;
    server.wait_for_state(&id, "dead").await;
    let overview = server.get_page("/").await;
    assert_contains_all(
        &overview,
        &["1 task needs attention", "1 dead letter", "no such table", &format!("/runs/{id}")],
    );
    assert!(overview.find("/tasks/fill") < overview.find("/tasks/count"));
    assert!(!server.get_page("/?show=failing").await.contains("/tasks/count"));
    assert!(!server.get_page("/?q=DAY").await.contains("/tasks/fill"));

    let path = format!("/runs/{id}");
    let page = server.get_page(&path).await;
    assert_eq!(page.matches("1598832000").count(), 1);
    assert_contains_all(
        extract_section(&page, r#"id="resolved""#),
        &[r#"<span class="keyword">insert</span>"#, "<mark>1598832000</mark>"],
    );
    assert_contains_all(extract_section(&page, r#"id="template""#), &["<mark>{@date_timestamp}</mark>"]);
    assert_contains_all(extract_section(&page, r#"id="attempts""#), &["no such table", "UTC"]);
    assert_contains_all(extract_section(&page, r#"id="downstream""#), &["/tasks/sum", "db:sums"]);
    assert_eq!(server.get_page(&format!("{path}/message")).await, server.get(&path).await.get_field("body"));
    assert_contains_all(&server.get_page("/dependencies?task=sum").await, &[r#"class="task dead""#, "/tasks/sum"]);
    assert_contains_all(&server.get_page("/lineage?of=sums").await, &["/tasks/fill", "db:hits.at"]);

    server.project.write_file(
        "sqlstamp.toml",
        format_settings("", &server.database, &TASKS.replace("into hits (at)", "into hits")),
    );
    wait_until_async("the reload", async || server.get_page(&path).await.contains("changed since this run")).await;

    let purge_fields = [("id", &*id), ("remedy", "purge")];
    assert_contains_all(
        &server.submit_form("/dead-letters", &purge_fields).await.assert_status(200).text,
        &["Purge 1 dead letter?"],
    );
    assert_eq!(server.get(&path).await.json()["state"], "dead");
    server
        .submit_form("/dead-letters", &[&purge_fields[..], &[("confirmed", "yes")]].concat())
        .await
        .assert_status(303);
    assert_eq!(server.get(&path).await.json()["state"], "purged");
}

#[tokio::test]
async fn a_backfill_is_previewed_started_and_shown_with_its_progress() {
    let server = TestServer::start("up");
    let preview = server.get_page("/backfills?task=count&from=2020-08-01&to=2020-08-30").await;
    assert_contains_all(
        &preview,
        &["30 of 30 fire times would run", "Start 30 runs", "2020-08-30 03:00:00", "Asia/Shanghai"],
    );
    assert_contains_all(
        &server.get_page("/backfills?task=count&from=2020-09-01&to=2020-08-01").await,
        &["before it starts"],
    );
    let response =
        server.submit_form("/backfills", &[("task", "count"), ("from", "2020-08-01"), ("to", "2020-08-30")]).await;
    let path = response.assert_status(303).header("location").to_owned();
    wait_until_async("the backfill to finish", async || server.get_page(&path).await.contains("30 of 30 runs ended"))
        .await;
    assert_contains_all(&server.get_page("/backfills").await, &["30 succeeded"]);
}

#[tokio::test]
async fn every_task_kind_shows_its_rendered_payload() {
    let tasks = "[datasources.hook]\nurl = 'http://127.0.0.1:1'\n[datasources.bus]\nurl = 'kafka://127.0.0.1:1'
        [tasks.call]\nkind = 'http'\ndatasource = 'hook'\npath = '/days/{@date_timestamp}'\nbody = 'done'
        [tasks.publish]\nkind = 'kafka'\ndatasource = 'bus'\ntopic = 'days'\nvalue = 'at {@date_timestamp}'
        [tasks.copy]\nkind = 'sync'\ndatasource = 'db'\nsql = 'select {@date_timestamp} as total'
        into = { datasource = 'db', table = 'sums', key = ['total'] }";
    // With no worker, nothing is sent.
    let server = TestServer::start_with("scheduler", "", tasks, &[]);
    let page = server.get_page(&format!("/runs/{}", server.trigger("copy", "2020-08-31").await)).await;
    assert_contains_all(&page, &["<mark>1598832000</mark>", "db:sums (upsert by total)"]);
    for (task, parts) in [("call", ["POST /days/1598832000", "\n\ndone"]), ("publish", ["topic days", "at 1598832000"])]
    {
        let page = server.get_page(&format!("/runs/{}", server.trigger(task, "2020-08-31").await)).await;
        assert_contains_all(extract_section(&page, r#"id="resolved""#), &parts);
        assert_contains_all(extract_section(&page, r#"id="template""#), &["<mark>{@date_timestamp}</mark>"]);
    }
}

#[tokio::test]
async fn user_input_is_html_escaped_on_every_page() {
    const MARKUP: &str = "<xss>";
    let tasks = r#"
        [tasks."a<xss>\"'?#%茶"]
        description = "<xss>"
        cron = "0 0 3 * * ? 2020"
        datasource = "db"
        sql = '''select 1 as "<xss>", ${v} as v -- <xss>'''
        params = { v = "\"><xss>" }
        [tasks.b]
        after = ["a<xss>\"'?#%茶"]
        datasource = "db"
        sql = '''insert into "t<xss>" ("c<xss>") select "d<xss>" from "s<xss>"'''
        [tasks.broken]
        "<xss>" = 1"#;
    let server = TestServer::start_with("up", "", tasks, &[]);
    let key = "a%3Cxss%3E%22%27%3F%23%25%E8%8C%B6";
    server
        .post(&format!("/tasks/{key}/backfills"), json!({"from": "2020-08-01", "to": "2020-08-01"}))
        .await
        .assert_status(201);
    let external_message = json!({"id": "x/../<xss>", "task": "<xss>", "datasource": "<xss>", "sql": "select '<xss>'"});
    server.project.run_with_input(&["enqueue"], external_message.to_string()).assert_success();
    server.wait_for_dead_letters(2).await;

    let encoded_markup = "%22%3E%3Cxss%3E";
    let mut paths: Vec<String> =
        ["/?q=", "/runs?task=", "/changes?subject=", "/lineage?of=", "/dependencies?task=", "/?done="]
            .map(|path| format!("{path}{encoded_markup}"))
            .into();
    paths.extend(["/".into(), format!("/backfills?task={key}&from=2020-08-01&to=2020-08-03&param.v={encoded_markup}")]);
    let mut path_index = 0;
    while let Some(path) = paths.get(path_index).cloned() {
        let page = server.get_page(&path).await;
        assert!(
            ![MARKUP, " style=", "<style", "<script>", "javascript:"].iter().any(|forbidden| page.contains(forbidden)),
            "{path}: {page}"
        );
        let links = page.split(" href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().replace("&#38;", "&"));
        // Calendar links form an infinite sequence, and the raw message is not HTML.
        let should_follow =
            |link: &String| !["until=", "from=", "/message", "#"].iter().any(|part| link.contains(part));
        for link in links.filter(should_follow) {
            if !paths.contains(&link) {
                paths.push(link);
            }
        }
        path_index += 1;
    }
    assert!(paths.contains(&"/runs/x%2F..%2F%3Cxss%3E".to_owned()) && paths.len() > 30, "{paths:?}");
}
