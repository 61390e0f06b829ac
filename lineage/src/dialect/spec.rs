//! The description of a dialect, and the identifier normalization that follows from it.

use sqlparser::ast::{Ident, ObjectName};

use crate::model::Name;
use crate::template::{is_masked, unmask_macros};

/// All dialect-specific behaviour of the parser and the analyzer. It deliberately does not implement `Default`.
#[derive(Debug)]
pub(crate) struct DialectSpec {
    /// The name that `Dialect::from_str` accepts and that error messages list.
    pub name: &'static str,
    /// Other names that `Dialect::from_str` accepts.
    pub aliases: &'static [&'static str],
    /// The schema that an unqualified table name refers to, if it is the same on every server.
    pub default_schema: Option<&'static str>,
    pub identifier_case: IdentifierCase,
    pub script: ScriptSpec,
    pub grammar: GrammarSpec,
    pub ddl: DdlSpec,
    pub query: QuerySpec,
    pub functions: FunctionSpec,
    pub dml: DmlSpec,
}

/// How the server compares identifiers.
#[derive(Debug)]
pub(crate) enum IdentifierCase {
    /// Case is ignored, even in quoted identifiers.
    Insensitive,
    /// Unquoted identifiers are folded to lower case, and quoted identifiers are case-sensitive.
    FoldsToLower,
    /// Unquoted identifiers are folded to upper case, and quoted identifiers are case-sensitive.
    FoldsToUpper,
}

/// How a script is split into statements.
#[derive(Debug)]
pub(crate) struct ScriptSpec {
    /// The dialect of the lexer that finds statements, comments and client commands.
    pub lexer_dialect: shared::sql::Dialect,
    /// Client commands that a worker rejects, but that move no data. Schema dumps contain them.
    pub ignored_commands: &'static [&'static str],
    /// PL/SQL's `[DECLARE ...] BEGIN ... END` blocks, whose declarations precede `BEGIN` and end with `;`.
    pub has_plsql_blocks: bool,
}

/// How a statement is tokenized and parsed. Each `supports_*` field overrides the sqlparser setting of that name.
#[derive(Debug)]
pub(crate) struct GrammarSpec {
    /// The sqlparser dialect that provides all other settings.
    pub base: &'static dyn sqlparser::dialect::Dialect,
    pub rewrite_rules: RewriteRules,
    /// The only character that quotes identifiers. `None` uses the characters of `base`.
    pub identifier_quote: Option<char>,
    /// `FORMAT`, `PREWHERE`, `SAMPLE` and `SETTINGS` start clauses of a query.
    pub has_clickhouse_clauses: bool,
    /// `INTERVAL` takes an arbitrary expression, which may start with a sign.
    pub has_interval_expressions: bool,
    pub supports_cte_without_as: bool,
    pub supports_double_ampersand_operator: bool,
    pub supports_from_first_select: bool,
    pub supports_insert_table_alias: bool,
    pub supports_lambda_functions: bool,
    pub supports_named_fn_args_with_expr_name: bool,
    pub supports_string_literal_backslash_escape: bool,
    pub supports_string_literal_concatenation: bool,
    pub supports_values_as_table_factor: bool,
    pub supports_xml_expressions: bool,
}

/// Selects the module of `parser::rewrite` that is applied in addition to the common rules.
#[derive(Debug)]
pub(crate) enum RewriteRules {
    Postgres,
    Mysql,
    Sqlite,
    Clickhouse,
    Hive,
    Oracle,
}

