//! `sqlstamp trigger`: creates a run of each task and publishes it.

use anyhow::Result;
use producer::commands::SubmittedRun;
use producer::commands::trigger::{TriggerBatcher, TriggerRequest, trigger_tasks};
use producer::model::{Run, TIMESTAMP_RESOLUTION, Task};
use shared::clock::now;

use super::common::options::{GlobalOptions, ParamOptions};
use super::common::submitted_runs::{WaitOptions, report_submitted_runs};
use crate::output::format::format_local_time;

#[derive(clap::Args)]
pub struct Args {
    /// Keys of the tasks to trigger; their runs have the same scheduled time
    #[arg(value_name = "TASK", required = true)]
    tasks: Vec<String>,
    /// Scheduled time of the runs. Repeating a task and time returns the existing run [default: now, always a new run]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Allow a time that is not a fire time for a task that writes the window since {@window_start}
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    params: ParamOptions,
    #[command(flatten)]
    wait_options: WaitOptions,
}

pub async fn execute(Args { tasks, at, force, params, wait_options }: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    let request = TriggerRequest { tasks, at, params: params.to_params(), idempotency_key: None, is_forced: force };
    let submitted = trigger_tasks(&context, &TriggerBatcher::default(), &request, now()).await?;
    let definitions = context.definitions();
    for SubmittedRun { run, is_new } in &submitted.runs {
        if !is_new {
            let hint = if run.state.is_terminal() { "; use `sqlstamp rerun` to run it again" } else { "" };
            eprintln!("{} already exists, and is {}{hint}.", run.id, run.state);
        } else if request.at.is_some() {
            print_schedule_note(run, definitions.require_task(&run.task)?);
        }
    }
    report_submitted_runs(&context, submitted, &wait_options, global).await
}

/// Prints a note if `run` is not at one of the fire times of `task`, or is at a future one.
fn print_schedule_note(run: &Run, task: &Task) {
    match task.schedule.find_next_fire_time(run.scheduled_for - TIMESTAMP_RESOLUTION) {
        Some(fire_time) if fire_time != run.scheduled_for => {
            let fire_time = format_local_time(fire_time, &task.time_zone);
            eprintln!("{} is an extra run: the next fire time of the schedule is {fire_time}.", run.id);
        }
        Some(fire_time) if fire_time > now() => eprintln!("{} runs now, and not again at its fire time.", run.id),
        _ => {}
    }
}
