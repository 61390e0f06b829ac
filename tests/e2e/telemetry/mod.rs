//! Logs, traces, metrics and health endpoints.

pub mod collector;
mod endpoints;
mod export;
mod logs;
mod secrets;
mod traces;

use serde_json::Value;
use testkit::{Database, Project};

use crate::support::create_project;

pub const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
pub const PARENT_SPAN_ID: &str = "00f067aa0ba902b7";

pub fn format_traceparent() -> String {
    format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-01")
}

/// Creates a project on the embedded queue, whose datasource `db` is `database` with a new table `t`.
fn create_traced_project(database: &Database, tasks: &str) -> Project {
    database.execute("create table t (n int)");
    create_project(&format!("name = 'shop'\n[datasources.db]\nurl = '{}'\n{tasks}", database.url()))
}

const INSERT_TASK: &str = "[tasks.add]\ndatasource = 'db'\nsql = 'insert into t values (1)'\n";

pub fn parse_json_log(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}
