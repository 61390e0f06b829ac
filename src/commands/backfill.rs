//! `sqlstamp backfill`: creates a run for each fire time in a range.

use std::io::IsTerminal;
use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use producer::Context;
use producer::commands::backfill::{
    BackfillPlan, BackfillRequest, BackfillResult, create_backfill, plan_backfill, preview_backfill,
};
use producer::commands::repair::RepairPlan;
use producer::model::{Backfill, RunState, deterministic_run_id};
use producer::queries::backfills::get_backfill;
use serde_json::json;
use shared::clock::now;

use super::common::options::{GlobalOptions, ParamOptions};
use super::common::poller::CompletionPoller;
use crate::output::format::{format_local_time, format_optional};
use crate::output::stderr::print_warning;
use crate::output::stdout::{print_json, print_json_lines};
use crate::output::table::print_table;

#[derive(clap::Args)]
pub struct Args {
    /// Keys of tasks that have a schedule
    #[arg(value_name = "TASK", required = true)]
    tasks: Vec<String>,
    /// Start of the range, inclusive. A date means that day's fire time if there is exactly one, and otherwise 00:00
    #[arg(long, value_name = "TIME")]
    from: String,
    /// End of the range, inclusive, in the same form as --from
    #[arg(long, value_name = "TIME")]
    to: String,
    /// Maximum number of active runs of each task [default: they share the task's max_active]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZeroU32>,
    /// Also run the fire times that have already succeeded
    #[arg(long)]
    rerun: bool,
    /// Also run the fire times that have succeeded, if their SQL would be different today
    #[arg(long, conflicts_with = "rerun")]
    changed: bool,
    /// Also run everything that depends on these runs, each once its own dependencies have succeeded
    #[arg(long)]
    downstream: bool,
    /// Also run the fire times of the ancestors that these runs wait for
    #[arg(long)]
    upstream: bool,
    /// Leave out the tasks that match this pattern, and what is reached only through them; may be repeated
    #[arg(long, value_name = "GLOB")]
    except: Vec<String>,
    /// Wait neither for runs outside this backfill nor for a task's own earlier runs
    #[arg(long)]
    ignore_dependencies: bool,
    /// List the runs that would be created, without storing them
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    params: ParamOptions,
    /// Wait for the runs to finish; exit with 1 unless all succeed [default in a terminal, if a scheduler is running]
    #[arg(long)]
    wait: bool,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let Args {
        mut tasks,
        from,
        to,
        parallel,
        rerun,
        changed,
        downstream,
        upstream,
        except,
        ignore_dependencies,
        dry_run,
        params,
        wait,
    } = args;
    let context = global.open_context().await?;
    let request = BackfillRequest {
        task: tasks.remove(0),
        other_tasks: tasks,
        from,
        to,
        parallel,
        rerun,
        changed,
        downstream,
        upstream,
        except,
        ignore_dependencies,
        params: params.to_params(),
    };
    let plan = plan_backfill(&context, request, now())?;
    if let Some(time) = plan.first_future_fire_time {
        let time = format_local_time(time, &plan.task.time_zone);
        eprintln!("Fire times from {time} on are in the future, so the scheduler will create their runs.");
    } else if plan.fire_times[0] > now() {
        print_warning("the whole range is in the future: its runs execute now, and not at their fire times");
    }
    if dry_run {
        return print_preview(&preview_backfill(&context, &plan, now()).await?, global);
    }

    let result = create_backfill(&context, &plan, now()).await?;
    if result.skipped_count > 0 {
        eprintln!(
            "Skipped {} fire times whose runs are unfinished or have succeeded (see --rerun).",
            result.skipped_count
        );
    }
    result.warnings.iter().for_each(print_warning);
    let Some(number) = result.number else { return print_json_summary(&plan, &result, None, global) };
    let mut backfill = get_backfill(&context, number).await?;
    print_creation_notes(&plan, &backfill, &result);
    if !(wait || (result.is_scheduler_running && std::io::stderr().is_terminal())) {
        return print_json_summary(&plan, &result, Some(&backfill), global);
    }

    backfill = wait_for_completion(&context, backfill).await?;
    print_json_summary(&plan, &result, Some(&backfill), global)?;
    let counts = backfill.runs;
    ensure!(
        counts[RunState::Succeeded] == counts.total(),
        "not all runs succeeded: {counts}; see `sqlstamp runs --backfill {number}`"
    );
    eprintln!("{counts}.");
    Ok(())
}