/// The behaviour of `CREATE` and `ALTER` statements.
#[derive(Debug)]
pub(crate) struct DdlSpec {
    /// `CREATE TABLE t (columns) AS query` matches the query's columns to `columns` by name instead of by position.
    pub create_as_matches_by_name: bool,
    /// `CREATE TABLE t AS other` copies the columns of the table `other`.
    pub has_create_as_table_name: bool,
    /// `SELECT ... INTO t` creates the table `t`. Otherwise the target is a variable or a file.
    pub select_into_creates_table: bool,
    /// Types such as `map<string, int>`, which contain commas outside parentheses.
    pub has_angle_bracket_types: bool,
    /// `PARTITIONED BY (d)` may name a column that is already declared, which moves it to the end.
    pub has_untyped_partition_columns: bool,
    pub extra_table_element: Option<TableElement>,
    /// Keywords that exclude a column from `*` and from `INSERT` without a column list.
    pub hidden_column_keywords: &'static [&'static str],
    /// `ALTER TABLE s.a RENAME TO b` renames the table to `s.b`.
    pub rename_keeps_schema: bool,
    /// `ALTER TABLE a EXCHANGE PARTITION ... WITH TABLE b` moves rows in both directions, not only from `b` to `a`.
    pub exchange_partition_swaps: bool,
    /// In `ALTER TABLE ... PARTITION`, `FROM` and `WITH` introduce a source table instead of partition bounds.
    pub has_partition_source_table: bool,
}

/// A non-standard item in the column list of `CREATE TABLE` that is not a column.
#[derive(Debug)]
pub(crate) enum TableElement {
    /// Starts with the reserved word `KEY`, `INDEX`, `FULLTEXT` or `SPATIAL`.
    Index,
    /// Starts with `INDEX` or `PROJECTION`, which are also valid column names.
    IndexOrProjection,
    /// `EXCLUDE [USING method] (...)`.
    ExclusionConstraint,
    /// `SUPPLEMENTAL LOG ...`.
    SupplementalLog,
}

/// How names in a query are resolved, and how result columns are named.
#[derive(Debug)]
pub(crate) struct QuerySpec {
    /// Built-in values with the syntax of a column, in addition to the standard ones.
    pub pseudocolumns: &'static [&'static str],
    /// Type suffixes of numeric literals such as `1L`, which tokenize as identifiers.
    pub number_suffixes: &'static [&'static str],
    /// `dual` is a built-in table without columns.
    pub has_dual_table: bool,
    /// `a.b` is the field `b` of the column `a` if no table is named `a`.
    pub has_struct_field_access: bool,
    /// A quoted identifier may be a regular expression that selects columns.
    pub has_regex_columns: bool,
    /// A table alias that is not also a column name refers to the whole row.
    pub has_whole_row_references: bool,
    /// An unqualified column that exists in several tables refers to the leftmost table.
    pub prefers_leftmost_column: bool,
    pub alias_scope: AliasScope,
    /// `x IN name` reads the table or CTE `name`.
    pub has_in_table_operand: bool,
    /// A CTE may refer to itself without the `RECURSIVE` keyword.
    pub has_implicit_recursion: bool,
    pub cte_forward_references: ForwardReferences,
    /// `USING` columns keep their position in the left table. The standard moves them to the front.
    pub using_keeps_column_order: bool,
    /// A select item without an alias is named after its function, or after the operand of its subscript.
    pub derives_column_names: bool,
    /// A cast without an alias is named after its operand.
    pub cast_keeps_column_name: bool,
    /// The columns of `VALUES` are named with this prefix and a number.
    pub values_column_prefix: &'static str,
    pub values_first_column_number: usize,
    /// The name of a `PIVOT` column includes the quotes of a string value, and the alias of a single aggregate.
    pub has_verbose_pivot_names: bool,
}

/// Where the alias of a select item can be referenced, apart from clauses that only filter or sort.
#[derive(Debug, PartialEq)]
pub(crate) enum AliasScope {
    /// Only by enclosing queries.
    OuterQuery,
    /// Also by later select items, unless a table has a column of that name.
    LaterItems,
    /// Anywhere in its query, where it shadows columns. Any subexpression may define an alias.
    WholeQuery,
}

/// When a CTE may refer to a later CTE of the same `WITH` clause.
#[derive(Debug)]
pub(crate) enum ForwardReferences {
    Never,
    WithRecursiveKeyword,
    Always,
}

