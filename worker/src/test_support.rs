//! Builders for the settings, messages and runs that unit tests need.

use serde_json::{Value, json};
use shared::config::Settings;
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use tempfile::TempDir;

use crate::run_context::RunContext;

/// Loads `toml` as the settings of a project in a temporary directory, which is deleted when it is dropped.
pub fn load_settings(toml: &str) -> (Settings, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("sqlstamp.toml");
    std::fs::write(&path, toml).unwrap();
    (Settings::load(&path).unwrap(), directory)
}

/// Returns a message body for the run `run-1` of the task `t` on the datasource `db`, overridden by `fields`.
pub fn build_body(fields: Value) -> String {
    let mut message = json!({"id": "run-1", "task": "t", "datasource": "db"});
    message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    message.to_string()
}

/// Returns the first delivery of the message that [`build_body`] builds from `fields`.
pub fn build_run(fields: Value) -> RunContext {
    RunContext::new(Message::decode(build_body(fields).as_bytes()).unwrap(), Headers::default())
}

/// Returns headers that contain only `x-tenant`, a header that sqlstamp does not define.
pub fn build_unknown_headers() -> Headers {
    let mut headers = Headers::default();
    headers.set("x-tenant", "north");
    headers
}
