//! Reads an Oracle query through a cursor that stays on the connection's thread.

use async_trait::async_trait;
use oracledb::Row;
use shared::sql::Statement;

use super::session::{ConnectionState, OracleSession, ROWS_PER_FETCH};
use super::{types, values};
use crate::data::{Batch, Column, DataType, Value, number};
use crate::driver::{BatchReader, DbError, Source};

struct OracleReader<'a> {
    session: &'a OracleSession,
    columns: Vec<Column>,
}

#[async_trait]
impl Source for OracleSession {
    async fn open_reader<'a>(&'a mut self, query: &Statement<'_>) -> Result<Box<dyn BatchReader + 'a>, DbError> {
        let sql = query.text.to_owned();
        let open_cursor = move |state: &mut ConnectionState| {
            let statement = state.connection.statement(&sql)?.exclude_from_cache().fetch_array_size(ROWS_PER_FETCH);
            let columns = state.cursor.insert(statement.build()?.query(&[])?).columns();
            let has_local_time_zone =
                |column: &&oracledb::Metadata| column.db_type() == oracledb::DB_TYPE_TIMESTAMP_LTZ;
            Ok((
                columns.iter().map(types::describe_column).collect(),
                columns.iter().find(has_local_time_zone).map(|column| column.name().to_owned()),
            ))
        };
        match self.run_with_timeout(open_cursor).await? {
            (columns, None) => Ok(Box::new(OracleReader { session: self, columns })),
            (_, Some(name)) => Err(DbError::permanent(format_args!(
                "the driver returns column `{name}` without its time zone; cast it to TIMESTAMP WITH TIME ZONE"
            ))),
        }
    }
}

#[async_trait]
impl BatchReader for OracleReader<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    async fn read_batch(&mut self, batch: &mut Batch) -> Result<bool, DbError> {
        let (mut owned_batch, data_types) =
            (std::mem::take(batch), Vec::from_iter(self.columns.iter().map(|column| column.data_type)));
        let fill_batch = move |state: &mut ConnectionState| {
            while !owned_batch.is_full() {
                let Some(row) = state.cursor.as_mut().and_then(Iterator::next).transpose()? else {
                    state.cursor = None;
                    break;
                };
                data_types
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, data_type)| push_value(&mut owned_batch, &row, index, *data_type))?;
            }
            Ok((owned_batch, state.cursor.is_some()))
        };
        let has_more;
        (*batch, has_more) = self.session.run_with_timeout(fill_batch).await?;
        Ok(has_more)
    }
}

fn push_value(batch: &mut Batch, row: &Row, index: usize, data_type: DataType) -> Result<(), oracledb::Error> {
    let text;
    let value = match data_type {
        DataType::Bool => row.get::<Option<bool>>(index)?.map(|flag| Value::Int(flag.into())),
        DataType::Float { bits: 32 } => {
            row.get::<Option<f32>>(index)?.map(|single| Value::Float(number::widen_f32(single)))
        }
        DataType::Float { .. } => row.get::<Option<f64>>(index)?.map(Value::Float),
        DataType::Bytes { .. } => row.get::<Option<&[u8]>>(index)?.map(Value::Bytes),
        _ => {
            text = values::format_exactly(row, index)?;
            let is_padded = matches!(data_type, DataType::Text { is_padded: true, .. });
            text.as_deref().map(|text| Value::Text(if is_padded { text.trim_end_matches(' ') } else { text }))
        }
    };
    batch.push(value.unwrap_or(Value::Null));
    Ok(())
}
