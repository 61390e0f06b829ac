//! Adds the downstream tables and tasks to the output of `show` and `dlq show`.

use itertools::Itertools;
use producer::lineage::Downstream;
use serde::Serialize;

use super::format::sanitize_line;

/// The JSON object `fields`, with an additional `downstream` field.
#[derive(Serialize)]
pub struct WithDownstream<T> {
    #[serde(flatten)]
    pub fields: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downstream: Option<Downstream>,
}

/// Returns `None` if `downstream` has neither tables nor tasks.
pub fn format_downstream(downstream: &Downstream) -> Option<String> {
    let text = [("downstream tables: ", &downstream.tables), ("downstream tasks:  ", &downstream.tasks)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(label, names)| format!("{label}{}", sanitize_line(&names.join(", "))))
        .join("\n");
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_lists_are_omitted() {
        let mut downstream = Downstream { tables: Vec::new(), tasks: Vec::new() };
        assert_eq!(format_downstream(&downstream), None);
        downstream.tasks = vec!["sum".into(), "report".into()];
        assert_eq!(format_downstream(&downstream).unwrap(), "downstream tasks:  sum, report");
    }
}
