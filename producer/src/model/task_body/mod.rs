//! The part of a task that depends on its `kind`, with one file per kind.

mod content;
mod http;
mod kafka;
mod sql;
mod sync;

pub use content::{ContentFormat, ContentTemplate, HeaderTemplates};
pub use http::HttpBody;
use jiff::Timestamp;
pub use kafka::KafkaBody;
use shared::error::ValidationError;
use shared::protocol::message::Message;
use shared::protocol::payload::{Payload, TaskKind};
use shared::protocol::version::{CLIENT_SYNTAX_FEATURE, SOURCE_ENCODING_FEATURE};
use shared::sql::{Guarantee, Script};
pub use sql::SqlBody;
pub(super) use sync::PROBE_TIME_OFFSET;
pub use sync::SyncBody;

use super::sourced_template::SourcedTemplate;
use crate::template::RenderContext;

#[derive(Debug, Clone)]
pub enum TaskBody {
    Sql(SqlBody),
    Sync(Box<SyncBody>),
    Http(Box<HttpBody>),
    Kafka(Box<KafkaBody>),
}

impl TaskBody {
    pub fn kind(&self) -> TaskKind {
        match self {
            Self::Sql(_) => TaskKind::Sql,
            Self::Sync(_) => TaskKind::Sync,
            Self::Http(_) => TaskKind::Http,
            Self::Kafka(_) => TaskKind::Kafka,
        }
    }

    pub fn templates(&self) -> Vec<&SourcedTemplate> {
        match self {
            Self::Sql(sql) => vec![&sql.template],
            Self::Sync(sync) => sync.templates(),
            Self::Http(http) => http.templates(),
            Self::Kafka(kafka) => kafka.templates(),
        }
    }

    /// The features that a worker needs to run this body's messages.
    pub(super) fn list_required_features(&self) -> Vec<String> {
        let (sql, has_source_encoding) = match self {
            Self::Sql(sql) => (sql, false),
            Self::Sync(sync) => (&sync.query, sync.target.source_encoding.is_some()),
            Self::Http(_) | Self::Kafka(_) => return Vec::new(),
        };
        let features =
            [(CLIENT_SYNTAX_FEATURE, sql.uses_client_syntax), (SOURCE_ENCODING_FEATURE, has_source_encoding)];
        features.into_iter().filter(|(_, is_required)| *is_required).map(|(name, _)| name.to_owned()).collect()
    }

    pub(super) fn render_payload(&self, context: &RenderContext, now: Timestamp) -> Result<Payload, ValidationError> {
        Ok(match self {
            Self::Sql(sql) => Payload::Sql(sql.template.render(context)?),
            Self::Sync(sync) => Payload::Sync(sync.render_payload(context, now)?.into()),
            Self::Http(http) => Payload::Http(http.render_request(context)?.into()),
            Self::Kafka(kafka) => Payload::Kafka(kafka.render_record(context)?.into()),
        })
    }

    /// The delivery guarantee of `message`, which must have been rendered from this body.
    pub fn compute_guarantee(&self, message: &Message) -> Guarantee {
        let guarantee = match self {
            Self::Sql(sql) => Script::new(message.payload.sql().unwrap_or_default(), sql.dialect).guarantee(),
            Self::Sync(sync) => sync.guarantee(),
            Self::Http(_) | Self::Kafka(_) => Guarantee::AtLeastOnce,
        };
        if guarantee == Guarantee::AtMostOnce && message.idempotent { Guarantee::AtLeastOnce } else { guarantee }
    }
}
