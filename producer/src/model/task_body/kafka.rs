//! `kind = "kafka"`: one record to a Kafka topic.

use shared::error::ValidationError;
use shared::protocol::request::KafkaRecord;

use super::content::{ContentTemplate, HeaderTemplates};
use crate::model::sourced_template::SourcedTemplate;
use crate::template::RenderContext;

#[derive(Debug, Clone)]
pub struct KafkaBody {
    pub(crate) topic: SourcedTemplate,
    pub(crate) key: Option<SourcedTemplate>,
    pub(crate) value: ContentTemplate,
    pub(crate) headers: HeaderTemplates,
}

impl KafkaBody {
    pub(super) fn templates(&self) -> Vec<&SourcedTemplate> {
        [&self.value.template, &self.topic].into_iter().chain(&self.key).chain(self.headers.templates()).collect()
    }

    pub(super) fn render_record(&self, context: &RenderContext) -> Result<KafkaRecord, ValidationError> {
        Ok(KafkaRecord {
            topic: self.topic.render(context)?,
            key: self.key.as_ref().map(|key| key.render(context)).transpose()?,
            value: self.value.render(context)?,
            headers: self.headers.render(context)?,
        })
    }
}
