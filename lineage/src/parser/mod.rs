//! Converts SQL text into [`Action`](action::Action)s.
//!
//! sqlparser parses queries and DML. This module splits the script into statements, rewrites syntax that sqlparser does
//! not support, and extracts from all other statements only the parts that affect lineage.

pub(crate) mod action;
mod alter;
mod create;
pub(crate) mod error;
mod grammar;
mod multi_insert;
mod names;
pub(crate) mod rewrite;
pub(crate) mod split;
pub(crate) mod statement;
mod syntax_tree;
mod tokenizer;
mod tokens;
