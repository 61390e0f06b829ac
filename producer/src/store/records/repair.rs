//! The field `repair` of `sqlstamp_runs.detail`.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{DependencyPolicy, RepairScope};

#[derive(Serialize, Deserialize)]
pub(super) struct RepairRecord<'a> {
    first_seq: i64,
    #[serde(with = "DependencyPolicyRecord")]
    waits_for: DependencyPolicy,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    excluded_tasks: Cow<'a, BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DependencyPolicy")]
enum DependencyPolicyRecord {
    #[serde(rename = "all")]
    All,
    #[serde(rename = "existing")]
    Existing,
    #[serde(rename = "same_repair")]
    SameRepair,
    #[serde(rename = "other_tasks")]
    OtherTasks,
}

impl<'a> From<&'a RepairScope> for RepairRecord<'a> {
    fn from(scope: &'a RepairScope) -> Self {
        Self {
            first_seq: scope.first_sequence_number,
            waits_for: scope.policy,
            excluded_tasks: Cow::Borrowed(&scope.excluded_tasks),
        }
    }
}

impl RepairRecord<'_> {
    pub fn into_scope(self) -> Arc<RepairScope> {
        let excluded_tasks = self.excluded_tasks.into_owned();
        Arc::new(RepairScope { first_sequence_number: self.first_seq, policy: self.waits_for, excluded_tasks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_format_is_stable() {
        let json = r#"{"first_seq":7,"waits_for":"same_repair","excluded_tasks":["notice"]}"#;
        let scope = serde_json::from_str::<RepairRecord>(json).unwrap().into_scope();
        assert_eq!((scope.first_sequence_number, scope.policy), (7, DependencyPolicy::SameRepair));
        assert_eq!(serde_json::to_string(&RepairRecord::from(&*scope)).unwrap(), json);
    }
}
