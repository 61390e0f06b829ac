//! Templates for the headers and the content of HTTP requests and Kafka records.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use shared::error::ValidationError;

use crate::model::sourced_template::SourcedTemplate;
use crate::template::RenderContext;

#[derive(Debug, Clone, Default)]
pub struct HeaderTemplates(pub(crate) BTreeMap<String, SourcedTemplate>);

impl HeaderTemplates {
    pub(super) fn templates(&self) -> impl Iterator<Item = &SourcedTemplate> {
        self.0.values()
    }

    /// The unrendered `Content-Type` header, in lowercase.
    pub(crate) fn content_type(&self) -> Option<String> {
        let (_, value) = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"))?;
        Some(value.source_text.to_ascii_lowercase())
    }

    pub(super) fn render(&self, context: &RenderContext) -> Result<BTreeMap<String, String>, ValidationError> {
        self.0.iter().map(|(name, value)| Ok((name.clone(), value.render(context)?))).collect()
    }
}

/// The format against which rendered content is validated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContentFormat {
    Text,
    Json,
    JsonLines,
}

/// An HTTP request's `body` or a Kafka record's `value`.
#[derive(Debug, Clone)]
pub struct ContentTemplate {
    pub(crate) template: SourcedTemplate,
    pub(crate) format: ContentFormat,
}

impl ContentTemplate {
    pub(super) fn render(&self, context: &RenderContext) -> Result<String, ValidationError> {
        let content = self.template.render(context)?;
        let validation = match self.format {
            ContentFormat::Text => Ok(()),
            ContentFormat::Json => serde_json::from_str::<IgnoredAny>(&content).map(drop),
            ContentFormat::JsonLines => serde_json::Deserializer::from_str(&content)
                .into_iter::<IgnoredAny>()
                .try_for_each(|value| value.map(drop)),
        };
        validation
            .map_err(|error| self.template.build_error(format_args!("the rendered text is not valid JSON: {error}")))?;
        Ok(content)
    }
}
