//! `sqlstamp pause`: pauses the schedules of tasks.

use anyhow::Result;
use console::dto::PauseResponse;
use producer::commands::pause::pause_task;

use super::common::options::GlobalOptions;
use crate::output::stdout::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Keys of the tasks to pause
    #[arg(value_name = "TASK", required = true)]
    tasks: Vec<String>,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    for task in args.tasks {
        let has_changed = pause_task(&context, &task, shared::clock::now()).await?;
        if global.json {
            print_json(PauseResponse { task, is_paused: true, has_changed })?;
        } else {
            eprintln!("{task} {}.", if has_changed { "is paused" } else { "was already paused" });
        }
    }
    Ok(())
}
