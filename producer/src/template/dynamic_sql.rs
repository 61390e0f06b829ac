//! Distinguishes strings that are data from strings that the server executes: routine bodies and dynamic SQL.

use std::collections::HashSet;

use shared::sql::{Dialect, Quoting, Token, TokenKind};

const QUOTING_FUNCTIONS: [&str; 5] = ["quote", "quote_literal", "quote_nullable", "quote_ident", "enquote_literal"];
/// Functions that execute a string argument as SQL.
#[rustfmt::skip]
const EXECUTING_FUNCTIONS: &[&str] = &[
    "crosstab", "crosstab2", "crosstab3", "crosstab4", "dblink", "dblink_exec", "dblink_open", "dblink_send_query",
    "exec_ddl_statement", "parse", "query_to_xml", "ts_stat",
];
/// How many tokens on each side of a routine body are searched for the routine's options.
const MAX_OPTION_DISTANCE: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum StringContent {
    Data,
    /// SQL or PL/pgSQL that can be lexed as it is.
    Code,
    /// Code that is escaped, concatenated at run time, or in another language.
    DynamicCode,
}

/// Tracks, token by token, whether the current position is part of a dynamic SQL expression.
pub(super) struct DynamicSqlTracker<'a> {
    tokens: &'a [Token<'a>],
    has_plpgsql_bodies: bool,
    is_in_body: bool,
    variables: DynamicSqlVariables,
    /// Whether the current token is in an expression whose value is executed as SQL.
    is_in_executed_expression: bool,
    /// The parenthesis depth within a call of one of the [`EXECUTING_FUNCTIONS`], or 0 outside such a call.
    call_depth: usize,
}

impl<'a> DynamicSqlTracker<'a> {
    pub(super) fn new(tokens: &'a [Token<'a>], dialect: Dialect, is_in_body: bool) -> Self {
        Self {
            tokens,
            has_plpgsql_bodies: dialect.spec().literals.has_plpgsql_bodies,
            is_in_body,
            variables: DynamicSqlVariables::from_tokens(tokens),
            is_in_executed_expression: false,
            call_depth: 0,
        }
    }

    /// Makes the token at `index` current. Must be called for every index, in order.
    pub(super) fn advance_to(&mut self, index: usize) {
        let ends_expression =
            || self.tokens[index].is_terminator() || self.tokens[index].is_any(&["using", "into", "loop", "then"]);
        self.is_in_executed_expression =
            (self.is_in_executed_expression && !ends_expression()) || self.starts_executed_expression(index);
        self.call_depth = match &self.tokens[..=index] {
            [.., function, opening]
                if opening.is("(") && (self.call_depth > 0 || function.is_any(EXECUTING_FUNCTIONS)) =>
            {
                self.call_depth + 1
            }
            [.., closing] if closing.is(")") => self.call_depth.saturating_sub(1),
            _ => self.call_depth,
        };
    }

    fn is_in_dynamic_sql(&self) -> bool {
        self.is_in_executed_expression || self.call_depth > 0
    }

    /// Whether a literal at the current `index` is concatenated into dynamic SQL without a quoting function.
    pub(super) fn is_unquoted_in_dynamic_sql(&self, index: usize) -> bool {
        match &self.tokens[..index] {
            _ if !self.is_in_dynamic_sql() => false,
            [.., function, opening] if opening.is("(") && function.is_any(&QUOTING_FUNCTIONS) => false,
            // In PL/pgSQL this is an argument of format(), which %L and %I quote.
            [.., comma] if comma.is(",") => !self.has_plpgsql_bodies,
            _ => true,
        }
    }

    /// Whether the expression after the token at `index` is executed as SQL.
    fn starts_executed_expression(&self, index: usize) -> bool {
        let prefix = &self.tokens[..=index];
        match prefix {
            _ if self.variables.is_assignment(prefix) => true,
            [.., open, _, keyword] if open.is("open") && keyword.is("for") => {
                self.tokens.get(index + 1).is_some_and(Token::is_string)
            }
            [.., execute, immediate] if execute.is("execute") && immediate.is("immediate") => true,
            [.., prepare, _, from] if prepare.is("prepare") && from.is("from") => true,
            [.., execute] => self.has_plpgsql_bodies && self.is_in_body && execute.is("execute"),
            [] => false,
        }
    }

    /// Classifies the quoted token at the current `index`.
    pub(super) fn classify_string(&self, index: usize) -> StringContent {
        let tokens = self.tokens;
        let TokenKind::String(quoting) = tokens[index].kind else { return StringContent::Data };
        let is_unescaped = quoting == Quoting::Dollar;
        let may_be_body = match &tokens[..index] {
            _ if !self.has_plpgsql_bodies => false,
            [.., verb, language, _] if verb.is("do") && language.is("language") => true,
            [.., word] => word.is_any(&["do", "as"]),
            [] => false,
        };
        if may_be_body {
            return self.classify_routine_body(index, is_unescaped);
        }
        if !self.is_in_dynamic_sql() {
            return StringContent::Data;
        }
        let is_complete_statement = || {
            let previous = &tokens[index - 1];
            let is_argument = !self.is_in_executed_expression && self.call_depth == 1 && previous.is_any(&["(", ","]);
            (is_argument || previous.is("execute")) && tokens.get(index + 1).is_none_or(|next| !next.is("|"))
        };
        if is_unescaped && is_complete_statement() { StringContent::Code } else { StringContent::DynamicCode }
    }

    /// Classifies a string after DO or AS by the routine's options, which may precede or follow the body.
    fn classify_routine_body(&self, index: usize, is_unescaped: bool) -> StringContent {
        let is_in_statement = |token: &&Token| !token.is(";");
        let count_before =
            self.tokens[..index].iter().rev().take(MAX_OPTION_DISTANCE).take_while(is_in_statement).count();
        let count_after = self.tokens[index..].iter().take(MAX_OPTION_DISTANCE).take_while(is_in_statement).count();
        let nearby_tokens = &self.tokens[index - count_before..index + count_after];
        if !nearby_tokens.iter().any(|token| token.is_any(&["do", "function", "procedure", "language"])) {
            return StringContent::Data;
        }
        let language_option = nearby_tokens.windows(2).rfind(|pair| pair[0].is("language"));
        let language = language_option.map(|pair| pair[1].text.trim_matches(['\'', '"']));
        let is_sql =
            language.is_none_or(|name| name.eq_ignore_ascii_case("sql") || name.eq_ignore_ascii_case("plpgsql"));
        if is_unescaped && is_sql { StringContent::Code } else { StringContent::DynamicCode }
    }
}

