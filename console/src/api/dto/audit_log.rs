//! API types for the audit log.

use jiff::Timestamp;
use producer::model;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListAuditEntriesQuery {
    /// A run id or a task key.
    pub subject: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Change)]
pub struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    actor: String,
    /// The command, such as `trigger`, `cancel` or `pause`.
    action: &'static str,
    /// A run id or a task key.
    subject: String,
    /// The operator's explanation, for a mark.
    note: Option<String>,
}

impl From<model::AuditEntry> for AuditEntry {
    fn from(entry: model::AuditEntry) -> Self {
        Self {
            at: entry.at,
            actor: entry.actor,
            action: entry.action.as_str(),
            subject: entry.subject,
            note: entry.note,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Changes)]
pub struct AuditEntryList {
    #[serde(rename = "changes")]
    pub entries: Vec<AuditEntry>,
}
