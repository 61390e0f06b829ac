//! `sqlstamp mark`: records that the work of runs was done by hand.

use anyhow::Result;
use console::dto;
use producer::commands::mark::mark_runs_succeeded;
use producer::queries::stale_runs::forecast_for_runs;
use producer::scheduler::catch_up::record_queued_reports;
use shared::clock::now;

use super::common::options::GlobalOptions;
use crate::output::stderr::print_warning;
use crate::output::stdout::print_json_lines;

#[derive(clap::Args)]
pub struct Args {
    /// Ids of runs that have not succeeded, and are not queued or running
    #[arg(value_name = "ID", required = true)]
    run_ids: Vec<String>,
    /// Mark the runs as succeeded: purge their dead letters and release their children
    #[arg(long, required = true)]
    succeeded: bool,
    /// What was done instead; history and the audit log keep it
    #[arg(long, value_name = "TEXT")]
    note: String,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    record_queued_reports(&context).await?;
    let runs = mark_runs_succeeded(&context, &args.run_ids, &args.note, now()).await?;
    forecast_for_runs(&context, &runs).await?.describe().into_iter().for_each(print_warning);
    if global.json {
        return print_json_lines(runs.iter().map(dto::RunSummary::from));
    }
    runs.iter().for_each(|run| eprintln!("{} is marked as succeeded.", run.id));
    Ok(())
}
