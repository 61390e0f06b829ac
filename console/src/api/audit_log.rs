//! API handler for the audit log.

use axum::Json;
use producer::queries;

use super::dto::{AuditEntry, AuditEntryList, ListAuditEntriesQuery};
use super::pagination::resolve_page_size;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::Query;

/// List audit log entries
#[utoipa::path(
    get, path = "/changes", tag = "changes", operation_id = "list_changes", params(ListAuditEntriesQuery),
    responses((status = 200, description = "The latest entries, newest first", body = AuditEntryList))
)]
pub async fn list_audit_entries(
    context: RequestContext,
    Query(query): Query<ListAuditEntriesQuery>,
) -> Result<Json<AuditEntryList>> {
    let page_size = resolve_page_size(query.limit)?;
    let entries =
        queries::audit_log::list_audit_entries(&context.producer, query.subject.as_deref(), page_size).await?;
    Ok(Json(AuditEntryList { entries: entries.into_iter().map(AuditEntry::from).collect() }))
}
