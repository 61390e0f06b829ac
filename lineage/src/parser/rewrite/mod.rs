//! Rewrites syntax that sqlparser does not support into supported syntax with the same lineage.
//!
//! A rewrite need not preserve the result of the statement: `a DIV b` becomes `a + b`, which reads the same columns.

mod clickhouse;
mod common;
mod hive;
mod joins;
mod keywords;
pub(crate) mod markers;
mod mysql;
mod oracle;
mod postgres;
mod rewriter;
mod sqlite;

use self::rewriter::{Rewriter, apply_edits};
use super::tokens::{TokenSlice, Tokens};
use crate::dialect::spec::{DialectSpec, RewriteRules};

pub(super) fn rewrite_tokens(tokens: Tokens, dialect: &DialectSpec) -> Tokens {
    let mut rewriter = Rewriter::new(&tokens);
    let mut clickhouse_state = clickhouse::State::default();
    for index in 0..tokens.len() {
        // Only malformed input exceeds the limit. The remaining tokens are left unchanged, and parsing reports the
        // error.
        if rewriter.is_scan_limit_exceeded() {
            break;
        }
        common::apply_rules(&mut rewriter, index, dialect);
        if tokens.is_keyword(index, "join") {
            joins::parenthesize_nested_join(&mut rewriter, index);
        }
        match dialect.grammar.rewrite_rules {
            RewriteRules::Postgres => postgres::apply_rules(&mut rewriter, index),
            RewriteRules::Mysql => mysql::apply_rules(&mut rewriter, index),
            RewriteRules::Sqlite => sqlite::apply_rules(&mut rewriter, index),
            RewriteRules::Clickhouse => clickhouse::apply_rules(&mut rewriter, index, &mut clickhouse_state),
            RewriteRules::Hive => hive::apply_rules(&mut rewriter, index),
            RewriteRules::Oracle => oracle::apply_rules(&mut rewriter, index),
        }
    }
    let edits = rewriter.into_edits();
    let mut tokens = apply_edits(tokens, edits);
    keywords::demote_keywords(&mut tokens, &dialect.grammar);
    tokens
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use sqlparser::keywords::Keyword;
    use sqlparser::tokenizer::{Token, Tokenizer};

    use super::markers::{ARRAY_JOIN_ALIAS, NAMED_EXPRESSION_COLUMN};
    use super::*;
    use crate::dialect::Dialect::{self, Clickhouse, Hive, Mysql, Oracle, Postgres, Sqlite};
    use crate::parser::grammar::Grammar;
    use crate::template::mask_macros;

    fn tokenize_sql(dialect: Dialect, sql: &str) -> Tokens {
        let grammar = Grammar::new(&dialect.get_spec().grammar, 0);
        let mut tokens = Tokenizer::new(&grammar, &mask_macros(sql)).tokenize_with_location().unwrap();
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens
    }

    /// Asserts that each `(sql, expected)` pair is rewritten to `expected`, ignoring whitespace between tokens.
    #[track_caller]
    fn assert_rewrites(dialect: Dialect, cases: &[(&str, &str)]) {
        for (sql, expected) in cases {
            let actual = rewrite_tokens(tokenize_sql(dialect, sql), dialect.get_spec()).iter().join(" ");
            let actual = actual.replace(ARRAY_JOIN_ALIAS, "marker").replace(NAMED_EXPRESSION_COLUMN, "marker");
            assert_eq!(actual, tokenize_sql(dialect, expected).iter().join(" "), "{sql}");
        }
    }

    #[test]
    fn common_rules_keep_column_references() {
        assert_rewrites(
            Sqlite,
            &[
                ("select a div b, c mod from s", "select a + b, c mod from s"),
                ("select cast(a as decimal(9, 2))", "select cast(a as text)"),
                ("select date ${d} fetch first ${n} rows", "select date '' fetch first 1 rows"),
            ],
        );
    }

    #[test]
    fn partition_clause_is_kept_only_where_it_lists_columns() {
        assert_rewrites(Mysql, &[("insert into o partition (p) select 1", "insert into o select 1")]);
        assert_rewrites(Hive, &[("insert into o partition (p) select 1", "insert into o partition (p) select 1")]);
    }

    #[test]
    fn dialect_rules_replace_unsupported_syntax() {
        assert_rewrites(Postgres, &[("update o set a[1] = f(variadic b)", "update o set a = f(b)")]);
        assert_rewrites(Mysql, &[("update ignore a, b set x = 1, y = 2", "update a cross join b set x = 1, y = 2")]);
        assert_rewrites(Sqlite, &[("select a glob b", "select a like b")]);
        assert_rewrites(Hive, &[("s lateral view explode(m) v as a, b", "s cross join lateral explode(m) v (a, b)")]);
        assert_rewrites(Oracle, &[("max(a) keep (dense_rank last order by b)", "max(a) within group (order by b)")]);
        assert_rewrites(
            Clickhouse,
            &[
                ("select a ? b : c", "select a + b + c"),
                ("s left array join xs as x where y", "s cross join (select xs as x) as marker where y"),
                ("with a + b as n select n", "with n (marker) as (select a + b) select n"),
            ],
        );
    }

    #[test]
    fn keyword_is_demoted_unless_its_clause_follows() {
        for (dialect, sql, expected) in [
            (Hive, "sort by a", Keyword::SORT),
            (Hive, "sort, a", Keyword::NoKeyword),
            (Clickhouse, "settings a = 1", Keyword::SETTINGS),
            (Postgres, "settings a = 1", Keyword::NoKeyword),
            (Mysql, "interval - 1 day", Keyword::INTERVAL),
            (Postgres, "interval - 1", Keyword::NoKeyword),
        ] {
            let tokens = rewrite_tokens(tokenize_sql(dialect, sql), dialect.get_spec());
            assert!(matches!(&tokens[0].token, Token::Word(word) if word.keyword == expected), "{dialect:?}: {sql}");
        }
    }
}
