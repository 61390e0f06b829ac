//! Reads, converts and writes rows concurrently, with a bounded number of batches between source and target.

use shared::failpoint::fail_point;
use shared::protocol::report::RunResult;
use tokio::sync::mpsc;

use super::job::SyncJob;
use super::plan::CopyPlan;
use super::watermark::{SourceClock, WatermarkTracker};
use crate::data::{Batch, Value};
use crate::driver::{BatchReader, DbError, Sink, conversion_error};
use crate::error::RunError;

const MAX_BATCHES_IN_FLIGHT: usize = 4;

/// Streams every row of `reader` into `sink`. Tracks the watermark if `source_clock` is given.
pub async fn copy_rows(
    job: &SyncJob<'_>,
    plan: &CopyPlan,
    source_clock: Option<SourceClock>,
    reader: Box<dyn BatchReader + '_>,
    sink: &mut dyn Sink,
) -> Result<RunResult, RunError> {
    let (sender, mut receiver) = mpsc::channel(MAX_BATCHES_IN_FLIGHT);
    let read = read_batches(job, plan, source_clock, reader, sender);
    let write =
        async { sink.load_rows(&plan.load, &mut receiver).await.map_err(|error| job.add_target_context(error)) };
    let (result, ()) = tokio::try_join!(read, write)?;
    Ok(result)
}

async fn read_batches(
    job: &SyncJob<'_>,
    plan: &CopyPlan,
    source_clock: Option<SourceClock>,
    mut reader: Box<dyn BatchReader + '_>,
    sender: mpsc::Sender<Batch>,
) -> Result<RunResult, RunError> {
    let column_count = reader.columns().len();
    let mut tracker = source_clock.map(|clock| WatermarkTracker::new(plan, reader.columns(), clock)).transpose()?;
    let (mut batch, mut total_row_count, mut has_more_rows) = (Batch::new(column_count), 0, true);
    while has_more_rows {
        batch.clear();
        has_more_rows = reader.read_batch(&mut batch).await.map_err(|error| job.add_source_context(error))?;
        let row_count = batch.row_count() as u64;
        if row_count == 0 {
            continue;
        }
        batch.first_row_number = total_row_count + 1;
        if let Some(tracker) = &mut tracker {
            tracker.observe_batch(&batch)?;
        }
        let output_batch = if plan.load.is_raw {
            let next_batch = batch.with_same_capacity(column_count);
            std::mem::replace(&mut batch, next_batch)
        } else {
            convert_batch(plan, &batch).map_err(|error| job.add_target_context(error))?
        };
        sender.send(output_batch).await.map_err(|_| RunError::permanent("the target stopped accepting rows"))?;
        total_row_count += row_count;
        job.run.add_copied_rows(row_count);
        fail_point("sync.mid_copy");
        // The writer runs in the same task, and the target server may be waiting for it.
        tokio::task::yield_now().await;
    }
    let watermark = tracker.and_then(WatermarkTracker::into_watermark);
    Ok(RunResult { rows_affected: total_row_count, result_set: None, watermark })
}

/// Selects the copied columns of `batch`, and converts their values to the types of the target's columns.
fn convert_batch(plan: &CopyPlan, batch: &Batch) -> Result<Batch, DbError> {
    let (load, mut scratch) = (&plan.load, String::new());
    let mut converted = batch.with_same_capacity(load.columns.len());
    converted.first_row_number = batch.first_row_number;
    for row_index in 0..batch.row_count() {
        for ((query_index, source_type), column) in plan.query_indexes.iter().zip(&load.source_types).zip(&load.columns)
        {
            let value = batch.value(row_index, *query_index);
            match plan.converter.convert(value, *source_type, column, &mut scratch) {
                Ok(value) => converted.push(value),
                Err(_) if plan.uses_null_on_conversion_error && column.is_nullable => converted.push(Value::Null),
                Err(reason) => {
                    let type_hint = match column.native_type() {
                        "" => String::new(),
                        native_type => format!(" (the column is {native_type})"),
                    };
                    let row_number = batch.first_row_number + row_index as u64;
                    return Err(conversion_error(row_number, column, value, format_args!("{reason}{type_hint}")));
                }
            }
        }
    }
    Ok(converted)
}
