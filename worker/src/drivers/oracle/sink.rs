//! Loads rows into Oracle with array binding, in one round trip for each batch.

use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use oracledb::{OracleNumber, OracleTimestamp, ToDbValue};
use shared::protocol::sync_target::WriteMode;
use shared::sql::Dialect::Oracle as DIALECT;

use super::session::{ConnectionState, OracleSession};
use super::sql::quote_literal;
use super::{names, types};
use crate::data::datetime::ParsedDateTime;
use crate::data::{Batch, Column, DataType, LoadSpec, OnMatch, TypeCapabilities, Value};
use crate::driver::{
    BatchReceiver, DbError, DbErrorKind, Session, Sink, cascade_error, conversion_error, parse_table_path,
    version_conflict_error,
};

#[async_trait]
impl Sink for OracleSession {
    async fn resolve_table_name(&mut self, table: &str) -> Result<String, DbError> {
        let path = parse_table_path(table)?;
        let format_identifier = |name: &str| {
            let is_quoted = table.contains(&format!("\"{name}\""));
            names::quote_if_needed(&if is_quoted { name.to_owned() } else { names::fold_case(name) })
        };
        match &path.schema {
            Some(schema) => Ok(format!("{}.{}", format_identifier(schema), format_identifier(&path.name))),
            None => self.qualify_table_name(&format_identifier(&path.name)).await,
        }
    }

    /// Rows are loaded in one transaction, so a crash leaves at most an empty new table.
    async fn recover_table(&mut self, _table: &str) -> Result<(), DbError> {
        Ok(())
    }

    async fn describe_table(&mut self, table: &str) -> Result<Option<Vec<Column>>, DbError> {
        let sql = format!("SELECT * FROM {table} WHERE 1 = 0");
        let describe_columns = move |state: &mut ConnectionState| {
            Ok(state.connection.query(&sql, &[])?.columns().iter().map(types::describe_column).collect())
        };
        match self.run_with_timeout(describe_columns).await {
            Err(error) if error.kind == DbErrorKind::MissingTable => Ok(None),
            result => result.map(Some),
        }
    }

    fn map_column_type(&self, source: &Column, is_key: bool) -> Column {
        let (native_type, data_type) = types::to_native_type(source.data_type, is_key);
        Column::new(names::fold_case(&source.name), data_type).with_native_type(DIALECT, native_type)
    }

    async fn prepare_load(&mut self, spec: &LoadSpec) -> Result<TypeCapabilities, DbError> {
        if spec.is_new_table {
            let format_column =
                |column: &Column| format!("{} {}", names::quote_if_needed(&column.name), column.native_type());
            let key = (!spec.key_indexes.is_empty())
                .then(|| format!("PRIMARY KEY ({})", format_column_list(spec, &spec.key_indexes)));
            let elements = Vec::from_iter(spec.columns.iter().map(format_column).chain(key));
            self.execute(&format!("CREATE TABLE {} ({})", spec.table, elements.join(", "))).await?;
        } else if spec.mode == WriteMode::Replace {
            let path = parse_table_path(&spec.table)?;
            let (owner, name) = (quote_literal(&path.schema.unwrap_or_default()), quote_literal(&path.name));
            let select_cascading_table = format!(
                "SELECT c.table_name FROM all_constraints c JOIN all_constraints p ON p.owner = c.r_owner \
                 AND p.constraint_name = c.r_constraint_name WHERE p.owner = {owner} AND p.table_name = {name} \
                 AND c.table_name <> p.table_name AND c.delete_rule <> 'NO ACTION'"
            );
            if let Some(child_table) = self.query_value(&select_cascading_table).await? {
                return Err(cascade_error(&child_table));
            }
        }
        Ok(TypeCapabilities {
            nul_in_text: true,
            nan_floats: true,
            infinite_floats: true,
            exact_json_numbers: true,
            ..TypeCapabilities::default()
        })
    }

