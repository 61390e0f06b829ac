//! Reads the fixtures that format version 1 wrote, and compares its outputs with the current ones.

use serde_json::Value;
use testkit::Project;

use crate::support::open_sqlite;

pub fn read_fixture(path: &str) -> String {
    std::fs::read_to_string(testkit::repository_root().join("tests/e2e/compatibility/v1").join(path)).unwrap()
}

/// Creates the SQLite database `file` in the project from the fixture `dump`.
pub fn restore_sqlite(project: &Project, file: &str, dump: &str) {
    project.write_file(file, "");
    open_sqlite(project, file).execute(&read_fixture(dump));
}

/// Asserts that `actual` has every field of `expected` with the same value, except for `ignored_keys`. Additional
/// fields are compatible. `location` names the value in the failure message.
pub fn assert_superset(actual: &Value, expected: &Value, ignored_keys: &[&str], location: &str) {
    // An operation may gain optional parameters, and a task further kinds of health issues.
    let is_extensible = location.ends_with(".parameters") || location.ends_with("Trouble.enum");
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                let actual = actual.get(key).unwrap_or_else(|| panic!("{location} has no field `{key}`"));
                if !ignored_keys.contains(&key.as_str()) {
                    assert_superset(actual, expected, ignored_keys, &format!("{location}.{key}"));
                }
            }
        }
        (Value::Array(actual), Value::Array(expected))
            if actual.len() == expected.len() || (is_extensible && actual.len() > expected.len()) =>
        {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_superset(actual, expected, ignored_keys, &format!("{location}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{location}"),
    }
}
