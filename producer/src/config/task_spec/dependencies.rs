//! Parses `after`, `depends_on_past` and `restate`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::Deserialize;
use toml::Value;

use crate::config::table_reader::TableReader;
use crate::model::{DependencyConfig, NamedWindow};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ParentEntry {
    task: String,
    window: Option<String>,
}

/// Returns the keys in `after`, sorted and distinct, and the other dependency settings.
pub(super) fn parse_dependencies(table: &mut TableReader) -> (Vec<String>, DependencyConfig) {
    let parents = table.take_with("after", parse_parents).unwrap_or_default();
    let config = DependencyConfig {
        windows: parents.iter().filter_map(|(key, window)| Some((key.clone(), (*window)?))).collect(),
        depends_on_past: table.take("depends_on_past"),
        inferred_depends_on_past: OnceLock::new(),
        is_restatable: table.take("restate").unwrap_or(true),
    };
    (parents.into_keys().collect(), config)
}

/// Parses one entry or a list of entries.
fn parse_parents(value: Value) -> Result<BTreeMap<String, Option<NamedWindow>>, String> {
    let mut parents = BTreeMap::new();
    for entry in if let Value::Array(entries) = value { entries } else { vec![value] } {
        let (key, window) = parse_entry(entry)?;
        if parents.insert(key.clone(), window).is_some_and(|previous| previous != window) {
            return Err(format!("`after` names `{key}` twice, with different windows"));
        }
    }
    Ok(parents)
}

fn parse_entry(entry: Value) -> Result<(String, Option<NamedWindow>), String> {
    match entry {
        Value::String(key) => Ok((key, None)),
        Value::Table(_) => {
            let ParentEntry { task, window } =
                entry.try_into().map_err(|error| format!("invalid entry in `after`: {}", error.message()))?;
            let window = window.map(|text| text.parse()).transpose();
            Ok((task.clone(), window.map_err(|error| format!("`after` entry for `{task}`: {error}"))?))
        }
        other => Err(format!(
            "expected a task key or {{ task = \"KEY\", window = \"WINDOW\" }} in `after`, found {}",
            other.type_str()
        )),
    }
}
