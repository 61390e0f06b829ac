//! Finds the expressions of a statement that are stored in a table, and the items of its select lists.

use std::ops::Range;

use shared::sql::TokenKind;

use super::token_stream::TokenStream;

const CLAUSE_KEYWORDS: [&str; 17] = [
    "from",
    "where",
    "group",
    "having",
    "window",
    "order",
    "limit",
    "offset",
    "fetch",
    "for",
    "into",
    "on",
    "returning",
    "lock",
    "procedure",
    "delete",
    "loop",
];
const SET_OPERATORS: [&str; 4] = ["union", "intersect", "except", "minus"];
const SELECT_OPTIONS: [&str; 8] = [
    "distinct",
    "all",
    "distinctrow",
    "straight_join",
    "high_priority",
    "sql_no_cache",
    "sql_calc_found_rows",
    "sql_buffer_result",
];
const OPERATOR_KEYWORDS: [&str; 15] = [
    "and", "or", "xor", "not", "is", "in", "between", "like", "ilike", "regexp", "rlike", "div", "mod", "isnull",
    "notnull",
];

pub(super) struct ExpressionPositions {
    /// For each token index, whether a value that is stored in a table starts there.
    starts_stored_value: Vec<bool>,
    /// Ranges of token indexes.
    pub select_items: Vec<Range<usize>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Clause {
    /// A query may start here.
    #[default]
    QueryStart,
    Select,
    /// A list of rows, or the values of one row.
    Values,
    /// In a SET list, before an assignment's `=`.
    AssignmentTarget,
    /// In a SET list, after an assignment's `=`.
    AssignedValue,
    Other,
}

/// The parser state for one level of parentheses.
#[derive(Clone, Copy, Default)]
struct Frame {
    clause: Clause,
    /// Whether the results of this level's query are written to a table.
    stores_results: bool,
    is_update: bool,
    item_start: usize,
}

impl ExpressionPositions {
    /// Set `may_be_stored` if the tokens are a fragment, which may be inserted as a stored value.
    pub(super) fn from_statement(tokens: &TokenStream, may_be_stored: bool) -> Self {
        let mut positions = Self { starts_stored_value: vec![false; tokens.len() + 1], select_items: Vec::new() };
        positions.starts_stored_value[0] = may_be_stored;
        let (mut frame, mut outer_frames) = (Frame::default(), Vec::new());
        for index in 0..=tokens.len() {
            let (token, previous_frame) = (tokens.get(index), frame);
            let starts_item = match token.text {
                "(" | "[" => {
                    let is_item =
                        positions.starts_stored_value[index] && is_item_end(tokens, tokens.find_next_sibling(index));
                    let clause = if is_item { Clause::Values } else { Clause::QueryStart };
                    let stores_results = is_item || (frame.stores_results && frame.clause == Clause::QueryStart);
                    outer_frames
                        .push(std::mem::replace(&mut frame, Frame { clause, stores_results, ..Frame::default() }));
                    positions.starts_stored_value[index + 1] = is_item;
                    continue;
                }
                ")" | "]" | ";" | "" => {
                    frame = if token.is(";") { None } else { outer_frames.pop() }.unwrap_or_default();
                    // The select list starts after `DISTINCT ON (…)`.
                    let is_option = tokens
                        .find_opening_bracket(index)
                        .is_some_and(|opening| tokens.get_before(opening, 1).is("on"));
                    if previous_frame.clause == Clause::Select && previous_frame.item_start < index {
                        positions.select_items.push(previous_frame.item_start..index);
                    }
                    if token.is(")") && is_option && frame.clause == Clause::Select {
                        frame.item_start = index + 1;
                        positions.starts_stored_value[index + 1] = frame.stores_results;
                    }
                    continue;
                }
                _ => frame.consume_token(tokens, index),
            };
            let is_option = token.is_any(&SELECT_OPTIONS);
            if previous_frame.clause == Clause::Select
                && (starts_item || frame.clause != Clause::Select)
                && previous_frame.item_start < index
                && !is_option
            {
                positions.select_items.push(previous_frame.item_start..index);
            }
            if starts_item {
                frame.item_start = index + 1;
                positions.starts_stored_value[index + 1] =
                    frame.stores_results || frame.clause == Clause::AssignedValue;
            }
        }
        positions
    }

