//! Parsing and escaping for templates that are not SQL: URLs, JSON and text.

use std::ops::Range;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::error::Diagnostics;
use super::options::{ParseOptions, Syntax};
use super::param_value::{ParamValue, Scalar};
use super::placeholder::find_placeholders;
use super::segment::{LexicalContext, Segment, Source, Substitution, insert_text_segments};

const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The slashes of `$[yyyy/MM/dd]` come from the template's author, so they separate path segments.
const URL_RESERVED_IN_TIMES: &AsciiSet = &URL_RESERVED.remove(b'/');

/// A value that was substituted into a URL.
pub(super) struct UrlValue {
    pub template_offset: usize,
    pub output_span: Range<usize>,
}

pub(super) fn parse_segments(text: &str, options: &ParseOptions, diagnostics: &mut Diagnostics) -> Vec<Segment> {
    let is_json = options.syntax == Syntax::Json;
    let (mut substitutions, mut position, mut is_in_string, mut is_escaped) = (Vec::new(), 0, false, false);
    for placeholder in find_placeholders(text, options) {
        let start = placeholder.span.start;
        for byte in text[position..start].bytes() {
            is_in_string ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
        }
        (position, is_escaped) = (placeholder.span.end, false);
        let context = LexicalContext { is_quoted: is_in_string || !is_json, ..LexicalContext::default() };
        let Some(substitution) = placeholder.to_substitution(text, context, diagnostics) else { continue };
        let follows_percent = text[..start].bytes().rev().take(2).any(|byte| byte == b'%');
        if (is_json && substitution.context.follows_backslash) || (options.syntax == Syntax::Url && follows_percent) {
            diagnostics.add(start, "an unfinished escape before this placeholder would consume the start of its value");
        }
        substitutions.push(Segment::Substitution(substitution));
    }
    insert_text_segments(0..text.len(), substitutions)
}

pub(super) fn escape_value(value: &ParamValue, substitution: &Substitution, syntax: Syntax) -> String {
    let to_json_string = |text: &str| serde_json::Value::from(text).to_string();
    match syntax {
        Syntax::Url => {
            let is_time = matches!(substitution.source, Source::FormattedTime(_));
            let reserved = if is_time { URL_RESERVED_IN_TIMES } else { URL_RESERVED };
            value.items().iter().map(|item| utf8_percent_encode(item.as_str(), reserved)).join(",")
        }
        Syntax::Json if substitution.context.is_quoted => {
            let string = to_json_string(&value.join_items());
            string[1..string.len() - 1].to_owned()
        }
        Syntax::Json => {
            let format_item = |item: &Scalar| match item {
                Scalar::Text(text) => to_json_string(text),
                other => other.as_str().to_owned(),
            };
            let items = value.items().iter().map(format_item).join(",");
            if matches!(value, ParamValue::List(_)) { format!("[{items}]") } else { items }
        }
        Syntax::Text | Syntax::Verbatim(_) | Syntax::Sql(_) => value.join_items(),
    }
}

/// Adds a diagnostic for each of `values` that is in an empty, `.` or `..` path segment of the rendered `url`.
pub(super) fn check_path_segments(url: &str, values: &[UrlValue], diagnostics: &mut Diagnostics) {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    let (mut values, mut segment_end) = (values.iter().peekable(), 0);
    for segment in path.split('/') {
        segment_end += segment.len() + 1;
        let is_empty_or_dot_segment = matches!(&*percent_decode_str(segment).decode_utf8_lossy(), "" | "." | "..");
        while let Some(value) = values.next_if(|value| value.output_span.start < segment_end) {
            if is_empty_or_dot_segment {
                diagnostics.add(value.template_offset, "a value cannot make a segment of the path empty, `.` or `..`");
            }
        }
    }
}
