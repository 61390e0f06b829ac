//! The work that a message carries: one variant for each kind of task.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::request::{HttpRequest, KafkaRecord};
use super::sync_target::SyncTarget;
use crate::error::ValidationError;
use crate::sql::{Guarantee, Script, StatementClass};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename = "Kind", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TaskKind {
    #[default]
    Sql,
    Sync,
    Http,
    Kafka,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Payload {
    /// Rendered SQL: one statement or a script.
    Sql(String),
    Sync(Box<SyncPayload>),
    Http(Box<HttpRequest>),
    Kafka(Box<KafkaRecord>),
}

/// A query whose rows are copied into a table.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SyncPayload {
    /// The rendered query, which runs on the message's datasource.
    pub sql: String,
    pub target: SyncTarget,
    /// Columns of the query whose maximum value the run reports.
    pub watermark_columns: Vec<String>,
    /// When the message was rendered. A run with a later `scheduled_for` that commits after this supersedes it.
    pub resolved_at: Option<Timestamp>,
}

impl Payload {
    pub fn kind(&self) -> TaskKind {
        match self {
            Self::Sql(_) => TaskKind::Sql,
            Self::Sync(_) => TaskKind::Sync,
            Self::Http(_) => TaskKind::Http,
            Self::Kafka(_) => TaskKind::Kafka,
        }
    }

    /// The script of a `sql` payload, or the query of a `sync` payload.
    pub fn sql(&self) -> Option<&str> {
        match self {
            Self::Sql(sql) => Some(sql),
            Self::Sync(sync) => Some(&sync.sql),
            Self::Http(_) | Self::Kafka(_) => None,
        }
    }

    pub fn as_sync(&self) -> Option<&SyncPayload> {
        if let Self::Sync(sync) = self { Some(sync) } else { None }
    }

    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        match self {
            Self::Sql(sql) => validate_sql(sql),
            Self::Sync(sync) => validate_sql(&sync.sql),
            Self::Http(request) => request.validate(),
            Self::Kafka(record) => record.validate(),
        }
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sql(sql) => f.write_str(sql),
            Self::Sync(sync) => f.write_str(&sync.sql),
            Self::Http(request) => request.fmt(f),
            Self::Kafka(record) => record.fmt(f),
        }
    }
}

fn validate_sql(sql: &str) -> Result<(), ValidationError> {
    if sql.trim().is_empty() { Err(ValidationError::new("the message has no `sql`")) } else { Ok(()) }
}

/// Fails unless `script` is read-only and its last statement is a query.
pub fn validate_sync_query(script: &Script) -> Result<(), ValidationError> {
    script.validate()?;
    let ends_with_query = script.body().last().is_some_and(|(_, class)| *class == StatementClass::Read);
    if ends_with_query && script.guarantee() == Guarantee::ReadOnly {
        return Ok(());
    }
    Err(ValidationError::new("a sync's SQL must be read-only: one query, optionally preceded by SET statements"))
}
