//! Lexes SQL, splits it into statements and classifies them. There is no parser, so valid SQL is never rejected.

mod class;
mod client_scanner;
mod client_spec;
mod client_syntax;
mod clients;
mod dialect;
mod dialects;
mod encoding;
mod lexer;
pub mod postgres_probes;
mod script;
pub mod spec;
mod split;
mod statement;
mod token;
mod validation;

pub use class::StatementClass;
pub use client_syntax::uses_client_syntax;
pub use dialect::Dialect;
pub use encoding::declare_utf8;
pub use lexer::Lexer;
pub use script::{Guarantee, Script};
pub use spec::{DialectSpec, IdentifierCase};
pub use split::split_statements;
pub use statement::{Statement, TableName};
pub use token::{Quoting, Token, TokenKind};
pub use validation::{RECEIPT_TABLE_NAME, ScriptError};
