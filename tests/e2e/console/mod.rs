//! The HTTP API and the console, through the binary.

mod api;
mod dead_letters;
mod external_tools;
mod pages;
mod security;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use testkit::{Child, Database, Project, wait_until_async};

use crate::support::{create_project, format_settings, wait_for_listen_url};

const OPERATOR_TOKEN: &str = "operator-token-0123456789";
const READER_TOKEN: &str = "reader-token-0123456789";

/// `fill` fails until its table is created. The crons are in the past, so they never fire during a test.
const TASKS: &str = r#"
[tasks.count]
description = "Counts the day's hits"
cron = "0 0 3 * * ? 2020"
timezone = "Asia/Shanghai"
datasource = "db"
sql = "select ${n} as n, '{@date}' as day"
params = { n = 1 }

[tasks.fill]
cron = "0 0 * * * ? 2020"
datasource = "db"
sql = "insert into hits (at) values ({@date_timestamp})"

[tasks.sum]
after = ["fill"]
datasource = "db"
sql = "insert into sums (total) select sum(at) from hits"
"#;

/// A project and the process that serves its console and API.
struct TestServer {
    process: Child,
    project: Project,
    database: Database,
    url: String,
    client: Client,
}

struct Response {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl TestServer {
    /// `command` is `up`, or `scheduler` if no run should execute.
    fn start(command: &str) -> Self {
        Self::start_with(command, "", TASKS, &[])
    }

    fn start_with(command: &str, top_level_settings: &str, tasks: &str, env: &[(&str, &str)]) -> Self {
        let database = Database::sqlite();
        database.execute("create table sums (total bigint)");
        let project = create_project(&format_settings(top_level_settings, &database, tasks));
        env.iter().for_each(|(name, value)| _ = project.env(name, value));
        let mut process = project.spawn(&[command, "--listen", "127.0.0.1:0"]);
        let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { url: wait_for_listen_url(&mut process), process, project, database, client }
    }

    fn with_tokens(command: &str, tasks: &str) -> Self {
        Self::start_with(
            command,
            "",
            tasks,
            &[("SQLSTAMP_TOKEN", OPERATOR_TOKEN), ("SQLSTAMP_READ_TOKEN", READER_TOKEN)],
        )
    }

    fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    async fn get_page(&self, path: &str) -> String {
        send_request(self.build_request(Method::GET, path)).await.assert_status(200).text
    }

    async fn submit_form(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        send_request(self.build_request(Method::POST, path).form(fields)).await
    }

    async fn get(&self, path: &str) -> Response {
        send_request(self.build_request(Method::GET, &format!("/api/v1{path}"))).await
    }

    async fn post(&self, path: &str, body: Value) -> Response {
        send_request(self.build_request(Method::POST, &format!("/api/v1{path}")).json(&body)).await
    }

    async fn trigger(&self, task: &str, at: &str) -> String {
        self.post(&format!("/tasks/{task}/runs"), serde_json::json!({"at": at}))
            .await
            .assert_status(201)
            .get_field("id")
    }

    async fn wait_for_state(&self, id: &str, state: &str) -> Value {
        let path = format!("/runs/{id}");
        wait_until_async(&format!("{id} is {state}"), async || self.get(&path).await.json()["state"] == state).await;
        self.get(&path).await.json()
    }

    async fn wait_for_dead_letters(&self, count: usize) {
        let has_count = async || self.get("/dead-letters/causes").await.json()["total"] == count;
        wait_until_async(&format!("{count} dead letters"), has_count).await;
    }

    fn create_hits_table(&self) {
        self.database.execute("create table hits (at bigint)");
    }
}

async fn send_request(request: RequestBuilder) -> Response {
    let response = request.send().await.unwrap();
    Response {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text().await.unwrap(),
    }
}

impl Response {
    #[track_caller]
    fn assert_status(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {}", self.text))
    }

    #[track_caller]
    fn get_field(&self, name: &str) -> String {
        self.json()[name].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// Asserts an `application/problem+json` response with `status` whose detail contains `expected_text`.
    #[track_caller]
    fn assert_problem(self, status: u16, expected_text: &str) {
        let response = self.assert_status(status);
        assert_eq!(
            (response.header("content-type"), &response.json()["status"]),
            ("application/problem+json", &status.into())
        );
        assert!(response.get_field("detail").contains(expected_text), "{}", response.text);
    }
}

/// Returns the value of `field` from each object in `list`.
fn collect_field(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn assert_contains_all(page: &str, parts: &[&str]) {
    for part in parts {
        assert!(page.contains(part), "no `{part}` in:\n{page}");
    }
}
