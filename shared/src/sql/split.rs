//! Splits a script into statements, as the database's command-line client does.

use std::ops::Range;

use itertools::Itertools;

use super::client_scanner::{parse_delimiter_command, strip_end_of_data_marker};
use super::dialect::Dialect;
use super::lexer::Lexer;
use super::spec::{BlockSyntax, SplitterSpec};
use super::statement::Statement;
use super::token::{Token, TokenKind};

/// Returns the statements of `sql`. A client command that is not harmless is a statement too, so that no part of a
/// script is dropped; [`Script::find_errors`](super::Script::find_errors) reports it.
pub fn split_statements(sql: &str, dialect: Dialect) -> Vec<Statement<'_>> {
    let syntax = &dialect.spec().splitter;
    let mut splitter = Splitter { sql, dialect, statements: Vec::new(), pending: PendingStatement::default() };
    let mut lexer = Lexer::new(sql, dialect);
    while let Some(token) = lexer.next() {
        let pending = &mut splitter.pending;
        if pending.span.is_none() {
            pending.has_backslash_escapes = lexer.has_backslash_escapes();
        }
        match token.kind {
            TokenKind::Comment if syntax.has_leading_hints && token.text.starts_with("/*+") => {
                pending.hint_start.get_or_insert(token.start);
            }
            TokenKind::Whitespace | TokenKind::Comment => {}
            TokenKind::ClientCommand => splitter.add_client_command(token),
            TokenKind::CopyData => splitter.attach_copy_data(token),
            TokenKind::Delimiter => splitter.finish_statement(),
            _ if syntax.has_use_command
                && pending.span.is_none()
                && let Some(end) = find_use_command_end(token, &lexer) =>
            {
                pending.extend_span(token.start..end);
                splitter.finish_statement();
                lexer.seek_statement(end);
            }
            _ if lexer.has_custom_delimiter() => pending.extend_span(token.start..token.end()),
            _ if token.is(";") && pending.can_end_at_semicolon(syntax) => splitter.finish_statement(),
            _ if syntax.block_syntax == BlockSyntax::SlashTerminated && is_slash_line(sql, token) => {
                splitter.finish_statement();
            }
            _ => pending.push_token(token, syntax.block_syntax),
        }
    }
    splitter.finish_statement();
    splitter.statements
}

struct Splitter<'a> {
    sql: &'a str,
    dialect: Dialect,
    statements: Vec<Statement<'a>>,
    pending: PendingStatement<'a>,
}

impl<'a> Splitter<'a> {
    fn finish_statement(&mut self) {
        let PendingStatement { span, has_backslash_escapes, has_client_command, .. } =
            std::mem::take(&mut self.pending);
        let Some(span) = span else { return };
        self.statements.push(Statement {
            start: span.start,
            text: &self.sql[span],
            number: self.statements.len() + 1,
            dialect: self.dialect,
            copy_data: None,
            has_backslash_escapes,
            has_client_command,
        });
    }

    fn add_client_command(&mut self, command: Token) {
        let is_harmless_command = self.dialect.spec().client.is_harmless_command;
        if parse_delimiter_command(command.text).is_some()
            || is_harmless_command(&command.text.split_whitespace().collect_vec())
        {
            self.pending.has_client_command |= self.pending.span.is_some();
            self.pending.hint_start = None;
            return;
        }
        self.finish_statement();
        self.pending.extend_span(command.start..command.end());
        self.pending.has_client_command = true;
        self.finish_statement();
    }

    /// Attaches complete rows to their `COPY`, unless other code follows it on its line.
    fn attach_copy_data(&mut self, data: Token<'a>) {
        if let Some(statement) = self.statements.last_mut().filter(|statement| statement.is_copy_from_script())
            && self.pending.span.is_none()
            && data.is_terminated
        {
            statement.copy_data = Some(strip_end_of_data_marker(data.text));
        }
        self.pending.hint_start = None;
    }
}

/// Returns the end offset of `USE name`, if `first` starts that command and a line break follows it.
fn find_use_command_end(first: Token, lexer: &Lexer) -> Option<usize> {
    let mut rest = first.is("use").then(|| lexer.clone())?;
    let name = rest.find(Token::is_code).filter(|name| name.kind != TokenKind::Delimiter && !name.is(";"))?;
    let is_blank = |token: &Token| matches!(token.kind, TokenKind::Whitespace | TokenKind::Comment);
    rest.take_while(is_blank).any(|token| token.text.contains('\n')).then(|| name.end())
}

