//! The target table of a sync (`into`), its validation, and its canonical encoding for the receipt hash.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::{DatasourceType, parse_time_zone};
use crate::error::ValidationError;
use crate::sql::Dialect;
use crate::text::parse_encoding;

/// The table that a sync writes its query's rows to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Destination")]
pub struct SyncTarget {
    /// The name of a datasource in the worker's settings.
    pub datasource: String,
    /// `table` or `schema.table`; on Redis, the key of a hash.
    pub table: String,
    /// Defaults to `upsert` if there is a `key`, and otherwise to `append`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<WriteMode>,
    /// A condition in the target's dialect that selects the rows which `replace` deletes. Defaults to all rows.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Whether the query omits rows that earlier runs copied, in which case a missing table is an error.
    #[serde(default, rename = "continues", skip_serializing_if = "std::ops::Not::not")]
    pub is_incremental: bool,
    /// The columns that identify a row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// Maps a column of the query to its name in the target.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rename: BTreeMap<String, String>,
    /// Columns of the query that are not copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// How to handle a value that its target column cannot represent exactly.
    #[serde(default, rename = "unfit", skip_serializing_if = "Option::is_none")]
    pub on_conversion_error: Option<ConversionErrorPolicy>,
    /// The time zone for conversions between timestamps with and without a time zone. Defaults to UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Columns whose values increase with each version of a row. A superseded upsert does not overwrite newer rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Vec<String>>,
    /// The encoding of the source's text, for a database that stores text as unchecked bytes. Defaults to UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_encoding: Option<String>,
}

impl SyncTarget {
    pub fn effective_mode(&self) -> WriteMode {
        self.mode.unwrap_or(if self.key.is_empty() { WriteMode::Append } else { WriteMode::Upsert })
    }

    /// Returns the bytes that the receipt hash covers: a JSON object of the fields that are set, in a fixed order.
    ///
    /// Stored receipts depend on these bytes. If they changed for an existing target, a redelivery of a committed run
    /// would be dead-lettered as a hash mismatch. A new field must be appended, and omitted when it is unset.
    pub fn to_canonical_bytes(&self) -> Vec<u8> {
        // The pattern has no `..`, so that a new field does not compile until it is handled here.
        let Self {
            datasource,
            table,
            mode,
            filter,
            is_incremental,
            key,
            rename,
            exclude,
            on_conversion_error,
            timezone,
            version,
            source_encoding,
        } = self;
        let mode = mode.map(|mode| match mode {
            WriteMode::Append => "append",
            WriteMode::Upsert => "upsert",
            WriteMode::Replace => "replace",
        });
        let on_conversion_error = on_conversion_error.map(|policy| match policy {
            ConversionErrorPolicy::Fail => "fail",
            ConversionErrorPolicy::Null => "null",
        });
        let fields = [
            ("datasource", json!(datasource)),
            ("table", json!(table)),
            ("mode", json!(mode)),
            ("where", json!(filter)),
            ("continues", json!(is_incremental.then_some(true))),
            ("key", json!((!key.is_empty()).then_some(key))),
            ("rename", json!((!rename.is_empty()).then_some(rename))),
            ("exclude", json!((!exclude.is_empty()).then_some(exclude))),
            ("unfit", json!(on_conversion_error)),
            ("timezone", json!(timezone)),
            ("version", json!(version)),
            ("source_encoding", json!(source_encoding)),
        ];
        let set_fields = fields.iter().filter(|(_, value)| !value.is_null());
        let members = set_fields.format_with(",", |(name, value), write| write(&format_args!("\"{name}\":{value}")));
        format!("{{{members}}}").into_bytes()
    }

    /// Returns every validation error, given the type of the target's datasource.
    pub fn find_errors(&self, datasource_type: DatasourceType) -> Vec<ValidationError> {
        let (mode, supported_modes) = (self.effective_mode(), WriteMode::list_supported(datasource_type));
        let mut errors = Vec::new();
        if supported_modes.is_empty() {
            errors.push(format!("`into.datasource` is of type {datasource_type}, which cannot be a sync target"));
        } else if !supported_modes.contains(&mode) {
            let modes = supported_modes.iter().join(" and ");
            errors.push(format!("{datasource_type} does not support the mode {mode}, only {modes}"));
        }
        if mode == WriteMode::Upsert && self.key.is_empty() {
            errors.push("the mode upsert needs `into.key`, the columns that identify a row".into());
        }
        let has_transactions = matches!(datasource_type, DatasourceType::Sql(dialect) if dialect.has_transactions());
        if self.filter.is_some() && (mode != WriteMode::Replace || !has_transactions) {
            errors.push(format!("`into.where` needs the mode replace, and {}", format_transactional_databases()));
        }
        if self.table.trim().is_empty() {
            errors.push("`into.table` is empty".into());
        } else if datasource_type != DatasourceType::Redis {
            errors.extend(TablePath::parse(&self.table).err().map(|error| error.0));
        }
        let is_excluded = |name: &&String| self.exclude.iter().any(|excluded| is_same_column_name(excluded, name));
        let is_new_name = |name: &&String| self.rename.values().any(|new_name| is_same_column_name(new_name, name));
        for name in self.key.iter().chain(self.rename.keys()).filter(is_excluded).filter(|name| !is_new_name(name)) {
            errors.push(format!("`{name}` is in `into.exclude`, so it cannot be a key or be renamed"));
        }
        errors.extend(self.timezone.as_deref().and_then(|name| parse_time_zone(name).err()).map(|error| error.0));
        if let Some(name) = &self.source_encoding {
            errors.extend(match parse_encoding(name) {
                Ok(encoding) if encoding.is_ascii_compatible() => None,
                Ok(_) => Some(format!("`into.source_encoding` must be a superset of ASCII, which `{name}` is not")),
                Err(error) => Some(format!("`into.source_encoding`: {error}")),
            });
        }
        errors.into_iter().map(ValidationError).collect()
    }
}

