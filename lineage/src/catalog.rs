//! Column lists of existing tables, and matching of partially qualified table names.

use std::collections::HashMap;

use itertools::Itertools;

use crate::dialect::Dialect;
use crate::model::Name;

/// Removes `default_schema` from the start of `table`.
pub(crate) fn strip_default_schema<'a>(table: &'a str, default_schema: Option<&str>) -> &'a str {
    table.split_once('.').filter(|(schema, _)| Some(*schema) == default_schema).map_or(table, |(_, name)| name)
}

/// Returns true if `suffix` equals `name` after removing zero or more leading qualifiers from `name`.
pub(crate) fn is_name_suffix(suffix: &str, name: &str) -> bool {
    name.strip_suffix(suffix).is_some_and(|qualifiers| qualifiers.is_empty() || qualifiers.ends_with('.'))
}

fn strip_qualifiers(table: &str) -> &str {
    table.rsplit('.').next().unwrap_or(table)
}

/// Tables and their ordered columns. Used to resolve `*`, unqualified columns and `INSERT` without a column list.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Column lists by unqualified table name, then by full table name.
    tables: HashMap<Name, HashMap<Name, Vec<Name>>>,
    default_schema: Option<&'static str>,
}

impl Catalog {
    /// Adds `table` (`orders` or `dw.orders`). Names must be in the letter case of the server's own catalog.
    pub fn add_table(&mut self, dialect: Dialect, table: &str, columns: impl IntoIterator<Item = impl AsRef<str>>) {
        let spec = dialect.get_spec();
        let table = table.split('.').map(|part| spec.normalize_quoted(part)).join(".");
        let columns = columns.into_iter().map(|column| spec.normalize_quoted(column.as_ref())).collect();
        self.add_normalized_table(dialect, table.into(), columns);
    }

    pub(crate) fn add_normalized_table(&mut self, dialect: Dialect, table: Name, columns: Vec<Name>) {
        self.default_schema = dialect.get_default_schema();
        self.tables.entry(strip_qualifiers(&table).into()).or_default().insert(table, columns);
    }

    /// Returns the columns of `table`. Either `table` or the catalog entry may omit the schema, provided that exactly
    /// one entry matches.
    pub fn get_columns(&self, table: &str) -> Option<&[Name]> {
        let candidates = self.tables.get(strip_qualifiers(table))?;
        let find_unique = |is_match: &dyn Fn(&str) -> bool| {
            candidates.iter().filter(|(name, _)| is_match(name)).exactly_one().ok().map(|(_, columns)| columns)
        };
        candidates
            .get(table)
            .or_else(|| find_unique(&|name| strip_default_schema(name, self.default_schema) == table))
            .or_else(|| find_unique(&|name| is_name_suffix(name, table) || is_name_suffix(table, name)))
            .map(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks up `table` in a catalog of `entries`, and returns the entry that matched.
    fn find_entry(entries: &[&str], table: &str) -> Option<String> {
        let mut catalog = Catalog::default();
        entries.iter().for_each(|entry| catalog.add_table(Dialect::Postgres, entry, [entry]));
        catalog.get_columns(table).map(|columns| columns[0].to_string())
    }

    #[test]
    fn default_schema_is_stripped_only_as_a_whole_leading_qualifier() {
        for table in ["public.orders", "orders"] {
            assert_eq!(strip_default_schema(table, Some("public")), "orders");
        }
        for table in ["public", "publication.orders", "db.public.orders", "main.orders", "default.orders"] {
            assert_eq!(strip_default_schema(table, Some("public")), table);
        }
    }

    #[test]
    fn name_suffix_starts_at_a_qualifier_boundary() {
        assert!(is_name_suffix("orders", "orders") && is_name_suffix("dw.orders", "db.dw.orders"));
        assert!(!is_name_suffix("orders", "old_orders") && !is_name_suffix("dw.orders", "orders"));
    }

    #[test]
    fn lookup_prefers_exact_name_then_default_schema() {
        assert_eq!(find_entry(&["t", "public.t", "dw.t"], "t").unwrap(), "t");
        assert_eq!(find_entry(&["public.t", "dw.t"], "t").unwrap(), "public.t");
    }

    #[test]
    fn partially_qualified_lookup_requires_a_unique_match() {
        assert_eq!(find_entry(&["dw.t"], "t").unwrap(), "dw.t");
        assert_eq!(find_entry(&["t"], "dw.t").unwrap(), "t");
        assert_eq!(find_entry(&["dw.t", "ods.t"], "t"), None);
        assert_eq!(find_entry(&["dw.t"], "ods.t"), None);
    }
}