/// Built-in functions whose lineage does not follow from their arguments alone. Names are in lower case.
#[derive(Debug)]
pub(crate) struct FunctionSpec {
    /// Table functions and their fixed output columns. Names are listed without a `json_` or `jsonb_` prefix.
    pub table_function_columns: &'static [(&'static str, &'static [&'static str])],
    /// Table functions whose output column is named after the table alias.
    pub scalar_table_functions: &'static [&'static str],
    /// A table function that is not in `table_function_columns` reads external data, as `s3(...)` does.
    pub has_external_table_functions: bool,
    /// Functions that take the whole row if their first argument is a table name.
    pub whole_row_functions: &'static [&'static str],
    /// Name prefixes of functions whose first argument names a database object, such as a dictionary.
    pub object_argument_prefixes: &'static [&'static str],
    /// `COLUMNS(pattern)` expands to the matching columns.
    pub has_columns_matcher: bool,
}

/// The behaviour of `INSERT`, `UPDATE`, `DELETE` and `MERGE`.
#[derive(Debug)]
pub(crate) struct DmlSpec {
    /// `FROM source INSERT ... SELECT ... INSERT ... SELECT ...`.
    pub has_multi_insert: bool,
    /// `PARTITION (...)` lists partition columns. Otherwise it selects partitions by name, and is ignored.
    pub partition_clause_lists_columns: bool,
    /// `INSERT` without a column list may supply fewer values than the table has columns.
    pub allows_short_insert_rows: bool,
    /// The assignments of an upsert may refer to the tables of the inserted `SELECT`.
    pub upsert_reads_source_tables: bool,
    /// `SET a.b = ...` assigns to the field `b` of the column `a`.
    pub has_field_assignment: bool,
    /// CTEs are visible in the list of target tables.
    pub target_list_sees_ctes: bool,
    /// In `DELETE FROM a USING a, b`, the `FROM` list only refers to tables that `USING` declares.
    pub delete_using_declares_targets: bool,
}

impl DialectSpec {
    /// Returns the canonical form of the unquoted identifier `text`: lower case, with macros unmasked.
    pub fn normalize_unquoted(&self, text: &str) -> Name {
        if is_canonical(text) { text.into() } else { unmask_macros(&text.to_lowercase()).into() }
    }

    /// Returns the canonical form of the quoted identifier `text`, which keeps its case only if the server
    /// distinguishes it from the unquoted identifier.
    pub fn normalize_quoted(&self, text: &str) -> Name {
        let is_case_sensitive = match self.identifier_case {
            IdentifierCase::Insensitive => false,
            IdentifierCase::FoldsToLower => true,
            IdentifierCase::FoldsToUpper => {
                text.chars().any(|character| !is_masked(character) && character.is_lowercase())
            }
        };
        if is_case_sensitive && !is_canonical(text) {
            unmask_macros(text).into()
        } else {
            self.normalize_unquoted(text)
        }
    }

    pub fn normalize_ident(&self, ident: &Ident) -> Name {
        match ident.quote_style {
            Some(_) => self.normalize_quoted(&ident.value),
            None => self.normalize_unquoted(&ident.value),
        }
    }

    pub fn normalize_idents<'a>(&self, idents: impl IntoIterator<Item = &'a Ident>) -> Vec<Name> {
        idents.into_iter().map(|ident| self.normalize_ident(ident)).collect()
    }

    /// Normalizes each part of the qualified name `name`.
    pub fn normalize_parts(&self, name: &ObjectName) -> Vec<Name> {
        self.normalize_idents(name.0.iter().filter_map(|part| part.as_ident()))
    }

    /// Normalizes `name` without its qualifiers.
    pub fn normalize_last_part(&self, name: &ObjectName) -> Name {
        name.0.last().and_then(|part| part.as_ident()).map_or_else(Name::default, |ident| self.normalize_ident(ident))
    }
}

/// Returns true if normalization cannot change `text`, which is the common case.
fn is_canonical(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
}
