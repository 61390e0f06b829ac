//! The supported SQL dialects. [`Dialect::spec`] describes the syntax and capabilities of each.

use std::fmt;
use std::str::FromStr;

use strum::EnumCount;

use super::dialects::{clickhouse, hive, mysql, oracle, postgres, sqlite};
use super::spec::DialectSpec;
use crate::error::ValidationError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EnumCount)]
pub enum Dialect {
    Postgres,
    Mysql,
    Sqlite,
    Clickhouse,
    Hive,
    Oracle,
}

impl Dialect {
    pub const ALL: [Self; Self::COUNT] =
        [Self::Postgres, Self::Mysql, Self::Sqlite, Self::Clickhouse, Self::Hive, Self::Oracle];

    pub const fn spec(self) -> &'static DialectSpec {
        match self {
            Self::Postgres => &postgres::SPEC,
            Self::Mysql => &mysql::SPEC,
            Self::Sqlite => &sqlite::SPEC,
            Self::Clickhouse => &clickhouse::SPEC,
            Self::Hive => &hive::SPEC,
            Self::Oracle => &oracle::SPEC,
        }
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// Returns the names of all dialects, separated by commas.
    pub fn format_names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }

    pub fn has_backslash_escapes(self) -> bool {
        self.spec().lexer.has_backslash_escapes
    }

    pub fn has_transactions(self) -> bool {
        self.spec().capabilities.has_transactions
    }

    /// Quotes and escapes `name` as a single identifier.
    pub fn quote_identifier(self, name: &str) -> String {
        let syntax = &self.spec().lexer;
        let quote = syntax.identifier_quote;
        let escape = if syntax.has_identifier_escapes { '\\' } else { quote };
        let mut quoted = String::with_capacity(name.len() + 2);
        quoted.push(quote);
        for c in name.chars() {
            if c == quote || c == escape {
                quoted.push(escape);
            }
            quoted.push(c);
        }
        quoted.push(quote);
        quoted
    }
}

impl FromStr for Dialect {
    type Err = ValidationError;

    fn from_str(name: &str) -> Result<Self, ValidationError> {
        let lowercase = name.to_ascii_lowercase();
        Self::ALL
            .into_iter()
            .find(|dialect| dialect.name() == lowercase || dialect.spec().aliases.contains(&lowercase.as_str()))
            .ok_or_else(|| {
                ValidationError(format!("unknown dialect `{name}`; the dialects are {}", Self::format_names()))
            })
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_and_alias_parses_to_its_dialect() {
        for dialect in Dialect::ALL {
            for name in dialect.spec().aliases.iter().chain([&dialect.name()]) {
                assert_eq!(name.to_uppercase().parse(), Ok(dialect));
            }
        }
        assert!("trino".parse::<Dialect>().is_err());
    }

    #[test]
    fn quoting_escapes_only_what_the_dialect_requires() {
        let name = r#"a"b`c\d"#;
        assert_eq!(Dialect::Postgres.quote_identifier(name), r#""a""b`c\d""#);
        assert_eq!(Dialect::Mysql.quote_identifier(name), r#"`a"b``c\d`"#);
        assert_eq!(Dialect::Clickhouse.quote_identifier(name), r#"`a"b\`c\\d`"#);
    }
}
