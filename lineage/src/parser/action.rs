//! The parser's output: the operations that a statement performs on tables.

use sqlparser::ast::{Expr, Ident, ObjectName, Query};

pub(crate) enum Action {
    /// A query, `INSERT`, `UPDATE`, `DELETE` or `MERGE`. sqlparser represents all of them as a [`Query`].
    Execute(Box<Query>),
    /// A query whose rows are written to a variable or a file.
    Read(Box<Query>),
    /// Oracle's `INSERT ALL` and `INSERT FIRST`.
    InsertAll {
        branches: Vec<InsertBranch>,
        conditions: Vec<Expr>,
        source: Box<Query>,
    },
    Create(Box<TableDefinition>),
    Rename {
        source: ObjectName,
        target: ObjectName,
    },
    /// Moves rows between two tables that have the same columns.
    MoveRows {
        source: ObjectName,
        target: ObjectName,
    },
    Truncate(ObjectName),
    /// Adds or removes rows without reading another table.
    ModifyRows(ObjectName),
    /// Changes the column list, which invalidates the known schema of the table.
    AlterColumns(ObjectName),
    Drop(ObjectName),
    UseSchema(ObjectName),
}

/// One `INTO table [(columns)] [VALUES (values)]` clause of [`Action::InsertAll`].
pub(crate) struct InsertBranch {
    pub table: ObjectName,
    pub columns: Vec<Ident>,
    pub values: Option<Vec<Expr>>,
}

/// The parts of `CREATE TABLE` or `CREATE VIEW` that affect lineage.
pub(crate) struct TableDefinition {
    pub name: ObjectName,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub columns: Vec<Ident>,
    /// The table named by `LIKE`, `INHERITS` or `PARTITION OF`. Its columns precede `columns`.
    pub base_table: Option<ObjectName>,
    /// The `TO` table that a ClickHouse materialized view writes.
    pub target_table: Option<ObjectName>,
    pub query: Option<Box<Query>>,
    /// True if the columns of `query` are matched to `columns` by name instead of by position.
    pub matches_by_name: bool,
}
