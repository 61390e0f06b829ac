//! Writes values as SQL literals whose meaning is the same in every server mode.

use shared::sql::spec::BackslashAmbiguity;
use shared::sql::{Dialect, DialectSpec, Quoting};

use super::param_value::{ParamValue, Scalar};
use super::segment::{LexicalContext, QuotedSegment};
use super::sql_text::append_code;

/// An expression for one backslash, with or without NO_BACKSLASH_ESCAPES.
const BACKSLASH_EXPRESSION: &str = r"left('\\', 1)";
const DANGLING_BACKSLASH_ERROR: &str =
    "the backslash before this placeholder would escape the value's first character: double the backslash";

/// Writes `value` as comma-separated literals. `following_text` is the template's text after the placeholder.
pub(super) fn write_literal(
    value: &ParamValue,
    context: LexicalContext,
    dialect: Dialect,
    following_text: &str,
    output: &mut String,
) -> Result<(), String> {
    if value.items().is_empty() {
        return Err("the list is empty, and SQL has no empty list".into());
    }
    for (index, item) in value.items().iter().enumerate() {
        if index > 0 {
            output.push(',');
        }
        match (item, context.forces_string) {
            (Scalar::Boolean(boolean), false) if !dialect.spec().literals.has_boolean_literals => {
                output.push(if *boolean { '1' } else { '0' });
            }
            // A cast has higher precedence than a minus sign.
            (Scalar::Number(digits), false)
                if digits.starts_with('-') && following_text.trim_start().starts_with("::") =>
            {
                output.extend(["(", digits, ")"]);
            }
            (Scalar::Number(_) | Scalar::Boolean(_), false) => append_code(item.as_str(), output),
            (Scalar::Text(_), _) | (_, true) => {
                let mut builder = QuotedBuilder::new_string(dialect);
                builder.push_value(item.as_str(), LexicalContext { follows_backslash: false, ..context }, true)?;
                builder.finish(output);
            }
        }
    }
    Ok(())
}

/// Builds a string literal or a quoted identifier from template text and values.
pub(super) struct QuotedBuilder<'a> {
    spec: &'static DialectSpec,
    /// `None` for a quoted identifier.
    quoting: Option<Quoting>,
    opening_delimiter: &'a str,
    closing_delimiter: &'a str,
    is_standalone: bool,
    content: String,
    /// A value has added a backslash whose meaning in this form of string depends on the server's mode.
    has_ambiguous_backslash: bool,
}

impl<'a> QuotedBuilder<'a> {
    /// Starts with the delimiters that `segment` has in the template `text`.
    pub(super) fn from_segment(text: &'a str, segment: &QuotedSegment, dialect: Dialect) -> Self {
        Self {
            quoting: segment.quoting,
            opening_delimiter: &text[segment.span.start..segment.content_span.start],
            closing_delimiter: &text[segment.content_span.end..segment.span.end],
            is_standalone: segment.is_standalone,
            ..Self::new_string(dialect)
        }
    }

    /// Starts a standalone string in single quotes.
    fn new_string(dialect: Dialect) -> Self {
        Self {
            spec: dialect.spec(),
            quoting: Some(Quoting::Quotes { quote: b'\'', has_backslash_escapes: dialect.has_backslash_escapes() }),
            opening_delimiter: "'",
            closing_delimiter: "'",
            is_standalone: true,
            content: String::new(),
            has_ambiguous_backslash: false,
        }
    }

    /// The content so far, for appending text that needs no escaping.
    pub(super) fn content_mut(&mut self) -> &mut String {
        &mut self.content
    }

    /// Escapes and appends `text`. `is_untrusted` is false for a time, whose format the template's author chose.
    pub(super) fn push_value(&mut self, text: &str, context: LexicalContext, is_untrusted: bool) -> Result<(), String> {
        if is_untrusted {
            validate_value(text, context)?;
        }
        let Some(quoting) = self.quoting else { return self.push_identifier_text(text, context) };
        let Quoting::Quotes { quote, has_backslash_escapes } = quoting else {
            // These forms have no escapes: `finish` selects delimiters that the content does not contain.
            self.content.push_str(text);
            return Ok(());
        };
        let follows_backslash = is_untrusted && context.follows_backslash;
        if follows_backslash && has_backslash_escapes {
            return Err(DANGLING_BACKSLASH_ERROR.into());
        }
        let quote = char::from(quote);
        let is_ambiguous = match self.spec.literals.backslash_ambiguity {
            BackslashAmbiguity::None => false,
            BackslashAmbiguity::StandardConformingStrings => {
                !has_backslash_escapes && (text.contains('\\') || follows_backslash)
            }
            BackslashAmbiguity::NoBackslashEscapesMode => text.contains('\\'),
            BackslashAmbiguity::RawStringPrefix => !self.is_standalone && text.contains(['\\', quote]),
        };
        if is_ambiguous && !self.is_standalone {
            return Err("this value cannot be escaped in a string that has a prefix or adjoins another string".into());
        }
        self.has_ambiguous_backslash |= is_ambiguous;
        self.push_escaped(text, quote, has_backslash_escapes);
        Ok(())
    }