/// Prints nothing without `--json`.
fn print_json_summary(
    plan: &BackfillPlan,
    result: &BackfillResult,
    backfill: Option<&Backfill>,
    global: &GlobalOptions,
) -> Result<()> {
    if !global.json {
        return Ok(());
    }
    let mut summary = json!({
        "backfill": result.number,
        "task": plan.task.key,
        "created": result.created_count,
        "left_alone": result.skipped_count,
        "runs": backfill.map(|backfill| backfill.runs),
    });
    if result.created_counts.len() > 1 {
        summary["tasks"] = json!(result.created_counts);
    }
    print_json(summary)
}

fn print_creation_notes(plan: &BackfillPlan, backfill: &Backfill, result: &BackfillResult) {
    let Backfill { number, runs: counts, parallel, .. } = backfill;
    let [from, to] = [backfill.from, backfill.to].map(|time| format_local_time(time, &plan.task.time_zone));
    match counts.total() {
        1 => eprintln!("Backfill {number}: 1 run."),
        total if !backfill.other_tasks.is_empty() => {
            let counts = result.created_counts.iter().map(|(task, count)| format!("{count} of {task}")).join(", ");
            eprintln!("Backfill {number}: {total} runs: {counts}.");
        }
        total => eprintln!("Backfill {number}: {total} runs from {from} to {to}, {parallel} at a time."),
    }
    if counts[RunState::Waiting] > 0 {
        eprintln!("{} will wait for the runs that they depend on.", counts[RunState::Waiting]);
    }
    if !result.is_scheduler_running && counts.total() > counts[RunState::Queued] {
        eprintln!(
            "No scheduler is running: start `sqlstamp up` or `sqlstamp scheduler` to release the remaining runs."
        );
    }
    if let Some(error) = &result.publish_error {
        print_warning(format_args!("the runs are stored, and a scheduler will publish them: {error}"));
    }
}

/// Polls `backfill` until its runs have ended or wait for a dead one, and shows a progress bar on a terminal.
async fn wait_for_completion(context: &Context, mut backfill: Backfill) -> Result<Backfill> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {eta} {wide_msg}")?;
    let progress_bar = ProgressBar::new(backfill.runs.total() as u64).with_style(style);
    let mut poller = CompletionPoller::new(context);
    while backfill.can_progress() {
        progress_bar.set_position(backfill.runs.sum_where(RunState::is_terminal) as u64);
        progress_bar.set_message(backfill.runs.to_string());
        poller.wait_for_next_poll().await?;
        backfill = get_backfill(context, backfill.number).await?;
    }
    progress_bar.finish_and_clear();
    Ok(backfill)
}

fn print_preview(plan: &RepairPlan, global: &GlobalOptions) -> Result<()> {
    let iter_new_runs = || plan.iter_runs().filter(|(_, planned)| planned.will_run);
    eprintln!("{} of {} fire times would run.", iter_new_runs().count(), plan.iter_runs().count());
    plan.list_warnings().iter().for_each(print_warning);
    if !global.json {
        // The column of the task is shown only if there are several.
        let first_column = usize::from(plan.tasks.len() == 1);
        let rows = iter_new_runs().map(|(task_plan, planned)| {
            let time = format_local_time(planned.scheduled_for, &task_plan.task.time_zone);
            vec![task_plan.task.key.clone(), time, format_optional(planned.existing_state)].split_off(first_column)
        });
        return print_table(&["TASK", "SCHEDULED FOR", "EXISTING RUN"][first_column..], rows);
    }
    print_json_lines(iter_new_runs().map(|(task_plan, planned)| {
        let (key, message) = (&task_plan.task.key, task_plan.preview_message(planned.scheduled_for, now()));
        json!({
            // A run that may repeat another gets a unique id, which is not known in advance.
            "id": planned.is_first_run().then(|| deterministic_run_id(key, planned.scheduled_for)),
            "task": key,
            "scheduled_for": planned.scheduled_for,
            "existing": planned.existing_state,
            "sql": message.as_ref().ok().map(|message| message.format_payload()),
            "error": message.as_ref().err().map(ToString::to_string),
        })
    }))
}
