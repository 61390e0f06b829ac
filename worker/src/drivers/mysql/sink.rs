//! Loads rows into MySQL. DDL commits implicitly, so a new table is filled under a pending name and renamed after the
//! commit.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use shared::protocol::sync_target::{TablePath, WriteMode, is_same_column_name};
use shared::sql::Dialect::Mysql as DIALECT;
use shared::sql::TableName;

use super::collation_conflicts::reject_conflicts;
use super::session::MysqlSession;
use super::sql::{MysqlSql, quote_utf8_literal};
use super::types;
use super::writer::{WriteMethod, write_rows};
use crate::data::{Column, DataType, LoadSpec, OnMatch, TypeCapabilities};
use crate::driver::merge::{Merge, STAGING_TABLE_NAME};
use crate::driver::{
    BatchReceiver, DbError, DbErrorKind, Session, Sink, TableBehavior, TextRow, cascade_error, parse_table_path,
};

/// Replaces the account's mode, so that no value is truncated, a key of 0 stays 0, and backslash escapes work.
const LOAD_SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";

fn split_table_name(table: &str) -> Result<(String, String), DbError> {
    let path = parse_table_path(table)?;
    Ok((path.schema.unwrap_or_default(), path.name))
}

/// Returns the name under which the new `table` is filled. It is deterministic, so that a later run can find it.
fn get_pending_table_name(table: &str) -> Result<String, DbError> {
    let digest = Sha256::digest(table);
    let name = format!("sqlstamp_new_{:016x}", u64::from_be_bytes(std::array::from_fn(|index| digest[index])));
    Ok(TablePath { schema: Some(split_table_name(table)?.0), name }.to_quoted(DIALECT))
}

#[async_trait]
impl Sink for MysqlSession {
    async fn resolve_table_name(&mut self, name: &str) -> Result<String, DbError> {
        let path = parse_table_path(name)?;
        let schema = path.schema.or_else(|| self.connection.opts().db_name().map(str::to_owned));
        Ok(TablePath { schema, ..path }.to_quoted(DIALECT))
    }

    /// If the pending table has rows, they were committed with a receipt by a run that crashed before the rename.
    async fn recover_table(&mut self, table: &str) -> Result<(), DbError> {
        if self.describe_table(table).await?.is_some() {
            return Ok(());
        }
        let pending_table = get_pending_table_name(table)?;
        let sql = match self.query_value(&format!("SELECT 1 FROM {pending_table} LIMIT 1")).await {
            Err(error) if matches!(error.kind, DbErrorKind::MissingTable | DbErrorKind::PermissionDenied) => {
                return Ok(());
            }
            Err(error) => return Err(error),
            Ok(Some(_)) => format!("RENAME TABLE {pending_table} TO {table}"),
            Ok(None) => format!("DROP TABLE {pending_table}"),
        };
        self.execute(&sql).await
    }

    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError> {
        let parse_column = |row: &TextRow| {
            let [Some(name), Some(native_type), Some(nullable), ..] = &row[..] else { return None };
            Some(Column { is_nullable: nullable == "YES", ..types::describe_table_column(name, native_type) })
        };
        match self.query_rows(&format!("SHOW COLUMNS FROM {table}")).await {
            Err(error) if error.kind == DbErrorKind::MissingTable => Ok(None),
            rows => Ok(Some(rows?.iter().filter_map(parse_column).collect())),
        }
    }

    fn map_column_type(&self, source: &Column, is_key: bool) -> Column {
        let collation = if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        types::describe_table_column(&source.name, &types::to_native_type(source.data_type, is_key, collation))
    }

    async fn prepare_load(&mut self, spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        let account_mode = self.query_value("SELECT @@sql_mode").await?.unwrap_or_default();
        let zero_date_modes = Vec::from_iter(account_mode.split(',').filter(|mode| mode.starts_with("NO_ZERO_")));
        let setup = format!("SET sql_mode = '{}'", [&[LOAD_SQL_MODE], &zero_date_modes[..]].concat().join(","));
        self.execute(&setup).await?;
        if spec.is_new_table {
            let (pending_table, columns) = (get_pending_table_name(&spec.table)?, spec.format_table_elements(DIALECT));
            let create = format!("CREATE TABLE {pending_table} ({columns}) ENGINE = InnoDB CHARACTER SET utf8mb4");
            self.execute(&create).await?;
        } else {
            validate_existing_table(self, spec).await?;
        }
        if needs_staging_table(self, spec).await? {
            let (names, key, table) = (spec.format_column_names(DIALECT), spec.format_key_names(DIALECT), &spec.table);
            let create = format!(
                "CREATE TEMPORARY TABLE {STAGING_TABLE_NAME} (UNIQUE ({key})) SELECT {names} FROM {table} LIMIT 0"
            );
            self.execute(&create).await?;
        }
        Ok(TypeCapabilities {
            nul_in_text: true,
            empty_values: true,
            zero_dates: !zero_date_modes.contains(&"NO_ZERO_DATE"),
            extended_times: true,
            exact_json_numbers: self.is_mariadb,
            ..TypeCapabilities::default()
        })
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        let table = if spec.is_new_table { get_pending_table_name(&spec.table)? } else { spec.table.clone() };
        if spec.mode == WriteMode::Replace {
            // TRUNCATE would commit.
            self.execute(&format!("DELETE {}", spec.format_replace_scope(&table))).await?;
        }
        if !spec.columns.iter().any(|column| matches!(column.data_type, DataType::Instant { .. })) {
            return insert_rows(self, &table, spec, batches).await;
        }
        // Instants are written in UTC, but `into.where` is evaluated in the session's zone, also after the load.
        self.execute("SET @sqlstamp_time_zone = @@time_zone, time_zone = '+00:00'").await?;
        insert_rows(self, &table, spec, batches).await?;
        self.execute("SET time_zone = @sqlstamp_time_zone").await
    }

