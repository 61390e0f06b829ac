//! Parses a template into segments, with the parser for its syntax.

use std::sync::Arc;

use super::clock::DateUsage;
use super::error::{Diagnostics, TemplateError};
use super::options::{ParseOptions, Syntax};
use super::segment::Segment;
use super::{plain, sql};

const MAX_TEMPLATE_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(super) struct ParsedTemplate {
    pub text: Arc<str>,
    pub options: ParseOptions,
    /// Consecutive segments that cover all of `text`.
    pub segments: Arc<[Segment]>,
    pub date_usage: DateUsage,
}

impl ParsedTemplate {
    pub(super) fn parse(text: &str, options: ParseOptions) -> Result<Self, TemplateError> {
        let mut diagnostics = Diagnostics::default();
        let (segments, date_usage) = match options.syntax {
            _ if text.len() > MAX_TEMPLATE_BYTES => {
                diagnostics
                    .add(0, format!("the template is larger than the limit of {} MiB", MAX_TEMPLATE_BYTES >> 20));
                Default::default()
            }
            Syntax::Sql(dialect) => sql::parse_segments(text, dialect, &options, &mut diagnostics),
            Syntax::Verbatim(dialect) => (vec![Segment::Text(0..text.len())], sql::find_date_usage(text, dialect)),
            Syntax::Url | Syntax::Json | Syntax::Text => {
                (plain::parse_segments(text, &options, &mut diagnostics), DateUsage::default())
            }
        };
        diagnostics.into_result(text)?;
        Ok(Self { text: text.into(), options, segments: segments.into(), date_usage })
    }
}