    async fn load_rows(&mut self, spec: &LoadSpec, batches: &mut BatchReceiver) -> Result<(), DbError> {
        if spec.mode == WriteMode::Replace {
            self.execute(&format!("DELETE {}", spec.format_replace_scope(&spec.table))).await?;
        }
        let mut statements = vec![Arc::new(BatchStatement::build_insert_or_merge(spec))];
        statements.extend(BatchStatement::build_update_unless_newer(spec).map(Arc::new));
        let count_existing_keys =
            (spec.on_match == OnMatch::Reject).then(|| Arc::new(BatchStatement::build_no_op_update(spec)));
        while let Some(batch) = batches.recv().await {
            let batch = Arc::new(batch);
            if let Some(count_existing_keys) = &count_existing_keys
                && execute_batch(self, count_existing_keys.clone(), batch.clone()).await? > 0
            {
                return Err(version_conflict_error());
            }
            for statement in &statements {
                execute_batch(self, statement.clone(), batch.clone()).await?;
            }
        }
        Ok(())
    }

    async fn publish_rows(&mut self, _spec: &LoadSpec) -> Result<(), DbError> {
        Ok(())
    }
}

/// Executes `statement` for each row of `batch`, and returns the total number of affected rows.
async fn execute_batch(
    session: &OracleSession,
    statement: Arc<BatchStatement>,
    batch: Arc<Batch>,
) -> Result<u64, DbError> {
    let job = move |state: &mut ConnectionState| {
        let mut values = Vec::new();
        for row in 0..batch.row_count() {
            for (index, column) in &statement.bound_columns {
                let value = batch.value(row, *index);
                let Some(bound) = to_bind_value(value, column.data_type) else {
                    let reason = "exceeds Oracle's precision or range";
                    return Ok(Err(conversion_error(batch.row_number(row), column, value, reason)));
                };
                values.push(bound);
            }
        }
        let values = Vec::from_iter(values.iter().map(|value| &**value));
        let rows = Vec::from_iter(values.chunks(statement.bound_columns.len()));
        Ok(Ok(state.connection.execute_batch(&statement.sql, &rows[..])?.rows_affected()))
    };
    session.run_with_timeout(job).await?
}

fn format_column_list(spec: &LoadSpec, indexes: &[usize]) -> String {
    indexes.iter().map(|index| names::quote_if_needed(&spec.columns[*index].name)).join(", ")
}

/// A statement that is executed once for each row of a batch.
#[derive(Default)]
struct BatchStatement {
    sql: String,
    /// For each placeholder in order, the index and description of its column.
    bound_columns: Vec<(usize, Column)>,
}

impl BatchStatement {
    /// Expands `pattern` for each column at `indexes`: `@` becomes its name, and `?` a placeholder for its value.
    fn expand_pattern(&mut self, spec: &LoadSpec, indexes: &[usize], pattern: &str, separator: &str) -> String {
        let mut items = Vec::new();
        for index in indexes {
            let (column, mut item) = (&spec.columns[*index], String::new());
            for c in pattern.chars() {
                match c {
                    '@' => item.push_str(&names::quote_if_needed(&column.name)),
                    '?' => {
                        self.bound_columns.push((*index, column.clone()));
                        let value = format!(":{}", self.bound_columns.len());
                        let is_instant = matches!(column.data_type, DataType::Instant { .. });
                        item.push_str(&if is_instant { format!("FROM_TZ({value}, '+00:00')") } else { value });
                    }
                    _ => item.push(c),
                }
            }
            items.push(item);
        }
        items.join(separator)
    }

