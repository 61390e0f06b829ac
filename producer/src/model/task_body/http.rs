//! `kind = "http"`: one request to an HTTP datasource.

use std::collections::BTreeMap;

use shared::error::ValidationError;
use shared::protocol::request::HttpRequest;

use super::content::{ContentFormat, ContentTemplate, HeaderTemplates};
use crate::model::sourced_template::SourcedTemplate;
use crate::template::RenderContext;

#[derive(Debug, Clone)]
pub struct HttpBody {
    pub(crate) method: String,
    pub(crate) path: Option<SourcedTemplate>,
    pub(crate) headers: HeaderTemplates,
    pub(crate) content: Option<ContentTemplate>,
    /// The values that the JSON response must contain, by path.
    pub(crate) expected_values: BTreeMap<String, serde_json::Value>,
}

impl HttpBody {
    pub(super) fn templates(&self) -> Vec<&SourcedTemplate> {
        let content = self.content.iter().map(|content| &content.template);
        self.path.iter().chain(content).chain(self.headers.templates()).collect()
    }

    pub(super) fn render_request(&self, context: &RenderContext) -> Result<HttpRequest, ValidationError> {
        let mut headers = self.headers.render(context)?;
        if let Some(content) = self.content.as_ref().filter(|_| self.headers.content_type().is_none()) {
            let content_type = match content.format {
                ContentFormat::Text => "text/plain; charset=utf-8",
                ContentFormat::Json | ContentFormat::JsonLines => "application/json",
            };
            headers.insert("Content-Type".into(), content_type.into());
        }
        Ok(HttpRequest {
            method: self.method.clone(),
            path: self.path.as_ref().map(|path| path.render(context)).transpose()?.unwrap_or_default(),
            headers,
            body: self.content.as_ref().map(|content| content.render(context)).transpose()?,
            expect: self.expected_values.clone(),
        })
    }
}
