//! Parses a SQL template: determines whether each placeholder is in code, a string, a routine body or a comment.

use std::ops::Range;

use shared::sql::spec::BackslashAmbiguity;
use shared::sql::{Dialect, Lexer, Token, TokenKind, split_statements};

use super::clock::{self, ClockMode, ClockPinner, DateUsage};
use super::dynamic_sql::{DynamicSqlTracker, StringContent};
use super::error::Diagnostics;
use super::options::ParseOptions;
use super::placeholder::{Placeholder, find_placeholders, mask_placeholders};
use super::segment::{LexicalContext, QuotedSegment, Segment, Substitution, insert_text_segments, visit_sources};
use super::sql_text::find_content_span;

const MAX_BODY_DEPTH: usize = 16;
/// The tokens of a longer verbatim statement, which usually lists rows, are collected only if it may read the clock.
const LARGE_STATEMENT_BYTES: usize = 64 << 10;
/// Type names that form a typed literal with the following string.
const LITERAL_TYPE_NAMES: [&str; 4] = ["date", "time", "timestamp", "datetime"];

pub(super) fn parse_segments(
    text: &str,
    dialect: Dialect,
    options: &ParseOptions,
    diagnostics: &mut Diagnostics,
) -> (Vec<Segment>, DateUsage) {
    let placeholders = find_placeholders(text, options);
    let masked = mask_placeholders(text, &placeholders);
    let date_usage = DateUsage::default();
    let mut parser = Parser { text, masked: &masked, dialect, placeholders: &placeholders, diagnostics, date_usage };
    let scope = Scope {
        clock_mode: options.clock_mode,
        body_depth: 0,
        is_fragment: options.is_param_default,
        is_definition: false,
    };
    let replacements = parser.parse_code(0..text.len(), scope);
    if dialect.spec().literals.backslash_ambiguity == BackslashAmbiguity::NoBackslashEscapesMode {
        parser.reject_mode_dependent_quoting(&replacements);
    }
    (insert_text_segments(0..text.len(), replacements), parser.date_usage)
}

/// Examines SQL that has no placeholders, one statement at a time.
pub(super) fn find_date_usage(sql: &str, dialect: Dialect) -> DateUsage {
    let mut date_usage = DateUsage::default();
    let scope = Scope { clock_mode: ClockMode::Live, body_depth: 0, is_fragment: false, is_definition: false };
    for statement in split_statements(sql, dialect) {
        let text = statement.text;
        if text.len() <= LARGE_STATEMENT_BYTES
            || statement.code_tokens().any(|token| clock::may_read_clock(&token, dialect))
        {
            let diagnostics = &mut Diagnostics::default();
            let mut parser = Parser { text, masked: text, dialect, placeholders: &[], diagnostics, date_usage };
            parser.parse_code(0..text.len(), scope);
            date_usage = parser.date_usage;
        }
    }
    date_usage
}

/// The context of a span of code.
#[derive(Clone, Copy)]
struct Scope {
    clock_mode: ClockMode,
    /// The number of enclosing dollar-quoted bodies.
    body_depth: usize,
    /// The code is a parameter's default, which may be inserted anywhere in a statement.
    is_fragment: bool,
    /// The code is the body of a routine that the server stores, and this run does not execute.
    is_definition: bool,
}

struct Parser<'a> {
    text: &'a str,
    /// `text` with its placeholders masked. The offsets are the same.
    masked: &'a str,
    dialect: Dialect,
    placeholders: &'a [Placeholder],
    diagnostics: &'a mut Diagnostics,
    date_usage: DateUsage,
}