    /// The server executes the statement row by row, so the last row with a given key wins.
    fn build_insert_or_merge(spec: &LoadSpec) -> Self {
        let (mut statement, table, all_indexes) = (Self::default(), &spec.table, Vec::from_iter(0..spec.columns.len()));
        let mut sql = format!("INSERT INTO {table}");
        if spec.mode == WriteMode::Upsert {
            let key_condition = statement.expand_pattern(spec, &spec.key_indexes, "t.@ = ?", " AND ");
            sql = format!("MERGE INTO {table} t USING (SELECT 1 sqlstamp_one FROM dual) s ON ({key_condition})");
            if !spec.non_key_indexes().is_empty() && !matches!(spec.on_match, OnMatch::KeepNewer(_)) {
                sql += &format!(
                    " WHEN MATCHED THEN UPDATE SET {}",
                    statement.expand_pattern(spec, &spec.non_key_indexes(), "@ = ?", ", ")
                );
            }
            sql += " WHEN NOT MATCHED THEN INSERT";
        }
        statement.sql = format!(
            "{sql} ({}) VALUES ({})",
            format_column_list(spec, &all_indexes),
            statement.expand_pattern(spec, &all_indexes, "?", ", ")
        );
        statement
    }

    /// Builds the UPDATE for `OnMatch::KeepNewer`, under which the MERGE only inserts.
    fn build_update_unless_newer(spec: &LoadSpec) -> Option<Self> {
        let (OnMatch::KeepNewer(version_indexes), [_, ..]) = (&spec.on_match, &spec.non_key_indexes()[..]) else {
            return None;
        };
        let mut statement = Self::default();
        let assignments = statement.expand_pattern(spec, &spec.non_key_indexes(), "@ = ?", ", ");
        let key_condition = statement.expand_pattern(spec, &spec.key_indexes, "@ = ?", " AND ");
        let not_newer = statement.expand_pattern(spec, version_indexes, "(@ IS NULL OR @ <= ?)", " AND ");
        statement.sql = format!("UPDATE {} SET {assignments} WHERE {key_condition} AND {not_newer}", spec.table);
        Some(statement)
    }

    /// Builds an UPDATE that changes nothing, and whose row count is the number of keys that already exist.
    fn build_no_op_update(spec: &LoadSpec) -> Self {
        let mut statement = Self::default();
        let no_op_assignment = statement.expand_pattern(spec, &spec.key_indexes[..1], "@ = @", "");
        statement.sql = format!(
            "UPDATE {} SET {no_op_assignment} WHERE {}",
            spec.table,
            statement.expand_pattern(spec, &spec.key_indexes, "@ = ?", " AND ")
        );
        statement
    }
}

/// Binds typed values, so that the session's NLS formats have no effect. Returns `None` if Oracle would round `value`.
fn to_bind_value(value: Value, data_type: DataType) -> Option<Box<dyn ToDbValue>> {
    Some(match (value, data_type) {
        // Oracle's integers are decimals, so only a BOOLEAN column receives an `Int`.
        (Value::Int(number), _) => Box::new(number != 0),
        (Value::Float(number), _) => Box::new(number),
        (Value::Bytes(bytes), _) => Box::new(bytes.to_vec()),
        (Value::Text(digits), DataType::Decimal(_)) => {
            let significant_digit_count =
                digits.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
            let is_exact = significant_digit_count <= types::MAX_NUMBER_PRECISION.into();
            Box::new(digits.parse::<OracleNumber>().ok().filter(|_| is_exact)?)
        }
        (Value::Text(text), _) if data_type.is_temporal() => {
            let civil = ParsedDateTime::parse(text)?.civil;
            let [month, day, hour, minute, second] =
                [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()].map(|part| part as u8);
            let nanos = civil.subsec_nanosecond() as u32;
            Box::new(OracleTimestamp::new_timestamp(civil.year(), month, day, hour, minute, second, nanos))
        }
        (Value::Text(text), _) => Box::new(text.to_owned()),
        (Value::Null, _) => Box::new(match data_type {
            DataType::Bool => oracledb::DB_TYPE_BOOLEAN,
            DataType::Float { .. } => oracledb::DB_TYPE_BINARY_DOUBLE,
            DataType::Bytes { .. } => oracledb::DB_TYPE_RAW,
            DataType::Decimal(_) => oracledb::DB_TYPE_NUMBER,
            _ if data_type.is_temporal() => oracledb::DB_TYPE_TIMESTAMP,
            _ => oracledb::DB_TYPE_VARCHAR,
        }),
    })
}
