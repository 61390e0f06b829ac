//! `sqlstamp run`: executes one attempt of a task in this process, without the queue.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use producer::commands::inline_run::{InlineRun, prepare_inline_run};
use serde_json::json;
use shared::clock::now;
use shared::protocol::message::Message;
use shared::protocol::report::{Event, Report, RunResult, Winner};
use worker::{Completion, Executor, RunContext};

use super::common::options::{GlobalOptions, ParamOptions};
use super::common::signals::ShutdownSignals;
use crate::output::runs::print_result_set;
use crate::output::stderr::print_warning;
use crate::output::stdout::print_json;

const PROGRESS_UPDATE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Key of the task to execute
    task: String,
    /// Scheduled time of the run. If history has a run at that time, they take effect once between them [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[command(flatten)]
    params: ParamOptions,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let definitions = global.load_definitions_with_history(&args.task).await?;
    let task = definitions.require_task(&args.task)?;
    let inline_run =
        prepare_inline_run(&definitions, task, args.at.as_deref(), &args.params.to_params(), now()).await?;
    if let Some((error, receipt_id)) = inline_run.store_error.as_ref().zip(inline_run.message.receipt_id.as_ref()) {
        print_warning(format_args!("cannot read history, so this run shares the receipt of {receipt_id}: {error}"));
    }
    let run = RunContext::new(inline_run.message.clone(), inline_run.headers.clone());
    let (executor, started_at) = (Executor::new(&definitions.settings), now());
    let progress_style = ProgressStyle::with_template("{human_pos} rows, {per_sec:0}, {elapsed}")?;
    let completion = tokio::select! {
        completion = executor.run_to_completion(&run, ShutdownSignals::install_handlers()?.shutdown) => completion,
        never = run_progress_loop(&run, progress_style) => never,
    };
    let outcome = match completion {
        Ok(completion) => record_completion(inline_run, completion, started_at).await,
        Err(error) => Err(error),
    };
    if global.json {
        print_json_outcome(&run.message.id, &outcome)?;
    } else if let Ok(result) = &outcome {
        print_result(result)?;
    }
    Ok(outcome.map(drop)?)
}

/// Records what `completion` proves in history. Fails if another run had committed other work under the same receipt.
async fn record_completion(
    inline_run: InlineRun,
    completion: Completion,
    started_at: Timestamp,
) -> Result<RunResult, worker::Error> {
    let conflict = completion.find_conflict();
    let Completion { result, is_duplicate, committed_at, committed_by, .. } = completion;
    if let Some(Winner { run_id, .. }) = committed_by.as_ref().filter(|_| conflict.is_none()) {
        eprintln!("{run_id} had already committed, so nothing was executed; to repeat it, use `sqlstamp rerun`.");
    }
    let Message { id, task, .. } = &inline_run.message;
    let success =
        Report::from_dead_letter_event(id, task, 0, Event::Succeeded { result: result.clone(), is_duplicate }, now());
    let report = Report { attempt: 1, started_at: Some(started_at), committed_at, committed_by, ..success };
    let recorded = match conflict {
        None => inline_run.record_success(report, now()).await,
        Some(_) => inline_run.record_winner(&report, now()).await,
    };
    if let Err(error) = recorded {
        print_warning(format_args!(
            "history is not updated, but the receipt keeps a redrive from repeating the work: {error}"
        ));
    }
    conflict.map_or(Ok(result), |error| Err(error.into()))
}

/// Shows the number of copied rows on a terminal, once it is above zero.
async fn run_progress_loop(run: &RunContext, style: ProgressStyle) -> ! {
    let progress_bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    loop {
        tokio::time::sleep(PROGRESS_UPDATE_INTERVAL).await;
        if run.copied_row_count() > 0 {
            progress_bar.set_position(run.copied_row_count());
        }
    }
}

fn print_json_outcome(run_id: &str, outcome: &Result<RunResult, worker::Error>) -> Result<()> {
    let result = outcome.as_ref().ok();
    let result_set = result.and_then(|result| result.result_set.clone()).unwrap_or_default();
    print_json(json!({
        "id": run_id,
        "state": if outcome.is_ok() { "succeeded" } else { "dead" },
        "rows_affected": result.map(|result| result.rows_affected),
        "columns": result_set.columns,
        "rows": result_set.rows,
        "total_rows": result_set.total_row_count,
        "cut": result_set.is_truncated,
        "error": outcome.as_ref().err().map(ToString::to_string),
    }))
}

fn print_result(result: &RunResult) -> Result<()> {
    if let Some(result_set) = &result.result_set {
        print_result_set(result_set)?;
    }
    if result.result_set.is_none() || result.rows_affected > 0 {
        eprintln!("Rows affected: {}", result.rows_affected);
    }
    Ok(())
}
