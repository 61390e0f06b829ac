//! Finds candidate placeholders in a template, before its strings and comments are known.

use std::ops::Range;

use super::dolphin;
use super::error::Diagnostics;
use super::macros::is_macro_name_char;
use super::options::{ParseOptions, Syntax};
use super::param::is_param_name;
use super::segment::{LexicalContext, Source, Substitution, TimeExpression};

/// Limits the search for a closing bracket, and therefore the nesting depth of arithmetic.
const MAX_PLACEHOLDER_BYTES: usize = 200;
/// DolphinScheduler users write this on both sides of a parameter to get a string literal.
const DOLPHIN_QUOTE: &str = "\"'\"";

pub(super) struct Placeholder {
    pub span: Range<usize>,
    resolution: Resolution,
    forces_string: bool,
}

enum Resolution {
    Valid(Source),
    Invalid(String),
    /// An error in code, but ordinary text in a string, where it may be a JSON path, for example.
    InvalidUnlessQuoted(&'static str),
}

impl Placeholder {
    /// Returns the substitution for a valid placeholder. Adds a diagnostic if it is invalid in `context`.
    pub(super) fn to_substitution(
        &self,
        text: &str,
        context: LexicalContext,
        diagnostics: &mut Diagnostics,
    ) -> Option<Substitution> {
        let start = self.span.start;
        match &self.resolution {
            Resolution::Valid(source) => {
                let backslash_count = text[..start].bytes().rev().take_while(|byte| *byte == b'\\').count();
                let follows_backslash = backslash_count % 2 == 1;
                let context = LexicalContext { forces_string: self.forces_string, follows_backslash, ..context };
                return Some(Substitution { span: self.span.clone(), source: source.clone(), context });
            }
            Resolution::InvalidUnlessQuoted(_) if context.is_quoted => {}
            Resolution::InvalidUnlessQuoted(error) => diagnostics.add(start, *error),
            Resolution::Invalid(error) => diagnostics.add(start, error),
        }
        None
    }

    pub(super) fn is_instant(&self) -> bool {
        matches!(self.resolution, Resolution::Valid(Source::Instant(_)))
    }

    /// Extends the span over the quotes of `"'"${x}"'"` and `'!{x}'`, given the text `before` and `after` it.
    fn include_quotes(&mut self, before: &str, after: &str) {
        let is_quote = |byte: &u8| b"'\"".contains(byte);
        let quote_count = match self.resolution {
            Resolution::Valid(Source::RawParam(_)) => {
                let opening = before.bytes().rev().take_while(is_quote);
                if opening.clone().eq(after.bytes().take_while(is_quote)) { opening.count() } else { 0 }
            }
            Resolution::Valid(_) if before.ends_with(DOLPHIN_QUOTE) && after.starts_with(DOLPHIN_QUOTE) => {
                self.forces_string = true;
                DOLPHIN_QUOTE.len()
            }
            _ => 0,
        };
        self.span = self.span.start - quote_count..self.span.end + quote_count;
    }
}

/// Returns the placeholders of `text`, in order.
pub(super) fn find_placeholders(text: &str, options: &ParseOptions) -> Vec<Placeholder> {
    let mut placeholders = Vec::new();
    let mut position = 0;
    for (start, _) in text.match_indices(['{', '$', '!']) {
        if start < position {
            continue;
        }
        let input = &text[start..text.floor_char_boundary(start + MAX_PLACEHOLDER_BYTES)];
        // Each parser returns a byte length with its resolution. An invalid placeholder may cover just one byte.
        let parsed = match input.as_bytes() {
            [b'{', ..] => parse_macro(input, options),
            [b'$', b'[', ..] => parse_dolphin_expression(input),
            // In `$${@date}$$` and `x !{@date}` the brace opens a macro.
            [_, b'{', ..] if !input[2..].trim_start().starts_with('@') => parse_parameter(input, options),
            _ => None,
        };
        let Some((length, resolution)) = parsed else { continue };
        let mut placeholder = Placeholder { span: start..start + length, resolution, forces_string: false };
        if matches!(options.syntax, Syntax::Sql(_)) {
            placeholder.include_quotes(&text[position..start], &text[start + length..]);
        }
        position = placeholder.span.end;
        placeholders.push(placeholder);
    }
    placeholders
}

/// Overwrites each placeholder with `~`, so that the lexer does not see quotes or dashes inside it. A leading `$` is
/// kept, because it may be the end of a dollar-quote delimiter.
pub(super) fn mask_placeholders(text: &str, placeholders: &[Placeholder]) -> String {
    let mut masked = String::with_capacity(text.len());
    for Placeholder { span, .. } in placeholders {
        masked.push_str(&text[masked.len()..span.start + usize::from(text[span.start..].starts_with('$'))]);
        masked.extend(std::iter::repeat_n('~', span.end - masked.len()));
    }
    masked.push_str(&text[masked.len()..]);
    masked
}

/// Parses `{@name}` or `{@name±N}` at the start of `input`.
fn parse_macro(input: &str, options: &ParseOptions) -> Option<(usize, Resolution)> {
    const SYNTAX_ERROR: &str = "a macro is written {@name}, {@name+N} or {@name-N}";
    let body = input[1..].trim_start().strip_prefix('@')?.trim_start_matches(' ');
    let (name, rest) = body.split_at(body.find(|c| !is_macro_name_char(c)).unwrap_or(body.len()));
    let offset_and_length = rest.split_once('}').and_then(|(offset, after)| {
        let offset = offset.trim();
        let digits = offset.strip_prefix(['+', '-']).map(str::trim_start);
        let offset = match digits {
            None if offset.is_empty() => None,
            Some(digits) if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                Some(digits.parse().unwrap_or(i64::MAX) * if offset.starts_with('-') { -1 } else { 1 })
            }
            _ => return None,
        };
        (!name.is_empty()).then_some((offset, input.len() - after.len()))
    });
    Some(match offset_and_length {
        Some((offset, length)) => {
            (length, options.macros.resolve(name, offset).map_or_else(Resolution::Invalid, Resolution::Valid))
        }
        None if options.macros.contains(name) => (1, Resolution::Invalid(SYNTAX_ERROR.into())),
        None => (1, Resolution::InvalidUnlessQuoted(SYNTAX_ERROR)),
    })
}

