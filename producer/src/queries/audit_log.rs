//! The audit log: which actor did what to which run or task.

use super::pagination::MAX_PAGE_SIZE;
use super::runs::resolve_run_ids;
use crate::context::Context;
use crate::error::Result;
use crate::model::AuditEntry;

/// Lists the entries for `subject`, which is a run id or a task key, or for all subjects; newest first.
pub async fn list_audit_entries(context: &Context, subject: Option<&str>, limit: usize) -> Result<Vec<AuditEntry>> {
    // PostgreSQL rejects NUL. No subject contains a control character, so the replacement matches nothing either.
    let subjects = Vec::from_iter(subject.map(|subject| subject.replace('\0', "\u{1}")));
    let subject = resolve_run_ids(context, &subjects).await?.pop();
    context.store().begin_read().await?.list_audit_entries(subject.as_deref(), limit.min(MAX_PAGE_SIZE)).await
}
