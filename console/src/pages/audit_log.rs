//! The audit log page.

use askama::Template;
use axum::response::Response;
use producer::queries;

use super::layout::{Page, render_page};
use crate::components::audit_table::AuditTable;
use crate::context::RequestContext;
use crate::error::Result;
use crate::extract::FormFields;

const MAX_ENTRIES: usize = 200;

#[derive(Template)]
#[template(path = "pages/audit_log.html")]
struct AuditLogPage<'a> {
    subject: &'a str,
    table: AuditTable,
}

impl Page for AuditLogPage<'_> {
    const SECTION_PATH: Option<&'static str> = Some("/changes");

    fn format_title(&self) -> String {
        "Changes".into()
    }
}

pub async fn list_audit_entries(context: RequestContext, fields: FormFields) -> Result<Response> {
    let subject = fields.get("subject").map(str::trim);
    let entries = queries::audit_log::list_audit_entries(&context.producer, subject, MAX_ENTRIES).await?;
    let table = AuditTable::new(entries, &context.producer.definitions().settings.timezone).with_subject_column();
    render_page(&context, AuditLogPage { subject: fields.get_or_empty("subject"), table }, &fields).await
}