/// Parses `$[…]` at the start of `input`.
fn parse_dolphin_expression(input: &str) -> Option<(usize, Resolution)> {
    let rest = &input[2..];
    let (content, after) = rest.split_at(rest.find(['[', ']', '\n', '\r']).unwrap_or(rest.len()));
    let is_closed = after.starts_with(']') && !content.contains("*/");
    let is_json_index = is_closed && content.len() == 1 && content.starts_with(|c: char| c.is_ascii_digit());
    let is_escaped_json_key = content.starts_with("''") || content.starts_with('\\');
    if is_json_index || is_escaped_json_key {
        return None;
    }
    let parsed = if is_closed { dolphin::Expression::parse(content) } else { Err("its `]` is missing".into()) };
    Some(match parsed {
        Ok(expression) => {
            (content.len() + 3, Resolution::Valid(Source::FormattedTime(TimeExpression::Dolphin(expression))))
        }
        Err(error) if dolphin::resembles_expression(content) => {
            (1, Resolution::Invalid(format!("invalid `$[…]` time expression: {error}")))
        }
        Err(_) => (1, Resolution::InvalidUnlessQuoted("`$[…]` must contain a date pattern, as in $[yyyy-MM-dd-1]")),
    })
}

/// Parses `${name}` or `!{name}` at the start of `input`.
fn parse_parameter(input: &str, options: &ParseOptions) -> Option<(usize, Resolution)> {
    let content = input[2..].split_once('}').map_or("", |(content, _)| content);
    let name = content.trim_matches(' ');
    let source = match dolphin::resolve_system_parameter(name) {
        Some(expression) => Source::FormattedTime(TimeExpression::Dolphin(expression)),
        None if options.is_param_default => return None,
        None if !is_param_name(name) => return resolve_invalid_name(name, options).map(|resolution| (1, resolution)),
        None if input.starts_with('!') => Source::RawParam(name.to_owned()),
        None => Source::Param(name.to_owned()),
    };
    Some((content.len() + 3, Resolution::Valid(source)))
}

/// Returns `None` if `name` is a variable that the database server substitutes.
fn resolve_invalid_name(name: &str, options: &ParseOptions) -> Option<Resolution> {
    if let Syntax::Sql(dialect) = options.syntax
        && dialect.spec().literals.variable_namespaces.iter().any(|namespace| name.starts_with(namespace))
    {
        None
    } else if name.starts_with("env:") || name.starts_with("file:") {
        let error = "${env:…} and ${file:…} work in connection settings only: a message must not contain secrets";
        Some(Resolution::Invalid(error.into()))
    } else {
        let error = "a parameter is written ${name} or !{name}, with letters, digits, `_`, `.` and `-`";
        Some(Resolution::InvalidUnlessQuoted(error))
    }
}

#[cfg(test)]
mod tests {
    use shared::sql::Dialect;

    use super::*;

    #[test]
    fn masking_keeps_offsets_and_leading_dollar_signs() {
        let (clock_mode, macros) = Default::default();
        let options =
            ParseOptions { syntax: Syntax::Sql(Dialect::Postgres), clock_mode, macros, is_param_default: false };
        let text = "{@date-1} $[HH'h'] '!{日}' ${a} $[0]";
        assert_eq!(
            mask_placeholders(text, &find_placeholders(text, &options)),
            "~~~~~~~~~ $~~~~~~~ ~~~~~~~~ $~~~ $[0]"
        );
    }
}