    /// Whether `expression`, a range of token indexes, is the whole of a stored value.
    pub(super) fn is_stored(&self, tokens: &TokenStream, expression: &Range<usize>) -> bool {
        self.starts_stored_value[expression.start] && is_item_end(tokens, expression.end)
    }
}

impl Frame {
    /// Consumes the token at `index`. Returns whether a list item or an assigned value starts after it.
    fn consume_token(&mut self, tokens: &TokenStream, index: usize) -> bool {
        let (token, previous, next) = (tokens.get(index), tokens.get_before(index, 1), tokens.get(index + 1));
        let is_first = index == self.item_start;
        match (token.text, self.clause) {
            (",", Clause::Select | Clause::Values) => return true,
            (",", Clause::AssignedValue) => self.clause = Clause::AssignmentTarget,
            ("=", Clause::AssignmentTarget) => {
                self.clause = Clause::AssignedValue;
                return true;
            }
            _ if token.kind != TokenKind::Word || previous.is_any(&[".", "@"]) => {}
            _ if token.is("select") => {
                self.clause = Clause::Select;
                return true;
            }
            (_, Clause::QueryStart) if token.is_any(&["values", "value"]) => {
                self.clause = Clause::Values;
                return true;
            }
            (_, Clause::Select) if is_first && token.is_any(&SELECT_OPTIONS) => return true,
            (_, Clause::Values | Clause::AssignedValue) if is_first && token.is("row") => return true,
            _ if token.is("with") && !next.is("time") => self.clause = Clause::Other,
            _ if previous.is("as") => {}
            _ if is_insert_keyword(tokens, index) => *self = Self { stores_results: true, ..Self::default() },
            _ if token.is("update") && !previous.is("for") => {
                let has_no_set = previous.is("key") || (tokens.spec.has_alter_table_mutations && index > 0);
                *self = Self {
                    is_update: true,
                    clause: if has_no_set { Clause::AssignmentTarget } else { Clause::Other },
                    ..*self
                };
            }
            _ if token.is("set") && (self.is_update || self.stores_results) && !previous.is("character") => {
                self.clause = Clause::AssignmentTarget
            }
            _ if token.is_any(&SET_OPERATORS) => self.clause = Clause::QueryStart,
            // INSERT INTO, DISTINCT ON and IS DISTINCT FROM start no clause.
            (_, Clause::QueryStart) if token.is("into") => {}
            (_, Clause::Select) if token.is_any(&["on", "from"]) && previous.is("distinct") => {}
            (_, Clause::AssignedValue) if token.is("from") && previous.is("distinct") => {}
            _ if token.is("group") && previous.is("within") => {}
            _ if token.is("into") && self.stores_results && tokens.spec.has_multi_table_insert => {
                self.clause = Clause::QueryStart
            }
            _ if token.is_any(&CLAUSE_KEYWORDS) => self.clause = Clause::Other,
            _ => {}
        }
        false
    }
}

/// Whether the token at `index` starts a statement or MERGE action that stores rows. `insert(…)` and `replace(…)` are
/// otherwise string functions.
fn is_insert_keyword(tokens: &TokenStream, index: usize) -> bool {
    let (token, is_called) = (tokens.get(index), tokens.get(index + 1).is("("));
    let is_merge_action = tokens.get_before(index, 1).is("then") && !tokens.spec.has_insert_function;
    (token.is("insert") && (!is_called || is_merge_action))
        || (token.is("replace") && !is_called)
        || token.is("create")
        || (token.is("load") && index == 0)
}

/// Whether the token at `index` ends the preceding expression, and is not an operator that continues it.
fn is_item_end(tokens: &TokenStream, index: usize) -> bool {
    let token = tokens.get(index);
    match token.kind {
        TokenKind::Symbol => token.is_any(&[",", ")", ";"]) || tokens.matches_at(index, &["*", "/"]),
        // `at` is also a common name for a column.
        TokenKind::Word if token.is("at") => !tokens.get(index + 1).is_any(&["time", "local"]),
        _ => !token.is_any(&OPERATOR_KEYWORDS),
    }
}
