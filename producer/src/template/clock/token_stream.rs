//! Random access to the code tokens of one statement, with its brackets matched.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;

use shared::sql::{Dialect, Token, TokenKind};

use super::dialects::get_clock_spec;
use super::spec::{ClockSpec, VariableSyntax};

/// The token at any index outside the statement.
const EMPTY_TOKEN: Token = Token { kind: TokenKind::Whitespace, text: "", start: 0, is_terminated: true };

pub(super) struct TokenStream<'a> {
    pub dialect: Dialect,
    pub spec: &'static ClockSpec,
    tokens: &'a [Token<'a>],
    end_offset: usize,
    /// For a bracket, the index of the matching one. For any other token, that of the enclosing opening bracket.
    bracket_indexes: Vec<Option<u32>>,
    aliases: OnceCell<HashSet<&'a str>>,
}

impl<'a> TokenStream<'a> {
    /// Creates a stream of those `tokens` that start in the byte range `span`.
    pub(super) fn new(tokens: &'a [Token<'a>], span: Range<usize>, dialect: Dialect) -> Self {
        let find_index = |offset| tokens.partition_point(|token| token.start < offset);
        let tokens = &tokens[find_index(span.start)..find_index(span.end)];
        let (mut bracket_indexes, mut open_brackets) = (vec![None; tokens.len()], Vec::new());
        for (index, token) in (0u32..).zip(tokens) {
            match token.text {
                "(" | "[" => open_brackets.push(index),
                ")" | "]" => {
                    if let Some(opening) = open_brackets.pop() {
                        bracket_indexes[opening as usize] = Some(index);
                        bracket_indexes[index as usize] = Some(opening);
                    }
                }
                _ => bracket_indexes[index as usize] = open_brackets.last().copied(),
            }
        }
        let spec = get_clock_spec(dialect);
        Self { dialect, spec, tokens, end_offset: span.end, bracket_indexes, aliases: OnceCell::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Returns the token at `index`. The last word is truncated if a delimiter such as `$$` starts inside it.
    pub(super) fn get(&self, index: usize) -> Token<'a> {
        self.tokens.get(index).map_or(EMPTY_TOKEN, |token| Token {
            text: token.text.get(..self.end_offset - token.start).unwrap_or(token.text),
            ..*token
        })
    }

    pub(super) fn get_before(&self, index: usize, distance: usize) -> Token<'a> {
        index.checked_sub(distance).map_or(EMPTY_TOKEN, |index| self.get(index))
    }

    /// Whether the tokens from `index` on are `words`.
    pub(super) fn matches_at(&self, index: usize, words: &[&str]) -> bool {
        words.iter().zip(index..).all(|(word, index)| self.get(index).is(word))
    }

    /// Whether the statement contains `AS name`.
    pub(super) fn has_alias(&self, name: &str) -> bool {
        let collect_aliases =
            || self.tokens.windows(2).filter(|pair| pair[0].is("as")).map(|pair| pair[1].text).collect();
        self.aliases.get_or_init(collect_aliases).contains(name)
    }

    /// Converts a non-empty range of token indexes to byte offsets.
    pub(super) fn to_byte_span(&self, indexes: Range<usize>) -> Range<usize> {
        self.get(indexes.start).start..self.get(indexes.end - 1).end()
    }

    /// Returns the index of the matching bracket, if the token at `index` is an opening bracket.
    pub(super) fn find_closing_bracket(&self, index: usize) -> Option<usize> {
        self.get(index).is_any(&["(", "["]).then(|| self.bracket_indexes[index])?.map(|index| index as usize)
    }

    /// Returns the index of the opening bracket that encloses the token at `index`, or that this token closes.
    pub(super) fn find_opening_bracket(&self, index: usize) -> Option<usize> {
        self.bracket_indexes.get(index).copied()?.map(|index| index as usize)
    }

    /// Returns the index of the next token at the same bracket depth.
    pub(super) fn find_next_sibling(&self, index: usize) -> usize {
        self.find_closing_bracket(index).unwrap_or(index) + 1
    }

    /// Counts the arguments in the parentheses that open at `index`.
    pub(super) fn count_arguments(&self, index: usize) -> Option<usize> {
        let end = self.find_closing_bracket(index).filter(|_| self.get(index).is("("))?;
        let children = std::iter::successors(Some(index + 1), |child| Some(self.find_next_sibling(*child)));
        let comma_count = children.take_while(|child| *child < end).filter(|child| self.get(*child).is(",")).count();
        Some(comma_count + usize::from(end > index + 1))
    }

    /// Returns the first index of the optionally qualified name that ends at `index`. Returns `None` if the name cannot
    /// be a built-in function, because it is a column, a variable or a function of another schema.
    pub(super) fn find_built_in_name_start(&self, index: usize) -> Option<usize> {
        let previous = self.get_before(index, 1);
        if previous.is(".") {
            return self.spec.built_in_schema.filter(|schema| self.get_before(index, 2).is(schema)).map(|_| index - 2);
        }
        let is_variable = match self.spec.variable_syntax {
            VariableSyntax::None => false,
            VariableSyntax::AtSign => previous.is("@"),
            VariableSyntax::BindParameter => {
                previous.is_any(&[":", "@", "$"]) && previous.end() == self.get(index).start
            }
        };
        (!is_variable).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use shared::sql::Lexer;

    use super::*;

    #[test]
    fn brackets_are_matched_and_only_top_level_arguments_are_counted() {
        let sql = "f(a[1,2],g()) (";
        let code_tokens = Lexer::new(sql, Dialect::Postgres).filter(Token::is_code).collect_vec();
        let tokens = TokenStream::new(&code_tokens, 0..sql.len(), Dialect::Postgres);
        assert_eq!([1, 10, 13].map(|index| tokens.count_arguments(index)), [Some(2), Some(0), None]);
        assert_eq!([0, 4, 12].map(|index| tokens.find_opening_bracket(index)), [None, Some(3), Some(1)]);
        assert_eq!((tokens.get(14).text, tokens.get_before(0, 1).text), ("", ""));
    }
}
