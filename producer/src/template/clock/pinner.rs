//! Finds the clock references in a span of SQL, and turns each into an edit or a diagnostic.

use std::cell::LazyCell;
use std::ops::Range;

use shared::sql::{Dialect, Token, split_statements};
use shared::text::truncate;

use super::column_alias::build_column_alias;
use super::definitions::DefinitionSpans;
use super::detection::{match_clock_reference, match_stored_clock_reference};
use super::mode::ClockMode;
use super::positions::ExpressionPositions;
use super::replacement::{ClockEdit, ClockReference};
use super::session_date::DateUsage;
use super::token_stream::TokenStream;
use super::validation::MAX_EXCERPT_BYTES;
use crate::template::error::Diagnostics;

const FIX_HINT: &str = "write {@now} for the scheduled time or {@live_now} for the time of execution";

pub(in crate::template) struct ClockPinner<'a> {
    /// The template.
    pub text: &'a str,
    /// `text` with its placeholders masked.
    pub masked: &'a str,
    pub dialect: Dialect,
    pub clock_mode: ClockMode,
    /// The code is a parameter's default, so it may end up as a stored value.
    pub is_fragment: bool,
    /// Whether a token is a macro that becomes a timestamp in the session's zone, such as `{@now}`.
    pub is_instant_macro: &'a dyn Fn(&Token) -> bool,
}

#[derive(Default)]
pub(in crate::template) struct PinnedClocks {
    pub edits: Vec<ClockEdit>,
    /// The stored definitions, whose clock functions are not pinned.
    pub definitions: DefinitionSpans,
    pub date_usage: DateUsage,
}

impl ClockPinner<'_> {
    /// Pins the clock references in `code_tokens`, which are the tokens of `masked[span]`.
    pub(in crate::template) fn pin_clocks(
        &self,
        span: Range<usize>,
        code_tokens: &[Token],
        diagnostics: &mut Diagnostics,
    ) -> PinnedClocks {
        let mut pinned = PinnedClocks::default();
        for statement in split_statements(&self.masked[span.clone()], self.dialect) {
            let start = span.start + statement.start;
            let tokens = TokenStream::new(code_tokens, start..start + statement.text.len(), self.dialect);
            self.pin_statement(&tokens, &mut pinned, diagnostics);
        }
        pinned
    }

    fn pin_statement(&self, tokens: &TokenStream, pinned: &mut PinnedClocks, diagnostics: &mut Diagnostics) {
        let definitions = DefinitionSpans::from_statement(tokens);
        pinned.date_usage.merge(DateUsage::from_statement(tokens, &definitions, self.is_instant_macro));
        if self.clock_mode == ClockMode::Live {
            return pinned.definitions.append(definitions);
        }
        let positions = LazyCell::new(|| ExpressionPositions::from_statement(tokens, self.is_fragment));
        let is_stored = |expression: &Range<usize>| positions.is_stored(tokens, expression);
        let mut references: Vec<ClockReference> = (0..tokens.len())
            .filter_map(|index| {
                match_clock_reference(tokens, index).or_else(|| match_stored_clock_reference(tokens, index, is_stored))
            })
            .filter(|reference| !definitions.contains(tokens.get(reference.replaced_tokens.start).start))
            .collect();
        references.sort_by_key(|reference| reference.replaced_tokens.start);
        pinned.definitions.append(definitions);
        if references.is_empty() {
            return;
        }
        for item in &positions.select_items {
            pinned.edits.extend(build_column_alias(tokens, item, &references, self.text, self.masked));
        }
        let format_excerpt = |span: &Range<usize>| truncate(&self.text[span.clone()], MAX_EXCERPT_BYTES);
        for ClockReference { replaced_tokens, bare_expression, replacement } in references {
            let span = tokens.to_byte_span(replaced_tokens);
            let stored_expression =
                bare_expression.filter(|expression| self.clock_mode == ClockMode::Unset && is_stored(expression));
            match (replacement, stored_expression) {
                (Err(reason), _) => {
                    let clock = format_excerpt(&span);
                    let error =
                        format!("`{clock}` cannot be pinned, since {reason}: {FIX_HINT}, or set clock = \"live\"");
                    diagnostics.add(span.start, error);
                }
                (Ok(_), Some(expression)) => {
                    let span = tokens.to_byte_span(expression);
                    let error = format!(
                        "`{}` is stored unmodified, so it may mean the scheduled time or an audit timestamp: \
                         {FIX_HINT}, or set clock to \"pinned\" or \"live\"",
                        format_excerpt(&span)
                    );
                    diagnostics.add(span.start, error);
                }
                (Ok(replacement), None) => pinned.edits.push(ClockEdit { span, replacement }),
            }
        }
    }
}
