//! Adds aliases so that pinning does not rename result columns that the server names after their expressions.

use std::ops::Range;

use shared::sql::TokenKind;

use super::postgres::derive_column_name;
use super::replacement::{ClockEdit, ClockReference, Replacement};
use super::spec::ColumnNaming;
use super::token_stream::TokenStream;

/// MySQL's limit on a column name.
const MAX_ALIAS_BYTES: usize = 64;

/// Returns the edit that appends an alias to the select list `item`, if it contains one of the sorted `references`.
/// `text` is the template, and `masked` is the template with its placeholders masked.
pub(super) fn build_column_alias(
    tokens: &TokenStream,
    item: &Range<usize>,
    references: &[ClockReference],
    text: &str,
    masked: &str,
) -> Option<ClockEdit> {
    let first_index = references.partition_point(|reference| reference.replaced_tokens.start < item.start);
    let first_reference = references.get(first_index)?;
    let span = tokens.to_byte_span(item.clone());
    if first_reference.replaced_tokens.end > item.end || span.len() > MAX_ALIAS_BYTES {
        return None;
    }
    let name = match tokens.spec.column_naming {
        ColumnNaming::NotPreserved => return None,
        ColumnNaming::FunctionName => derive_column_name(tokens, item, first_reference.bare_expression.as_ref()?)?,
        ColumnNaming::ExpressionText => {
            let source_text = &text[span.clone()];
            let has_placeholder = source_text != &masked[span.clone()];
            let has_comment = source_text.contains("/*") || source_text.contains("*/");
            // MySQL identifiers cannot contain characters above U+FFFF.
            let is_valid_name = source_text.chars().all(|c| c.len_utf8() < 4);
            (!has_placeholder && !has_comment && is_valid_name && is_unaliased(tokens, item, references))
                .then(|| source_text.to_owned())?
        }
    };
    let replacement = Replacement::Verbatim(format!(" AS {}", tokens.dialect.quote_identifier(&name)));
    Some(ClockEdit { span: span.end..span.end, replacement })
}

/// Whether the last token of `item` is certainly part of the expression, and not an alias.
fn is_unaliased(tokens: &TokenStream, item: &Range<usize>, references: &[ClockReference]) -> bool {
    let last = item.end - 1;
    let is_literal = |index| matches!(tokens.get(index).kind, TokenKind::Number | TokenKind::String(_));
    let ends_with_clock = references.binary_search_by_key(&item.end, |reference| reference.replaced_tokens.end).is_ok();
    let ends_with_operand =
        is_literal(last) && tokens.get_before(last, 1).is_any(&["+", "-", "*", "/", "%", "=", "<", ">", "|"]);
    let ends_with_interval = tokens.get_before(last, 2).is("interval") && is_literal(last - 1);
    tokens.get(last).is(")") || ends_with_clock || ends_with_operand || ends_with_interval
}
