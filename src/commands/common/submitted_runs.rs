//! Prints the runs that `trigger` or `rerun` submitted, and implements their `--wait` option.

use anyhow::{Result, ensure};
use console::dto;
use producer::commands::SubmittedRuns;
use producer::model::{Run, RunState};
use producer::{Context, queries};

use super::options::GlobalOptions;
use super::poller::CompletionPoller;
use crate::output::format::sanitize_text;
use crate::output::runs::{get_status_reason, print_result_set};
use crate::output::stderr::{print_publish_warning, print_warning};
use crate::output::stdout::{print_json, print_json_lines, print_line};

#[derive(clap::Args)]
pub struct WaitOptions {
    /// Wait for the runs to finish and print their results; exit with 1 unless all succeed
    #[arg(long)]
    wait: bool,
}

/// Prints the submitted runs or, with `--wait`, their results.
pub async fn report_submitted_runs(
    context: &Context,
    submitted: SubmittedRuns,
    options: &WaitOptions,
    global: &GlobalOptions,
) -> Result<()> {
    if let Some(error) = &submitted.publish_error {
        print_publish_warning(error);
    }
    let new_runs = submitted.runs.iter().filter(|submitted| submitted.is_new).map(|submitted| &submitted.run);
    queries::stale_runs::forecast_for_runs(context, new_runs).await?.describe().into_iter().for_each(print_warning);
    let runs: Vec<Run> = submitted.runs.into_iter().map(|submitted| submitted.run).collect();
    if options.wait {
        wait_for_results(context, runs, global).await
    } else if global.json {
        print_json_lines(runs.iter().map(dto::RunSummary::from))
    } else {
        runs.iter().try_for_each(|run| print_line(&run.id))
    }
}

async fn wait_for_results(context: &Context, runs: Vec<Run>, global: &GlobalOptions) -> Result<()> {
    let (mut poller, mut failures) = (CompletionPoller::new(context), Vec::new());
    for mut run in runs {
        // After a failure in a chain of downstream reruns, the later runs stay `waiting` until an operator acts.
        while !run.state.is_terminal() && (failures.is_empty() || run.state != RunState::Waiting) {
            poller.wait_for_next_poll().await?;
            run = refresh_run(context, run).await?;
        }
        let detail = queries::runs::get_run(context, &run.id).await?;
        if global.json {
            print_json(dto::RunDetail::from(&detail))?;
        } else if run.state == RunState::Succeeded {
            eprintln!("{} succeeded. Rows affected: {}", run.id, run.to_summary().rows_affected.unwrap_or(0));
            detail.run.result.iter().try_for_each(print_result_set)?;
        }
        if run.state != RunState::Succeeded {
            failures.push(format!(
                "{} is {}: {}",
                run.id,
                run.state,
                get_status_reason(&run).unwrap_or("it did not run")
            ));
        }
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

/// Reloads `previous` from the store, and prints the error of any attempt that has failed since.
async fn refresh_run(context: &Context, previous: Run) -> Result<Run> {
    let run = queries::runs::get_runs(context, std::slice::from_ref(&previous.id)).await?.remove(0);
    let has_changed = (run.state, run.events.attempt_count()) != (previous.state, previous.events.attempt_count());
    if has_changed
        && run.state == RunState::Retrying
        && let Some(error) = run.events.last_error()
    {
        eprintln!("{} failed and will be retried: {}", run.id, sanitize_text(error));
    }
    Ok(run)
}
