//! The supported SQL dialects.
//!
//! Every difference between dialects is a field of [`DialectSpec`], and other modules never inspect a [`Dialect`]. To
//! add a dialect, add a variant and a file with its spec. The spec has no defaults, so each field must be decided.

mod clickhouse;
mod hive;
mod mysql;
mod oracle;
mod postgres;
pub(crate) mod spec;
mod sqlite;

use std::str::FromStr;

use strum::VariantArray;

use self::spec::DialectSpec;
use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, VariantArray)]
pub enum Dialect {
    Postgres,
    Mysql,
    Sqlite,
    Clickhouse,
    Hive,
    Oracle,
}

impl Dialect {
    pub(crate) fn get_spec(self) -> &'static DialectSpec {
        match self {
            Self::Postgres => &postgres::SPEC,
            Self::Mysql => &mysql::SPEC,
            Self::Sqlite => &sqlite::SPEC,
            Self::Clickhouse => &clickhouse::SPEC,
            Self::Hive => &hive::SPEC,
            Self::Oracle => &oracle::SPEC,
        }
    }

    /// Returns the schema that an unqualified table name refers to, if it is the same on every server.
    pub fn get_default_schema(self) -> Option<&'static str> {
        self.get_spec().default_schema
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_match = |dialect: &Self| {
            let spec = dialect.get_spec();
            spec.aliases.iter().chain([&spec.name]).any(|candidate| candidate.eq_ignore_ascii_case(name))
        };
        Self::VARIANTS.iter().copied().find(is_match).ok_or_else(|| Error::UnknownDialect {
            name: name.to_owned(),
            supported_names: Self::VARIANTS.iter().map(|dialect| dialect.get_spec().name).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::mask_macros;

    #[test]
    fn names_and_aliases_parse_in_any_case() {
        for &dialect in Dialect::VARIANTS {
            assert_eq!(dialect.get_spec().name.parse::<Dialect>().unwrap(), dialect);
        }
        assert_eq!("PostgreSQL".parse::<Dialect>().unwrap(), Dialect::Postgres);
        assert_eq!("MariaDB".parse::<Dialect>().unwrap(), Dialect::Mysql);
    }

    #[test]
    fn unknown_name_error_lists_the_supported_dialects() {
        let message = "db2".parse::<Dialect>().unwrap_err().to_string();
        assert_eq!(message, "unknown dialect `db2`: use postgres, mysql, sqlite, clickhouse, hive or oracle");
    }

    #[test]
    fn quoted_name_keeps_its_case_only_where_that_makes_it_a_different_name() {
        for (dialect, name, expected) in [
            (Dialect::Postgres, "ORDERS", "ORDERS"),
            (Dialect::Oracle, "ORDERS", "orders"),
            (Dialect::Oracle, "Orders", "Orders"),
            (Dialect::Mysql, "Orders", "orders"),
        ] {
            assert_eq!(&*dialect.get_spec().normalize_quoted(name), expected, "{dialect:?}");
            assert_eq!(&*dialect.get_spec().normalize_unquoted(name), "orders", "{dialect:?}");
        }
    }

    #[test]
    fn normalization_unmasks_macros_and_preserves_their_case() {
        let name = mask_macros("T_$[yyyyMM]");
        assert_eq!(&*Dialect::Hive.get_spec().normalize_unquoted(&name), "t_$[yyyyMM]");
        assert_eq!(&*Dialect::Oracle.get_spec().normalize_quoted(&name), "t_$[yyyyMM]");
    }
}
