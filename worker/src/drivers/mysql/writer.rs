//! Sends rows to MySQL in chunks, and encodes each chunk while the server processes the previous one.

use core::fmt::NumBuffer;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use shared::sql::Dialect::Mysql as DIALECT;

use super::collation_conflicts::format_upsert_assignments;
use super::session::MysqlSession;
use crate::data::number::format_float;
use crate::data::tsv::{self, TsvOptions, strip_utc_suffix, write_escaped, write_hex};
use crate::data::{Batch, Column, DataType, LoadSpec, Value};
use crate::driver::{BatchReceiver, DbError, Session};

const LOAD_DATA_CHUNK_BYTES: usize = 2 << 20;
/// Small, because mysql_async pools over a hundred buffers, and each keeps the capacity of its largest statement.
const INSERT_CHUNK_BYTES: usize = 64 << 10;
const PACKET_BYTES: usize = 64 << 10;
const TSV_OPTIONS: TsvOptions = TsvOptions { hex_prefix: b"", keeps_utc_suffix: false };
/// The warnings for deprecated syntax, and for a statement that is unsafe for the binary log.
const IGNORED_WARNING_CODES: [&str; 3] = ["1287", "1592", "1681"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMethod {
    LoadData,
    /// For servers with `local_infile` off.
    Insert,
    Upsert,
}

/// The encoded rows of one statement.
struct Chunk {
    first_row_number: u64,
    encoded: Vec<u8>,
}

pub async fn write_rows(
    session: &mut MysqlSession,
    table: &str,
    method: WriteMethod,
    spec: &LoadSpec,
    batches: &mut BatchReceiver,
) -> Result<(), DbError> {
    let prefix = format!("INSERT INTO {table} ({}) VALUES ", spec.format_column_names(DIALECT));
    let suffix = match method {
        WriteMethod::Upsert => format!(" ON DUPLICATE KEY UPDATE {}", format_upsert_assignments(spec)),
        WriteMethod::LoadData | WriteMethod::Insert => String::new(),
    };
    let mut next_chunk = encode_next_chunk(batches, method, spec).await;
    while let Some(Chunk { first_row_number, mut encoded }) = next_chunk {
        let send = async {
            if method == WriteMethod::LoadData {
                run_load_data(&mut session.connection, table, spec, encoded.into()).await?;
            } else {
                // Removes the comma after the last row.
                encoded.pop();
                session.connection.query_drop([prefix.as_bytes(), &encoded, suffix.as_bytes()].concat()).await?;
            }
            reject_warnings(session).await
        };
        let send = async { send.await.map_err(|error| offset_row_number(error, first_row_number)) };
        next_chunk = tokio::try_join!(send, async { Ok(encode_next_chunk(batches, method, spec).await) })?.1;
    }
    Ok(())
}

async fn run_load_data(connection: &mut Conn, table: &str, spec: &LoadSpec, data: Bytes) -> mysql_async::Result<()> {
    let (mut fields, mut assignments) = (Vec::new(), Vec::new());
    let has_set_clause =
        spec.columns.iter().any(|column| is_bit_column(column) || matches!(column.data_type, DataType::Bytes { .. }));
    for (index, column) in spec.columns.iter().enumerate() {
        let name = DIALECT.quote_identifier(&column.name);
        let assignment = match column.data_type {
            DataType::Bytes { .. } => Some(format!("{name} = UNHEX(@v{index})")),
            // Without the cast, a BIT column would store the ASCII bytes of the digits.
            _ if is_bit_column(column) => Some(format!("{name} = CAST(@v{index} AS UNSIGNED)")),
            // If there is a SET clause, MariaDB replaces a 0 in an AUTO_INCREMENT column that the clause omits.
            DataType::Int { .. } if has_set_clause => Some(format!("{name} = @v{index}")),
            _ => None,
        };
        fields.push(if assignment.is_some() { format!("@v{index}") } else { name });
        assignments.extend(assignment);
    }
    let offsets = (0..data.len()).step_by(PACKET_BYTES);
    let packets = offsets.map(move |offset| Ok(data.slice(offset..data.len().min(offset + PACKET_BYTES))));
    connection.set_infile_handler(async { Ok(stream::iter(packets).boxed()) });
    let (fields, set) = (fields.join(", "), if assignments.is_empty() { "" } else { " SET " });
    let into = format!("INTO TABLE {table} CHARACTER SET utf8mb4 ({fields}){set}{}", assignments.join(", "));
    connection.query_drop(format!("LOAD DATA LOCAL INFILE 'rows' {into}")).await
}

/// Turns warnings into errors. In every SQL mode, LOAD DATA LOCAL only warns about a row that it changed or skipped.
async fn reject_warnings(session: &mut MysqlSession) -> Result<(), DbError> {
    if session.connection.get_warnings() == 0 {
        return Ok(());
    }
    let warnings = session.query_rows("SHOW WARNINGS").await?;
    if warnings.is_empty() {
        return Err(DbError::permanent("the server changed or skipped a row, but SHOW WARNINGS returned no reason"));
    }
    warnings.iter().try_for_each(|warning| match &warning[..] {
        [_, Some(code), Some(message)] if !IGNORED_WARNING_CODES.contains(&code.as_str()) => {
            Err(DbError::permanent(format_args!("{message} (error {code})")))
        }
        _ => Ok(()),
    })
}

fn is_bit_column(column: &Column) -> bool {
    column.native_type_in(DIALECT).is_some_and(|native_type| native_type.starts_with("bit"))
}

/// Replaces the row number in `error`, which is relative to its statement, with the position in the whole load.
fn offset_row_number(error: DbError, first_row_number: u64) -> DbError {
    let Some((before, after)) = error.message.rsplit_once(" at row ") else { return error };
    let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
    let Ok(row_number) = after[..after.len() - rest.len()].parse::<u64>() else { return error };
    DbError::new(error.kind, format_args!("row {}: {before}{rest}", first_row_number + row_number - 1))
}

/// Returns `None` once `batches` is exhausted.
async fn encode_next_chunk(batches: &mut BatchReceiver, method: WriteMethod, spec: &LoadSpec) -> Option<Chunk> {
    let mut batch = batches.recv().await?;
    let target_bytes = if method == WriteMethod::LoadData { LOAD_DATA_CHUNK_BYTES } else { INSERT_CHUNK_BYTES };
    let mut chunk = Chunk { first_row_number: batch.first_row_number, encoded: Vec::with_capacity(2 * target_bytes) };
    loop {
        match method {
            WriteMethod::LoadData => tsv::write_batch(&mut chunk.encoded, &batch, &spec.columns, TSV_OPTIONS),
            WriteMethod::Insert | WriteMethod::Upsert => write_value_tuples(&mut chunk.encoded, &batch, &spec.columns),
        }
        let next_batch = if chunk.encoded.len() < target_bytes { batches.recv().await } else { None };
        let Some(next_batch) = next_batch else { return Some(chunk) };
        batch = next_batch;
    }
}

/// Appends each row as a parenthesized tuple, followed by a comma.
fn write_value_tuples(output: &mut Vec<u8>, batch: &Batch, columns: &[Column]) {
    for row in 0..batch.row_count() {
        output.push(b'(');
        for (value, column) in batch.row(row).zip(columns) {
            match (value, column.data_type) {
                (Value::Null, _) => output.extend_from_slice(b"NULL"),
                (Value::Int(number), _) => {
                    output.extend_from_slice(number.format_into(&mut NumBuffer::new()).as_bytes())
                }
                (Value::Text(digits), DataType::Int { .. } | DataType::Decimal(_)) => {
                    output.extend_from_slice(digits.as_bytes())
                }
                (Value::Float(number), _) => {
                    write_string_literal(output, format_float(number, &mut zmij::Buffer::new()))
                }
                (Value::Text(instant), DataType::Instant { .. }) => {
                    write_string_literal(output, strip_utc_suffix(instant))
                }
                (Value::Text(text), _) => write_string_literal(output, text),
                (Value::Bytes(bytes), _) => {
                    output.extend_from_slice(b"x'");
                    write_hex(output, bytes);
                    output.push(b'\'');
                }
            }
            output.push(b',');
        }
        output.pop();
        output.extend_from_slice(b"),");
    }
}

fn write_string_literal(output: &mut Vec<u8>, text: &str) {
    output.push(b'\'');
    for part in text.split('\'') {
        write_escaped(output, part);
        output.extend_from_slice(b"''");
    }
    output.pop();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuples_escape_quotes_and_backslashes() {
        let row = [Value::Null, Value::Text("it's\\"), Value::Bytes(b"\xff")];
        let mut output = Vec::new();
        write_value_tuples(&mut output, &Batch::from_rows(&[row]), &vec![Column::new("c", DataType::Any); 3]);
        assert_eq!(str::from_utf8(&output), Ok(r"(NULL,'it''s\\',x'ff'),"));
    }

    #[test]
    fn error_row_number_is_relative_to_the_load() {
        let error = DbError::permanent("Data too long for column 'a' at row 3 (error 1406)");
        assert_eq!(offset_row_number(error, 101).message, "row 103: Data too long for column 'a' (error 1406)");
    }
}
