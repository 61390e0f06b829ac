//! A hyperlink.

use askama::Template;
use askama::filters::HtmlSafe;

use super::urls;

/// Renders as plain text if `href` is empty.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if href.is_empty() %}{{ text }}{% else %}<a href="{{ href }}">{{ text }}</a>{% endif %}"#
)]
pub struct Link {
    pub text: String,
    pub href: String,
}

impl HtmlSafe for Link {}

impl Link {
    pub fn new(text: impl ToString, href: String) -> Self {
        Self { text: text.to_string(), href }
    }

    pub fn for_task(task_key: &str) -> Self {
        Self::new(task_key, urls::build_task_url(task_key))
    }

    pub fn for_lineage_node(node_name: impl ToString) -> Self {
        let text = node_name.to_string();
        Self { href: urls::build_lineage_url(&text), text }
    }
}