/// The variables whose values flow into dynamic SQL.
#[derive(Default)]
struct DynamicSqlVariables {
    /// Lower-case names, such as `sql` in `PREPARE s FROM @sql`, and those of the variables concatenated into it.
    names: HashSet<String>,
    /// The offset of each `SELECT … INTO` that assigns one of the variables.
    select_offsets: HashSet<usize>,
}

impl DynamicSqlVariables {
    /// Scans the statements in reverse order, because a variable is assigned before it is used.
    fn from_tokens(tokens: &[Token]) -> Self {
        let mut variables = Self::default();
        for statement in tokens.rsplit(Token::is_terminator) {
            let statement = statement.split(|token| token.is("using")).next().unwrap_or_default();
            if variables.scan_statement(statement) {
                variables.add_concatenated_operands(statement);
            }
        }
        variables
    }

    /// Records the variables that `statement` executes. Returns whether it executes or assigns dynamic SQL.
    fn scan_statement(&mut self, statement: &[Token]) -> bool {
        let find_name_after = |index: usize| statement[index + 1..].iter().take(2).find(|token| !token.is("@"));
        let mut builds_dynamic_sql = false;
        for (index, token) in statement.iter().enumerate() {
            let is_prepare = token.is("from") && index >= 2 && statement[index - 2].is("prepare");
            if is_prepare || token.is_any(&["execute", "immediate"]) {
                builds_dynamic_sql = true;
                find_name_after(index).inspect(|name| self.insert(name));
            } else if token.is("into") && find_name_after(index).is_some_and(|name| self.contains(name)) {
                builds_dynamic_sql = true;
                let select = statement[..index].iter().find(|token| token.is("select"));
                self.select_offsets.extend(select.map(|select| select.start));
            } else {
                builds_dynamic_sql |= self.is_assignment(&statement[..=index]);
            }
        }
        builds_dynamic_sql
    }

    /// Records the operands of `||`, and the `@variables` that are not passed to a quoting function.
    fn add_concatenated_operands(&mut self, statement: &[Token]) {
        for (index, token) in statement.iter().enumerate() {
            let is_concatenated = match &statement[..index] {
                [.., function, _, sigil] if sigil.is("@") => !function.is_any(&QUOTING_FUNCTIONS),
                [.., pipe] if pipe.is("|") => true,
                _ => statement.get(index + 1).is_some_and(|next| next.is("|")),
            };
            if is_concatenated {
                self.insert(token);
            }
        }
    }

    fn insert(&mut self, name: &Token) {
        if name.kind == TokenKind::Word {
            self.names.insert(name.text.to_lowercase());
        }
    }

    fn contains(&self, name: &Token) -> bool {
        !self.names.is_empty() && self.names.contains(&name.text.to_lowercase())
    }

    /// Whether the expression after `prefix` is assigned to one of the variables.
    fn is_assignment(&self, prefix: &[Token]) -> bool {
        match prefix {
            [.., name, equals] | [.., name, _, equals] if equals.is("=") && self.contains(name) => true,
            [.., name, _, colon, equals] if colon.is(":") && equals.is("=") => self.contains(name),
            [.., for_keyword, name, in_keyword] if for_keyword.is("for") && in_keyword.is("in") => self.contains(name),
            [.., select] => select.is("select") && self.select_offsets.contains(&select.start),
            [] => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use shared::sql::Lexer;

    use super::StringContent::*;
    use super::*;

    fn classify_strings(sql: &str, dialect: Dialect) -> Vec<StringContent> {
        let tokens = Lexer::new(sql, dialect).filter(Token::is_code).collect_vec();
        let mut tracker = DynamicSqlTracker::new(&tokens, dialect, false);
        let classify_token = |index| {
            tracker.advance_to(index);
            tokens[index].is_string().then(|| tracker.classify_string(index))
        };
        (0..tokens.len()).filter_map(classify_token).collect()
    }

    #[test]
    fn only_an_unescaped_sql_body_is_lexed_as_code() {
        let sql = "do $$ a $$; do 'a'; do $$ a $$ language plperl; select $$ a $$";
        assert_eq!(classify_strings(sql, Dialect::Postgres), [Code, DynamicCode, DynamicCode, Data]);
    }

    #[test]
    fn a_string_is_dynamic_if_it_flows_into_an_executed_variable() {
        let sql = "set @a = 'a'; set @b = 'b'; set @s = concat(@a, quote(@b)); prepare s from @s";
        assert_eq!(classify_strings(sql, Dialect::Mysql), [DynamicCode, Data]);
    }
}
