//! Shows a message's payload (SQL, HTTP request or Kafka record) beside the templates that it was rendered from.

use std::ops::Range;

use askama::Template;
use askama::filters::HtmlSafe;
use producer::Definitions;
use producer::model::{SourcedTemplate, Task, TaskBody};
use shared::config::DatasourceType;
use shared::protocol::message::Message;
use shared::protocol::payload::Payload;
use shared::protocol::secret_mask::SecretMask;
use shared::protocol::sync_target::SyncTarget;
use shared::sql::Dialect;

use super::code_block::{CodeBlock, locate_substitutions};

/// Used for a datasource that is not in the settings. Dialects differ little in what is highlighted.
const FALLBACK_DIALECT: Dialect = Dialect::Postgres;

#[derive(Template, Default)]
#[template(path = "components/payload.html")]
pub struct PayloadView {
    title: &'static str,
    rendered: Option<CodeBlock>,
    templates: Vec<CodeBlock>,
    /// True if the task's current template no longer matches the message.
    has_template_changed: bool,
    sync_target: Option<String>,
    /// The features that the message requires and this build lacks.
    unsupported_features: Vec<String>,
    raw_message_url: Option<String>,
}

impl HtmlSafe for PayloadView {}

impl PayloadView {
    pub fn from_message(message: &Message, definitions: &Definitions) -> Self {
        let title = match message.payload {
            Payload::Sql(_) | Payload::Sync(_) => "SQL",
            Payload::Http(_) => "Request",
            Payload::Kafka(_) => "Record",
        };
        let (task, text) = (definitions.get(&message.task), message.format_payload());
        let sql = message.payload.sql();
        let dialect = sql.map(|_| find_dialect(&message.datasource, definitions).unwrap_or(FALLBACK_DIALECT));
        let sql_template = sql.and(task).and_then(|task| task.body.templates().first().copied());
        let substitutions = sql_template
            .map(|template| locate_substitutions(&template.source_text, &list_placeholders(template), &text));
        // A template without placeholders would only repeat the SQL.
        let is_template_redundant = sql_template.is_some_and(|template| *template.source_text == *text);
        let templates = task.filter(|_| !is_template_redundant).map(|task| highlight_templates(task, definitions));
        Self {
            title,
            has_template_changed: matches!(substitutions, Some(None)),
            rendered: Some(build_masked_block(
                &text,
                &SecretMask::from_message(message),
                dialect,
                &substitutions.flatten().unwrap_or_default(),
            )),
            templates: templates.unwrap_or_default(),
            sync_target: message.payload.as_sync().map(|sync| describe_sync_target(&sync.target)),
            ..Self::default()
        }
    }

    /// Shows `body` verbatim, for a message that is malformed or that requires a newer build.
    pub fn from_undecodable_body(body: &str) -> Self {
        let unsupported_features = match Message::decode(body.as_bytes()) {
            Err(shared::Error::UnsupportedFeatures(features)) => features,
            _ => Vec::new(),
        };
        let rendered = Some(build_masked_block(body, &SecretMask::from_text(body), None, &[]));
        Self { title: "Message", rendered, unsupported_features, ..Self::default() }
    }

    /// Shows only the templates of `task`.
    pub fn from_task(task: &Task, definitions: &Definitions) -> Self {
        let sync_target = match &task.body {
            TaskBody::Sync(sync) => Some(describe_sync_target(&sync.target)),
            TaskBody::Sql(_) | TaskBody::Http(_) | TaskBody::Kafka(_) => None,
        };
        Self { templates: highlight_templates(task, definitions), sync_target, ..Self::default() }
    }

    pub fn with_raw_message_url(self, raw_message_url: Option<String>) -> Self {
        Self { raw_message_url, ..self }
    }
}

fn highlight_templates(task: &Task, definitions: &Definitions) -> Vec<CodeBlock> {
    let dialect = find_dialect(&task.datasource, definitions);
    let templates = task.body.templates().into_iter();
    let highlight = |template: &SourcedTemplate| {
        let text = &template.source_text;
        build_masked_block(text, &SecretMask::from_text(text), dialect, &list_placeholders(template))
    };
    templates.map(highlight).collect()
}

/// Ignores `marked_ranges` if `text` has a secret, because masking changes the offsets.
fn build_masked_block(
    text: &str,
    mask: &SecretMask,
    dialect: Option<Dialect>,
    marked_ranges: &[Range<usize>],
) -> CodeBlock {
    let masked_text = mask.apply(text);
    CodeBlock::new(&masked_text, dialect, if masked_text == text { marked_ranges } else { &[] })
}

fn list_placeholders(template: &SourcedTemplate) -> Vec<Range<usize>> {
    template.template.replaced_spans().collect()
}

fn find_dialect(datasource: &str, definitions: &Definitions) -> Option<Dialect> {
    let settings = &definitions.settings;
    match settings.datasources.get(datasource)?.resolve_type(&settings.directory) {
        Ok(DatasourceType::Sql(dialect)) => Some(dialect),
        _ => None,
    }
}

/// Formats `target` as in `mart:orders (upsert by id)`.
fn describe_sync_target(target: &SyncTarget) -> String {
    let key = if target.key.is_empty() { String::new() } else { format!(" by {}", target.key.join(", ")) };
    let filter = target.filter.as_ref().map(|filter| format!(" where {filter}")).unwrap_or_default();
    format!("{}:{} ({}{filter}{key})", target.datasource, target.table, target.effective_mode())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_that_requires_unknown_features_is_shown_whole_and_names_them() {
        let body =
            r#"{"v":2,"requires":["<future>"],"id":"r1","task":"t","datasource":"db","sql":"select 1","extra":7}"#;
        let html = PayloadView::from_undecodable_body(body).render().unwrap();
        assert!(html.contains("does not support: <code>&#60;future&#62;</code>"), "{html}");
        assert!(html.contains("&#34;extra&#34;:7"), "{html}");
    }

    #[test]
    fn malformed_message_names_no_features() {
        let html = PayloadView::from_undecodable_body("not JSON").render().unwrap();
        assert!(html.contains("not JSON") && !html.contains("does not support"), "{html}");
    }
}
