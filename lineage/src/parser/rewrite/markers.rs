//! Identifiers that mark rewritten constructs for the analyzer. A leading NUL prevents collisions with real names.

/// The alias of the subquery that replaces `ARRAY JOIN`.
pub(crate) const ARRAY_JOIN_ALIAS: &str = "\0array_join";

/// The only column of the CTE that replaces `WITH expression AS name`.
pub(crate) const NAMED_EXPRESSION_COLUMN: &str = "\0expression";

/// The field that replaces the `*` of `(expression).*`.
pub(crate) const ALL_FIELDS: &str = "\0fields";

/// Joins the parts of a qualified name in `* EXCEPT (...)` into one identifier.
pub(crate) const QUALIFIER_SEPARATOR: char = '\0';
