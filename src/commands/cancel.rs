//! `sqlstamp cancel`: cancels runs by id, or the pending runs of a backfill.

use anyhow::Result;
use console::dto;
use producer::commands::cancel::{cancel_backfill, cancel_runs, may_have_been_redriven};
use producer::model::RunState;
use producer::queries::runs::get_runs;
use producer::scheduler::catch_up::record_queued_reports;
use shared::clock::now;

use super::common::options::GlobalOptions;
use crate::output::stderr::print_warning;
use crate::output::stdout::print_json;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// Ids of runs that have not succeeded
    #[arg(value_name = "ID")]
    run_ids: Vec<String>,
    /// Cancel all runs of this backfill that are not yet queued
    #[arg(long, value_name = "NUMBER")]
    backfill: Option<i64>,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    if let Some(number) = args.backfill {
        let cancelled_count = cancel_backfill(&context, number, now()).await?;
        eprintln!("Cancelled {cancelled_count} runs of backfill {number}.");
        return if global.json { print_json(dto::BackfillCancelled { number, cancelled_count }) } else { Ok(()) };
    }
    let mut originals = get_runs(&context, &args.run_ids).await?;
    if originals.iter().any(may_have_been_redriven) {
        if let Err(error) = record_queued_reports(&context).await {
            print_warning(format_args!("a redrive that history has not recorded would not be cancelled: {error}"));
        }
        originals = get_runs(&context, &args.run_ids).await?;
    }
    let mut conflicts = Vec::new();
    for (original, result) in originals.iter().zip(cancel_runs(&context, &args.run_ids, now()).await?) {
        let Ok(run) = result.map_err(|error| conflicts.push(error.to_string())) else { continue };
        if global.json {
            print_json(dto::RunSummary::from(&run))?;
        } else if run.state == RunState::Running {
            eprintln!("{} is running; a cancel request was sent to its worker.", run.id);
        } else if run.state == RunState::Succeeded {
            eprintln!("{} succeeded before its worker read the request; its first rerun will not repeat it.", run.id);
        } else if run.state == RunState::Dead {
            eprintln!("{} is dead: it was stopped after it may have taken effect.", run.id);
        } else if original.state == RunState::Dead && run.has_body() {
            eprintln!("{} is cancelled; its dead letter remains in the queue.", run.id);
        } else {
            eprintln!("{} is cancelled.", run.id);
        }
    }
    if conflicts.is_empty() { Ok(()) } else { Err(producer::Error::Conflict(conflicts.join("\n")).into()) }
}
