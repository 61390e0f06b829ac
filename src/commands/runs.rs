//! `sqlstamp runs`: lists runs.

use anyhow::Result;
use console::dto;
use producer::model::RunState;
use producer::queries::runs::{RunFilter, list_runs};

use super::common::options::GlobalOptions;
use crate::output::runs::{RUN_HEADER, format_run_row};
use crate::output::stdout::print_json_lines;
use crate::output::table::StreamingTable;

#[derive(clap::Args)]
pub struct Args {
    /// List only this task's runs, ordered by scheduled time
    #[arg(long, value_name = "KEY")]
    task: Option<String>,
    /// List only runs in this state: waiting, delayed, ready, queued, running, retrying, succeeded, dead, skipped,
    /// cancelled or purged
    #[arg(long)]
    state: Option<RunState>,
    /// List only the succeeded runs whose inputs have changed since; `rerun --stale` repairs them
    #[arg(long)]
    stale: bool,
    /// List only this backfill's runs
    #[arg(long, value_name = "NUMBER")]
    backfill: Option<i64>,
    /// List only runs scheduled for this time or later
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// List only runs scheduled for this time or earlier; a date includes its whole day
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Maximum number of runs to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
}

pub async fn execute(
    Args { task, state, stale, backfill, from, to, limit }: Args,
    global: &GlobalOptions,
) -> Result<()> {
    let context = global.open_context().await?;
    let definitions = context.definitions();
    let filter = RunFilter { task, state, backfill, is_stale: stale, ..RunFilter::default() };
    let filter = filter.with_time_range(&context, from.as_deref(), to.as_deref()).await?;
    let mut table = StreamingTable::new(&RUN_HEADER);
    let (mut listed_count, mut cursor) = (0, None);
    while listed_count < limit {
        let page = list_runs(&context, &filter, cursor.as_deref(), limit - listed_count).await?;
        if global.json {
            print_json_lines(page.runs.iter().map(dto::RunSummary::from))?;
        } else {
            table.add_rows(page.runs.iter().map(|run| format_run_row(run, definitions.get_time_zone(&run.task))))?;
        }
        listed_count += page.runs.len();
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    table.flush()?;
    if cursor.is_some() {
        eprintln!("There are more than {limit} matching runs; see --limit.");
    } else if listed_count == 0 && limit > 0 {
        match filter.task.and_then(|task_key| definitions.require_task(&task_key).err()) {
            Some(error) => eprintln!("No runs: {error}"),
            None => eprintln!("No runs."),
        }
    }
    Ok(())
}
