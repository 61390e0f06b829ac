//! `sqlstamp_changes`: the audit log.

use jiff::Timestamp;

use super::backend::{Row, values};
use super::transaction::{Transaction, to_batch};
use crate::error::Result;
use crate::model::{AuditAction, AuditEntry};

fn decode_audit_entry(row: &Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        at: row.get_timestamp("made_at")?,
        actor: row.get("actor")?,
        action: row.parse("action")?,
        subject: row.get("subject")?,
        note: row.get("note")?,
    })
}

impl Transaction {
    /// Inserts one entry for each of `subjects`.
    pub async fn insert_audit_entries(
        &mut self,
        actor: &str,
        action: AuditAction,
        subjects: &[&str],
        at: Timestamp,
    ) -> Result<()> {
        self.insert_noted_audit_entries(actor, action, subjects, None, at).await
    }

    pub async fn insert_noted_audit_entries(
        &mut self,
        actor: &str,
        action: AuditAction,
        subjects: &[&str],
        note: Option<&str>,
        at: Timestamp,
    ) -> Result<()> {
        let sql = "insert into sqlstamp_changes select $1, $2, $3, $4, subject, $5 from batch";
        let params = values![at, actor, action.as_str(), note.map(str::to_owned)];
        self.execute_batch("subject", to_batch(subjects.iter().copied()), sql, params).await
    }

    /// Returns the entries about `subject`, or all entries, newest first.
    pub async fn list_audit_entries(&mut self, subject: Option<&str>, limit: usize) -> Result<Vec<AuditEntry>> {
        let subject_filter = if subject.is_some() { "and subject = $3" } else { "" };
        let sql = format!(
            "select made_at, actor, action, subject, note from sqlstamp_changes where project = $1 {subject_filter}
            order by made_at desc limit $2"
        );
        let mut params = values![limit];
        params.extend(subject.map(Into::into));
        self.query_rows(&sql, params).await?.iter().map(decode_audit_entry).collect()
    }

    pub async fn prune_audit_entries(&mut self, cutoff: Timestamp) -> Result<()> {
        self.execute("delete from sqlstamp_changes where project = $1 and made_at < $2", values![cutoff]).await
    }
}