    async fn publish_rows(&mut self, spec: &LoadSpec) -> Result<(), DbError> {
        if spec.is_new_table {
            self.execute(&format!("RENAME TABLE {} TO {}", get_pending_table_name(&spec.table)?, spec.table)).await?;
        }
        Ok(())
    }
}

async fn insert_rows(
    session: &mut MysqlSession,
    table: &str,
    spec: &LoadSpec,
    batches: &mut BatchReceiver,
) -> Result<(), DbError> {
    if needs_staging_table(session, spec).await? {
        write_rows(session, STAGING_TABLE_NAME, WriteMethod::Upsert, spec, batches).await?;
        reject_conflicts(session, spec, Some(STAGING_TABLE_NAME)).await?;
        return Merge { dialect: DIALECT, spec, staging_table: STAGING_TABLE_NAME }.run(session, &MysqlSql).await;
    } else if spec.mode == WriteMode::Upsert {
        write_rows(session, table, WriteMethod::Upsert, spec, batches).await?;
        return reject_conflicts(session, spec, None).await;
    }
    let allows_load_data = session.query_value("SELECT @@local_infile").await?.as_deref() == Some("1");
    let method = if allows_load_data { WriteMethod::LoadData } else { WriteMethod::Insert };
    write_rows(session, table, method, spec, batches).await
}

/// Rejects a table that cannot roll back a failed load, or on which a `replace` would cascade to another table.
async fn validate_existing_table(session: &mut dyn Session, spec: &LoadSpec) -> Result<(), DbError> {
    let (schema, name) = split_table_name(&spec.table)?;
    let quoted = TableName { schema: Some(DIALECT.quote_identifier(&schema)), table: DIALECT.quote_identifier(&name) };
    if session.get_table_behavior(&quoted).await? == Some(TableBehavior::NonTransactional) {
        return Err(DbError::permanent(format_args!(
            "its engine has no transactions, so a failed run would leave some of its rows; \
             run ALTER TABLE {} ENGINE = InnoDB",
            spec.table
        )));
    } else if spec.mode != WriteMode::Replace {
        return Ok(());
    }
    let [schema, name] = [schema, name].map(|part| quote_utf8_literal(&part));
    let select_cascading_table = format!(
        "SELECT table_name FROM information_schema.referential_constraints WHERE constraint_schema = {schema} \
         AND referenced_table_name = {name} AND table_name <> {name} AND delete_rule IN ('CASCADE', 'SET NULL')"
    );
    session.query_value(&select_cascading_table).await?.map_or(Ok(()), |child_table| Err(cascade_error(&child_table)))
}

/// ON DUPLICATE KEY UPDATE matches on every unique index. An upsert can use it directly only if the sync's key is the
/// only unique index on which rows can collide.
async fn needs_staging_table(session: &mut dyn Session, spec: &LoadSpec) -> Result<bool, DbError> {
    if spec.mode != WriteMode::Upsert || spec.is_new_table {
        return Ok(false);
    }
    let select_auto_increment = format!("SHOW COLUMNS FROM {} WHERE Extra LIKE '%auto_increment%'", spec.table);
    let auto_increment_column = session.query_value(&select_auto_increment).await?;
    // An index on an AUTO_INCREMENT column that is not copied never collides. Any other uncopied column may.
    let mut auto_increment_indexes = Vec::new();
    // For each index, the positions of its columns in `spec.columns`. `None` is an uncopied column or a prefix.
    let mut unique_indexes: BTreeMap<String, BTreeSet<Option<usize>>> = BTreeMap::new();
    for row in session.query_rows(&format!("SHOW INDEX FROM {} WHERE Non_unique = 0", spec.table)).await? {
        let [_, _, Some(index), _, column, _, _, prefix_length, ..] = &row[..] else { continue };
        let is_index_column =
            |loaded: &Column| column.as_ref().is_some_and(|name| is_same_column_name(name, &loaded.name));
        let position = spec.columns.iter().position(is_index_column);
        if position.is_none() && auto_increment_column.is_some() && *column == auto_increment_column {
            auto_increment_indexes.push(index.clone());
        }
        let positions = unique_indexes.entry(index.clone()).or_default();
        positions.insert(position);
        if prefix_length.is_some() {
            positions.insert(None);
        }
    }
    let key = BTreeSet::from_iter(spec.key_indexes.iter().copied().map(Some));
    unique_indexes.retain(|index, _| !auto_increment_indexes.contains(index));
    Ok(spec.on_match != OnMatch::Overwrite
        || unique_indexes.is_empty()
        || unique_indexes.values().any(|positions| *positions != key))
}