/// Lists the databases that have transactions, as "A, B or C".
fn format_transactional_databases() -> String {
    let dialects = Dialect::ALL.into_iter().filter(|dialect| dialect.has_transactions());
    let mut names = dialects.map(|dialect| dialect.spec().product_name);
    let last_name = names.next_back().unwrap_or_default();
    format!("{} or {last_name}", names.join(", "))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename = "Mode", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WriteMode {
    Append,
    Upsert,
    Replace,
}

impl WriteMode {
    /// Returns the modes that a target of `datasource_type` supports.
    fn list_supported(datasource_type: DatasourceType) -> Vec<Self> {
        match datasource_type {
            DatasourceType::Sql(dialect) => {
                let capabilities = &dialect.spec().capabilities;
                let upsert = capabilities.supports_upsert.then_some(Self::Upsert);
                let replace = capabilities.supports_replace.then_some(Self::Replace);
                [Some(Self::Append), upsert, replace].into_iter().flatten().collect()
            }
            DatasourceType::Redis => vec![Self::Append, Self::Upsert, Self::Replace],
            DatasourceType::Http | DatasourceType::Kafka => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Unfit", rename_all = "lowercase")]
pub enum ConversionErrorPolicy {
    Fail,
    Null,
}

/// Compares two column names case-insensitively.
pub fn is_same_column_name(left: &str, right: &str) -> bool {
    left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

/// The unquoted schema and name of a target table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TablePath {
    pub schema: Option<String>,
    pub name: String,
}

impl TablePath {
    /// Parses `table` or `schema.table`. A part that contains a dot must be in double quotes or backticks.
    pub fn parse(text: &str) -> Result<Self, ValidationError> {
        let (mut qualifiers, mut part, mut open_quote) = (Vec::new(), String::new(), None);
        let mut chars = text.trim().chars().peekable();
        while let Some(c) = chars.next() {
            match open_quote {
                None if c == '.' => qualifiers.push(std::mem::take(&mut part)),
                None if matches!(c, '"' | '`') && part.is_empty() => open_quote = Some(c),
                Some(quote) if c == quote && chars.next_if_eq(&quote).is_none() => open_quote = None,
                _ => part.push(c),
            }
        }
        let is_invalid = |part: &String| part.is_empty() || part.contains(char::is_control);
        if open_quote.is_some() || qualifiers.len() > 1 || qualifiers.iter().chain([&part]).any(is_invalid) {
            return Err(ValidationError(format!("`into.table` must be `table` or `schema.table`, not `{text}`")));
        }
        Ok(Self { schema: qualifiers.pop(), name: part })
    }

    pub fn to_quoted(&self, dialect: Dialect) -> String {
        self.schema.iter().chain([&self.name]).map(|part| dialect.quote_identifier(part)).join(".")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_target(json: &str) -> SyncTarget {
        serde_json::from_str(json).unwrap()
    }

    /// Receipts in users' databases contain hashes of these encodings. Never change an expected value.
    #[test]
    fn the_canonical_encoding_matches_stored_receipts() {
        for expected in [
            r#"{"datasource":"d","table":"t"}"#,
            r#"{"datasource":"d","table":"t","mode":"append","where":"","unfit":"fail","version":[]}"#,
            r#"{"datasource":"d","table":"t","mode":"upsert","key":["id"]}"#,
            concat!(
                r#"{"datasource":"d","table":"s.\"日报\"","mode":"replace","where":"a = '\\'\n\u0001","continues":true,"#,
                r#""key":["b","a"],"rename":{"a":"y","b":"x"},"exclude":["c"],"unfit":"null","#,
                r#""timezone":"Asia/Shanghai","version":["v"]}"#,
            ),
        ] {
            assert_eq!(String::from_utf8(parse_target(expected).to_canonical_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn the_canonical_encoding_ignores_field_order_defaults_and_unknown_fields() {
        let json = r#"{"rename":{"b":"x","a":"y"},"table":"t","key":[],"continues":false,"new":1,"datasource":"d"}"#;
        assert_eq!(
            parse_target(json).to_canonical_bytes(),
            br#"{"datasource":"d","table":"t","rename":{"a":"y","b":"x"}}"#
        );
    }

    #[test]
    fn validation_returns_every_error() {
        let target = parse_target(r#"{"datasource":"d","table":"t","where":"a","key":["ID"],"exclude":["id"]}"#);
        let errors = target.find_errors(DatasourceType::Sql(Dialect::Clickhouse));
        let expected = [
            "clickhouse does not support the mode upsert, only append and replace",
            "`into.where` needs the mode replace, and PostgreSQL, MySQL, SQLite or Oracle",
            "`ID` is in `into.exclude`, so it cannot be a key or be renamed",
        ];
        assert_eq!(errors, expected.map(ValidationError::new));
    }

    #[test]
    fn a_table_path_has_at_most_two_optionally_quoted_parts() {
        assert_eq!(TablePath::parse(r#" "a.""b".c "#).unwrap().to_quoted(Dialect::Mysql), "`a.\"b`.`c`");
        for text in ["a.b.c", "a.", "\"a", "a\nb"] {
            assert!(TablePath::parse(text).is_err(), "{text}");
        }
    }
}
