//! Demotes keywords that are used as identifiers.
//!
//! sqlparser reserves the keywords of all its dialects, so a column named `sort` or a table alias `start` would fail to
//! parse. Such a word remains a keyword only if the adjacent tokens match its clause.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::spec::GrammarSpec;
use crate::parser::tokens::TokenSlice;

pub(super) fn demote_keywords(tokens: &mut [TokenWithSpan], spec: &GrammarSpec) {
    for index in 0..tokens.len() {
        if is_keyword_used_as_identifier(tokens, index, spec)
            && let Token::Word(word) = &mut tokens[index].token
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

fn is_keyword_used_as_identifier(tokens: &[TokenWithSpan], index: usize, spec: &GrammarSpec) -> bool {
    let Token::Word(word) = tokens.get_token(index) else { return false };
    let next_token = tokens.get_token(index + 1);
    let is_followed_by = |keywords: &[&str]| tokens.is_any_keyword(index + 1, keywords);
    let is_call = || tokens.is_left_paren(index + 1);
    let is_operand_end = || {
        matches!(next_token, Token::Comma | Token::RParen | Token::Eq | Token::Gt | Token::Lt | Token::Mul | Token::EOF)
            || is_followed_by(&["as", "from", "is", "in", "order", "desc", "asc"])
    };
    match word.keyword {
        Keyword::NoKeyword => false,
        _ if *next_token == Token::Period => true,
        Keyword::ANALYZE | Keyword::EXPLAIN | Keyword::OPEN | Keyword::OUTPUT | Keyword::VIEW => true,
        Keyword::CLUSTER | Keyword::CONNECT | Keyword::DISTRIBUTE | Keyword::SORT => !is_followed_by(&["by"]),
        Keyword::ANTI | Keyword::ASOF | Keyword::SEMI => !is_followed_by(&["join"]),
        Keyword::START => !is_followed_by(&["with"]),
        Keyword::MEMBER => !is_followed_by(&["of"]),
        Keyword::SIMILAR => !is_followed_by(&["to"]),
        Keyword::GLOBAL => !is_followed_by(&["in", "not", "join"]),
        Keyword::EXCLUDE => !is_followed_by(&["current", "group", "ties", "no", "nulls"]),
        Keyword::TOP => !matches!(next_token, Token::Number(..)),
        Keyword::OPERATOR | Keyword::TRIM => !is_call(),
        Keyword::PIVOT | Keyword::UNPIVOT => !is_call() && !is_followed_by(&["xml", "include", "exclude"]),
        Keyword::CUBE | Keyword::ROLLUP => !is_call() && !tokens.is_keyword(index.wrapping_sub(1), "with"),
        Keyword::FORMAT | Keyword::PREWHERE | Keyword::SAMPLE | Keyword::SETTINGS => {
            !spec.has_clickhouse_clauses || is_operand_end()
        }
        Keyword::INTERVAL if spec.has_interval_expressions => is_operand_end(),
        Keyword::INTERVAL | Keyword::OFFSET => is_operand_end() || matches!(next_token, Token::Plus | Token::Minus),
        _ => false,
    }
}
