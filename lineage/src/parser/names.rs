//! Parses object names and object types in statements that are not passed to sqlparser.

use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::error::{Result, StatementError};
use super::tokens::TokenSlice;
use crate::template::unmask_macros;

/// Builds an error in sqlparser's format for the token at `index`.
pub(super) fn build_syntax_error(tokens: &[TokenWithSpan], index: usize, expected: &str) -> StatementError {
    let actual = unmask_macros(&tokens.get_token(index).to_string());
    let location = tokens.get(index).map(|token| token.span.start);
    StatementError { message: format!("Expected: {expected}, found: {actual}"), location }
}

/// Parses the qualified name at `index`. Returns the name and the index after it.
pub(super) fn parse_object_name(tokens: &[TokenWithSpan], mut index: usize) -> Result<(ObjectName, usize)> {
    let mut parts = Vec::new();
    loop {
        parts.push(match tokens.get_token(index) {
            Token::Word(word) => word.to_ident(tokens[index].span),
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Ident::with_quote('"', text),
            _ => return Err(build_syntax_error(tokens, index, "a name")),
        });
        if *tokens.get_token(index + 1) != Token::Period {
            return Ok((parts.into(), index + 1));
        }
        index += 2;
    }
}

/// Like [`parse_object_name`], but first skips modifiers such as `TABLE IF EXISTS`.
pub(super) fn parse_table_name(tokens: &[TokenWithSpan], start: usize) -> Result<(ObjectName, usize)> {
    const MODIFIERS: [&str; 6] = ["table", "tables", "if", "exists", "only", "concurrently"];
    let is_modifier = |index| tokens.is_any_keyword(index, &MODIFIERS) && index + 1 < tokens.len();
    parse_object_name(tokens, (start..).find(|&index| !is_modifier(index)).unwrap_or(start))
}

/// Returns the index of the object type in a `CREATE` statement, such as `VIEW` in `CREATE OR REPLACE VIEW`.
pub(super) fn find_created_object_type(tokens: &[TokenWithSpan]) -> Option<usize> {
    const OBJECT_TYPES: [&str; 8] = ["table", "view", "procedure", "function", "trigger", "event", "package", "index"];
    const MAX_LOOKAHEAD: usize = 24;
    if !tokens.is_keyword(0, "create") {
        return None;
    }
    (1..tokens.len().min(MAX_LOOKAHEAD))
        .take_while(|&index| !tokens.is_any_keyword(index, &["on", "for", "as"]))
        .find(|&index| tokens.is_any_keyword(index, &OBJECT_TYPES))
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::GenericDialect;
    use sqlparser::tokenizer::Tokenizer;

    use super::*;
    use crate::parser::tokens::{Tokens, synthesize_tokens};

    #[test]
    fn qualified_name_accepts_quoted_parts() {
        let tokens = Tokenizer::new(&GenericDialect {}, "dw.'Order',x").tokenize_with_location().unwrap();
        let (name, end) = parse_object_name(&tokens, 0).unwrap();
        assert_eq!((&*name.to_string(), end), (r#"dw."Order""#, 3));
        assert_eq!(parse_object_name(&tokens, 3).unwrap_err().message, "Expected: a name, found: ,");
    }

    #[test]
    fn table_modifiers_are_skipped_unless_last() {
        for (sql, expected) in [("table if exists only t", "t"), ("table only", "only")] {
            let tokens: Tokens = synthesize_tokens(sql).collect();
            assert_eq!(parse_table_name(&tokens, 0).unwrap().0.to_string(), expected);
        }
    }

    #[test]
    fn object_type_is_found_after_modifiers_only() {
        for (sql, expected) in
            [("create or replace view v", Some(3)), ("create policy p on table t", None), ("drop table t", None)]
        {
            assert_eq!(find_created_object_type(&synthesize_tokens(sql).collect::<Tokens>()), expected, "{sql}");
        }
    }
}