    fn push_escaped(&mut self, text: &str, quote: char, has_backslash_escapes: bool) {
        let (syntax, content) = (&self.spec.literals, &mut self.content);
        let substitutes_variables = !syntax.variable_namespaces.is_empty();
        for (index, c) in text.char_indices() {
            match c {
                // Splits the string into arguments for the `concat` that `finish` adds.
                '\\' if syntax.backslash_ambiguity == BackslashAmbiguity::NoBackslashEscapesMode => {
                    content.push_str(&format!("{quote}, {BACKSLASH_EXPRESSION}, {quote}"));
                }
                '\\' if has_backslash_escapes => content.push_str(r"\\"),
                // The server substitutes `${…}` before it lexes strings, so octal escapes break up that sequence.
                '{' if substitutes_variables && content.ends_with('$') => content.push_str(r"\173"),
                '$' if substitutes_variables && index + 1 == text.len() => content.push_str(r"\044"),
                '\n' if syntax.escapes_line_breaks => content.push_str(r"\n"),
                '\r' if syntax.escapes_line_breaks => content.push_str(r"\r"),
                _ if c == quote => content.extend([if syntax.escapes_quote_with_backslash { '\\' } else { c }, c]),
                _ => content.push(c),
            }
        }
    }

    fn push_identifier_text(&mut self, text: &str, context: LexicalContext) -> Result<(), String> {
        if self.spec.lexer.has_identifier_escapes && context.follows_backslash {
            return Err(DANGLING_BACKSLASH_ERROR.into());
        }
        let delimiter = self.closing_delimiter;
        let forbidden_chars = if delimiter == "]" { &[']'] } else { self.spec.literals.forbidden_identifier_chars };
        if let Some(c) = text.chars().find(|c| forbidden_chars.contains(c)) {
            return Err(format!("this value contains {c:?}, which a quoted name cannot contain in this dialect"));
        }
        self.content.push_str(&text.replace(delimiter, &delimiter.repeat(2)));
        Ok(())
    }

    /// Writes the literal, in another form if the template's delimiters cannot enclose the content safely.
    pub(super) fn finish(self, output: &mut String) {
        let Self { opening_delimiter: opening, closing_delimiter: closing, content, .. } = &self;
        let contains_delimiter = || format!("{content}{closing}").find(closing) != Some(content.len());
        match self.quoting {
            Some(Quoting::Dollar) if contains_delimiter() => {
                let delimiter = find_unused_delimiter(content);
                output.extend([&delimiter, content, &delimiter].map(String::as_str));
            }
            Some(Quoting::Bracketed) if contains_delimiter() => {
                let plain_opening = if opening.starts_with(['n', 'N']) { "N'" } else { "'" };
                output.extend([plain_opening, &content.replace('\'', "''"), "'"]);
            }
            _ => match self.spec.literals.backslash_ambiguity {
                BackslashAmbiguity::StandardConformingStrings if self.has_ambiguous_backslash => {
                    output.extend(["E'", &content.replace('\\', r"\\"), "'"]);
                }
                BackslashAmbiguity::NoBackslashEscapesMode if self.has_ambiguous_backslash => {
                    output.extend(["concat(", opening, content.as_str(), closing, ")"]);
                }
                _ => output.extend([opening, content.as_str(), closing]),
            },
        }
    }
}

/// Rejects an untrusted value that no escaping makes safe in `context`.
fn validate_value(text: &str, context: LexicalContext) -> Result<(), String> {
    let is_safe_in_code = || !text.contains("--") && text.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    let may_delimit_comment =
        || text.contains("*/") || text.contains("/*") || text.starts_with(['*', '/']) || text.ends_with(['*', '/']);
    if text.contains('\0') {
        Err("this value contains a NUL character, which SQL text cannot contain".into())
    } else if context.is_dynamic_sql && !is_safe_in_code() {
        Err("this text is run as code, so a value in it may contain only letters, digits, `_`, `.` and `-`; \
             pass other values with USING"
            .into())
    } else if context.is_in_executable_comment && may_delimit_comment() {
        Err("this value could end the enclosing `/*! … */` comment".into())
    } else {
        Ok(())
    }
}

/// Returns a dollar-quote delimiter with more underscores than follow any `$v` in `content`.
fn find_unused_delimiter(content: &str) -> String {
    let count_underscores = |text: &str| text.bytes().take_while(|byte| *byte == b'_').count();
    let max_count = content.split("$v").skip(1).map(count_underscores).max();
    format!("$v{}$", "_".repeat(max_count.map_or(0, |count| count + 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_dollar_delimiter_does_not_occur_in_the_content() {
        assert_eq!(["$$", "$v", "$v__$ $v$"].map(find_unused_delimiter), ["$v$", "$v_$", "$v___$"]);
    }
}
