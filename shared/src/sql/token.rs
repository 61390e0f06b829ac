//! The tokens that the lexer produces.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    Whitespace,
    Comment,
    /// A keyword or an unquoted identifier.
    Word,
    Number,
    /// A string literal, including its prefix and quotes.
    String(Quoting),
    QuotedIdentifier,
    /// One character, or the opening `/*!50001` of an executable comment, whose contents are lexed as code.
    Symbol,
    /// A command of the database's command-line client, with its arguments, such as `\timing on`.
    ClientCommand,
    /// A statement terminator other than `;`, which a `DELIMITER` command has set.
    Delimiter,
    /// The rows that follow `COPY … FROM STDIN`, with the `\.` that ends them.
    CopyData,
}

/// The form of a string literal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    /// `'…'`, or `"…"` in a dialect where that is a string.
    Quotes { quote: u8, has_backslash_escapes: bool },
    /// `$tag$…$tag$`.
    Dollar,
    /// Oracle's `q'[…]'`.
    Bracketed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// The byte offset of `text` in the lexer's input.
    pub start: usize,
    /// False if the input ends inside this string, quoted identifier, block comment or `COPY` data.
    pub is_terminated: bool,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether the token is part of a statement or ends one.
    pub fn is_code(&self) -> bool {
        !matches!(
            self.kind,
            TokenKind::Whitespace | TokenKind::Comment | TokenKind::ClientCommand | TokenKind::CopyData
        )
    }

    /// Whether the token is `;` or a custom delimiter.
    pub fn is_terminator(&self) -> bool {
        self.kind == TokenKind::Delimiter || self.text == ";"
    }

    pub fn is_string(&self) -> bool {
        matches!(self.kind, TokenKind::String(_))
    }

    /// Whether the token is a string or a quoted identifier.
    pub fn is_quoted(&self) -> bool {
        matches!(self.kind, TokenKind::String(_) | TokenKind::QuotedIdentifier)
    }

    /// Whether the token is the keyword or symbol `word`, ignoring case.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }
}