/// Whether `token` is a `/` on an otherwise blank line.
fn is_slash_line(sql: &str, token: Token) -> bool {
    const BLANKS: [char; 3] = [' ', '\t', '\r'];
    token.is("/")
        && sql[..token.start].trim_end_matches(BLANKS).chars().next_back().is_none_or(|c| c == '\n')
        && sql[token.end()..].trim_start_matches(BLANKS).chars().next().is_none_or(|c| c == '\n')
}

/// The statement being scanned, and the nesting state that decides whether a semicolon ends it.
#[derive(Default)]
struct PendingStatement<'a> {
    span: Option<Range<usize>>,
    hint_start: Option<usize>,
    has_backslash_escapes: bool,
    has_client_command: bool,
    first_token: Option<Token<'a>>,
    previous_token: Option<Token<'a>>,
    /// Whether the statement has a procedural body. `None` until the leading keywords decide it.
    has_body: Option<bool>,
    parenthesis_depth: usize,
    block_depth: usize,
    /// The offset of the last END that decremented `block_depth`.
    last_block_end: Option<usize>,
}

impl<'a> PendingStatement<'a> {
    fn extend_span(&mut self, added: Range<usize>) {
        let start = self.span.as_ref().map_or(self.hint_start.unwrap_or(added.start), |span| span.start);
        self.span = Some(start..added.end);
    }

    fn can_end_at_semicolon(&self, syntax: &SplitterSpec) -> bool {
        let is_in_parentheses = syntax.allows_semicolon_in_parentheses && self.parenthesis_depth > 0;
        let needs_slash = syntax.block_syntax == BlockSyntax::SlashTerminated && self.has_body == Some(true);
        !is_in_parentheses && !needs_slash && self.block_depth == 0
    }

    fn push_token(&mut self, token: Token<'a>, block_syntax: BlockSyntax) {
        self.extend_span(token.start..token.end());
        match token.text {
            "(" => self.parenthesis_depth += 1,
            ")" => self.parenthesis_depth = self.parenthesis_depth.saturating_sub(1),
            _ => {}
        }
        if self.has_body.is_none() {
            self.has_body = self.detect_body(token, block_syntax);
        }
        if self.has_body == Some(true) && token.kind == TokenKind::Word {
            self.update_block_depth(token, block_syntax);
        }
        self.first_token.get_or_insert(token);
        self.previous_token = Some(token);
    }

    /// Returns whether the statement has a procedural body, or `None` if `token` does not decide it.
    fn detect_body(&mut self, token: Token, block_syntax: BlockSyntax) -> Option<bool> {
        let Some(first_token) = self.first_token else {
            return match block_syntax {
                BlockSyntax::Unsupported => Some(false),
                BlockSyntax::SlashTerminated if token.is_any(&["begin", "declare", "<"]) => Some(true),
                _ => (!token.is_any(&["create", "alter", "begin"])).then_some(false),
            };
        };
        if first_token.is("begin") {
            // MariaDB's BEGIN NOT ATOMIC starts a block. Any other BEGIN starts a transaction.
            let is_block = block_syntax == BlockSyntax::NestedBeginEnd && token.is("not");
            self.block_depth = is_block.into();
            return Some(is_block);
        }
        if token.is_any(&["function", "procedure", "trigger", "event", "package", "type"]) {
            return Some(first_token.is("create") || token.is("event"));
        }
        token.is_any(&["table", "view", "index", "as", "user", "database", "schema", "sequence"]).then_some(false)
    }

    /// A block ends with `; END`. The END of a CASE expression, or a column named `end`, follows a value instead.
    fn update_block_depth(&mut self, token: Token, block_syntax: BlockSyntax) {
        let follows_any = |words: &[&str]| self.previous_token.is_some_and(|previous| previous.is_any(words));
        if follows_any(&[".", "@"]) || self.parenthesis_depth > 0 {
            return;
        }
        let opens_block = match block_syntax {
            BlockSyntax::Unsupported | BlockSyntax::SlashTerminated => return,
            BlockSyntax::BeginAtomic => token.is("atomic") && follows_any(&["begin"]),
            BlockSyntax::SingleBeginEnd => token.is("begin") && self.block_depth == 0,
            BlockSyntax::NestedBeginEnd => token.is("begin"),
        };
        if opens_block {
            self.block_depth += 1;
        } else if token.is("end") && follows_any(&[";", "begin", "atomic"]) && self.block_depth > 0 {
            self.block_depth -= 1;
            self.last_block_end = Some(token.start);
        } else if token.is_any(&["if", "loop", "while", "case", "for"])
            && self.previous_token.is_some_and(|previous| Some(previous.start) == self.last_block_end)
        {
            // The preceding END closed a construct such as IF, whose opening was not counted.
            self.block_depth += 1;
        }
    }
}