impl<'a> Parser<'a> {
    /// Returns the placeholders that start in `span`.
    fn get_placeholders(&self, span: Range<usize>) -> &'a [Placeholder] {
        let find_index = |offset| self.placeholders.partition_point(|placeholder| placeholder.span.start < offset);
        &self.placeholders[find_index(span.start)..find_index(span.end.max(span.start))]
    }

    /// Returns the code tokens of `span`. An unquoted placeholder is one word, including any word that it continues.
    fn tokenize(&self, span: Range<usize>) -> Vec<Token<'a>> {
        let mut lexer = Lexer::new(&self.masked[..span.end], self.dialect);
        lexer.seek(span.start);
        let (mut tokens, mut placeholders) = (Vec::new(), self.get_placeholders(span.clone()).iter().peekable());
        while let Some(mut token) = lexer.next() {
            while let Some(placeholder) = placeholders.next_if(|placeholder| placeholder.span.start < token.end()) {
                if token.is_code() && !token.is_quoted() {
                    let end = placeholder.span.end.min(span.end).max(token.end());
                    token = Token { kind: TokenKind::Word, text: &self.masked[token.start..end], ..token };
                    lexer.seek(end);
                }
            }
            tokens.extend(token.is_code().then_some(token));
        }
        tokens
    }

    /// Returns the segments of `span` that rendering replaces, in no particular order.
    fn parse_code(&mut self, span: Range<usize>, scope: Scope) -> Vec<Segment> {
        let tokens = self.tokenize(span.clone());
        if scope.is_fragment && !ends_in_code(&self.masked[span.clone()], self.dialect) {
            self.diagnostics.add(span.start, "the text ends inside a string or a comment");
        }
        let Scope { clock_mode, is_fragment, .. } = scope;
        let Self { text, masked, dialect, placeholders, .. } = *self;
        let is_instant_macro = &|token: &Token| is_instant_macro(token, placeholders, dialect);
        let pinner = ClockPinner { text, masked, dialect, clock_mode, is_fragment, is_instant_macro };
        let clocks = pinner.pin_clocks(span, &tokens, self.diagnostics);
        if !scope.is_definition {
            self.date_usage.merge(clocks.date_usage);
        }
        let mut replacements: Vec<Segment> = clocks.edits.into_iter().map(Segment::Clock).collect();
        let mut context = LexicalContext::default();
        let mut tracker = DynamicSqlTracker::new(&tokens, self.dialect, scope.body_depth > 0);
        for (index, token) in tokens.iter().enumerate() {
            let previous = index.checked_sub(1).map(|previous_index| &tokens[previous_index]);
            if token.text.starts_with("/*") {
                context.is_in_executable_comment = true;
            } else if token.is("/") && previous.is_some_and(|star| star.is("*") && star.end() == token.start) {
                context.is_in_executable_comment = false;
            }
            tracker.advance_to(index);
            if token.is_quoted() {
                self.reject_placeholder_before_string(token);
                let is_definition = scope.is_definition || clocks.definitions.contains(token.start);
                let clock_mode = if is_definition { ClockMode::Live } else { clock_mode };
                let body_depth = scope.body_depth + 1;
                let inner_scope = Scope { clock_mode, body_depth, is_fragment: false, is_definition };
                let content = tracker.classify_string(index);
                replacements.extend(self.parse_quoted(&tokens, index, content, context, inner_scope));
            } else if token.kind == TokenKind::Word {
                let context = LexicalContext { is_dynamic_sql: tracker.is_unquoted_in_dynamic_sql(index), ..context };
                for placeholder in self.get_placeholders(token.start..token.end()) {
                    if let Some(substitution) = placeholder.to_substitution(self.text, context, self.diagnostics) {
                        self.reject_adjacent_token(&substitution, token, previous, tokens.get(index + 1));
                        replacements.push(Segment::Substitution(substitution));
                    }
                }
            }
        }
        replacements
    }

    /// Parses the quoted token at `index`. Returns `None` if nothing in it is replaced.
    fn parse_quoted(
        &mut self,
        tokens: &[Token],
        index: usize,
        content: StringContent,
        context: LexicalContext,
        scope: Scope,
    ) -> Option<Segment> {
        let token = &tokens[index];
        let content_span = find_content_span(token);
        let replacements = match content {
            StringContent::Code if scope.body_depth > MAX_BODY_DEPTH => {
                self.diagnostics
                    .add(token.start, format!("bodies are nested deeper than the limit of {MAX_BODY_DEPTH}"));
                return None;
            }
            StringContent::Code => self.parse_code(content_span.clone(), scope),
            StringContent::Data | StringContent::DynamicCode => {
                let is_dynamic_sql = content == StringContent::DynamicCode;
                let sql = &self.masked[content_span.clone()];
                if is_dynamic_sql && let Err(error) = clock::check_dynamic_sql(sql, self.dialect, scope.clock_mode) {
                    self.diagnostics.add(token.start, error);
                }
                let context = LexicalContext { is_quoted: true, is_dynamic_sql, ..context };
                self.get_placeholders(content_span.clone())
                    .iter()
                    .filter(|placeholder| placeholder.span.end <= content_span.end)
                    .filter_map(|placeholder| placeholder.to_substitution(self.text, context, self.diagnostics))
                    .map(Segment::Substitution)
                    .collect()
            }
        };
        let first_offset = replacements.first()?.span().start;
        let has_unicode_prefix = matches!(self.masked.as_bytes()[..token.start], [.., b'u' | b'U', b'&']);
        if !token.is_terminated {
            self.diagnostics.add(token.start, "this quote is never closed");
        } else if has_unicode_prefix && self.dialect.spec().literals.has_unicode_escape_strings {
            self.diagnostics
                .add(first_offset, "U&'…' cannot contain a placeholder: concatenate a plain string with ||");
        }
        Some(Segment::Quoted(Box::new(QuotedSegment {
            span: token.start..token.end(),
            quoting: if let TokenKind::String(quoting) = token.kind { Some(quoting) } else { None },
            is_standalone: self.is_standalone(tokens, index),
            segments: insert_text_segments(content_span.clone(), replacements),
            content_span,
        })))
    }

    /// Whether the quoted token at `index` has no prefix, character set introducer or adjacent string.
    fn is_standalone(&self, tokens: &[Token], index: usize) -> bool {
        let has_prefix = tokens[..index].last().is_some_and(|previous| {
            let is_introducer = previous.text.starts_with('_') || previous.is_any(&LITERAL_TYPE_NAMES);
            previous.is_string()
                || (previous.kind == TokenKind::Word && previous.end() == tokens[index].start)
                || (is_introducer && !self.dialect.spec().literals.allows_any_string_after_type)
        });
        !has_prefix && !tokens.get(index + 1).is_some_and(Token::is_string)
    }

    /// Rejects a literal that would merge with an adjacent word, number or string. `token` contains `substitution`.
    fn reject_adjacent_token(
        &mut self,
        substitution: &Substitution,
        token: &Token,
        previous: Option<&Token>,
        next: Option<&Token>,
    ) {
        let can_merge = |other: &Token| {
            !matches!(other.kind, TokenKind::Symbol | TokenKind::Delimiter) || other.text.starts_with("/*")
        };
        let (before, after) = (&self.text[..substitution.span.start], &self.text[substitution.span.end..]);
        let is_adjacent = token.start < substitution.span.start
            || previous.is_some_and(|previous| previous.end() == token.start && can_merge(previous))
            || next.is_some_and(|next| next.start == token.end() && can_merge(next))
            || (before.ends_with('.') && !before.ends_with(".."))
            || (after.starts_with('.') && !after.starts_with(".."));
        if is_adjacent && substitution.source.is_untrusted() {
            let error = "this placeholder becomes a literal, so it cannot be adjacent to a name, a number or a string: \
                         put a space between them, or write !{name} to make it part of a name";
            self.diagnostics.add(substitution.span.start, error);
        }
    }

    /// Text substituted directly before a string could merge with its `$$`, `E` or `q`, or act as such a prefix.
    fn reject_placeholder_before_string(&mut self, token: &Token) {
        let offset = self.text[..token.start].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let follows_placeholder = self.get_placeholders(0..offset).last().is_some_and(|last| last.span.end == offset);
        if follows_placeholder && token.is_string() {
            self.diagnostics
                .add(token.start, "this string cannot directly follow a placeholder: put a space before it");
        }
    }

    /// With NO_BACKSLASH_ESCAPES, `\'` ends a string. Rejects a value whose lexical context depends on that mode.
    fn reject_mode_dependent_quoting(&mut self, replacements: &[Segment]) {
        if !self.masked.contains("\\'") && !self.masked.contains("\\\"") {
            return;
        }
        let without_escapes = self.masked.replace('\\', "~");
        let tokens: Vec<Token> = Lexer::new(&without_escapes, self.dialect).collect();
        // Text such as `'it\'s'` is a syntax error in that mode, so only the default mode applies to it.
        let is_word_after_quote = |pair: &[Token]| pair[0].is_quoted() && pair[1].kind == TokenKind::Word;
        if tokens.iter().any(|token| !token.is_terminated) || tokens.windows(2).any(is_word_after_quote) {
            return;
        }
        for replacement in replacements {
            let (span, mut has_untrusted_value) = (replacement.span(), false);
            visit_sources(std::slice::from_ref(replacement), &mut |source| {
                has_untrusted_value |= source.is_untrusted()
            });
            let Some(token) = tokens.get(tokens.partition_point(|token| token.end() <= span.start)) else { continue };
            let has_same_context = match replacement {
                Segment::Quoted(_) => (token.start..token.end()) == span,
                _ => token.is_code() && !token.is_quoted(),
            };
            if has_untrusted_value && !has_same_context {
                let error = "whether this placeholder is inside a string depends on NO_BACKSLASH_ESCAPES: \
                             write a quote in a string as '', and a backslash before a quote as char(92)";
                self.diagnostics.add(span.start, error);
            }
        }
    }
}

/// Whether `token` is a macro such as `{@now}`, or a string that is replaced by that macro's expression.
fn is_instant_macro(token: &Token, placeholders: &[Placeholder], dialect: Dialect) -> bool {
    let is_replaced_string = token.is_string() && !dialect.spec().literals.reads_offset_strings_as_instants;
    let span = if is_replaced_string { find_content_span(token) } else { token.start..token.end() };
    let index = placeholders.partition_point(|placeholder| placeholder.span.start < span.start);
    placeholders.get(index).is_some_and(|placeholder| placeholder.span == span && placeholder.is_instant())
}

/// Whether text appended to the last line of `sql` would be code, and not part of a string or comment.
fn ends_in_code(sql: &str, dialect: Dialect) -> bool {
    Lexer::new(&format!("{sql} ;"), dialect).last().is_some_and(|last| last.is(";"))
}
