//! Builds the URLs of the console's pages.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The characters to escape in a path segment. `@` and `:` are excluded to keep run ids readable.
const PATH_SEGMENT_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'@').remove(b':');

pub fn build_task_url(task_key: &str) -> String {
    format!("/tasks/{}", utf8_percent_encode(task_key, PATH_SEGMENT_ESCAPES))
}

pub fn build_run_url(run_id: &str) -> String {
    format!("/runs/{}", utf8_percent_encode(run_id, PATH_SEGMENT_ESCAPES))
}

pub fn build_backfill_url(number: i64) -> String {
    format!("/backfills/{number}")
}

/// `node_name` is `datasource:table` or `datasource:table.column`.
pub fn build_lineage_url(node_name: &str) -> String {
    build_url("/lineage", &[("of", Some(node_name))])
}

/// Returns the URL of the page at `path`, filtered to one task.
pub fn build_task_filter_url(path: &str, task_key: &str) -> String {
    build_url(path, &[("task", Some(task_key))])
}

/// Appends to `path` a query string of the `parameters` that have a value.
pub fn build_url(path: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let pairs = parameters.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_id_is_escaped_as_one_path_segment() {
        assert_eq!(build_run_url("sales@2020-08-31T01:00:00Z"), "/runs/sales@2020-08-31T01:00:00Z");
        assert_eq!(build_run_url("x/../<b>?#"), "/runs/x%2F..%2F%3Cb%3E%3F%23");
    }

    #[test]
    fn parameters_without_a_value_are_omitted() {
        assert_eq!(build_url("/runs", &[("task", Some("a b&c")), ("state", None)]), "/runs?task=a+b%26c");
        assert_eq!(build_url("/runs", &[("state", None)]), "/runs");
    }
}
