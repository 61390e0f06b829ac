//! `sqlstamp resume`: resumes the schedules of paused tasks.

use anyhow::Result;
use console::dto::PauseResponse;
use producer::commands::pause::{resume_task, resume_task_skipping_missed};

use super::common::options::GlobalOptions;
use crate::output::stdout::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Keys of the tasks to resume
    #[arg(value_name = "TASK", required = true)]
    tasks: Vec<String>,
    /// Skip the fire times in the pause even if a task uses {@window_start}; otherwise those follow its `misfire`
    #[arg(long)]
    skip_missed: bool,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    for task in args.tasks {
        let has_changed = match args.skip_missed {
            true => resume_task_skipping_missed(&context, &task, shared::clock::now()).await?,
            false => resume_task(&context, &task, shared::clock::now()).await?,
        };
        if global.json {
            print_json(PauseResponse { task, is_paused: false, has_changed })?;
        } else if has_changed
            && !args.skip_missed
            && context.definitions().get(&task).is_some_and(|task| task.uses_window())
        {
            eprintln!(
                "{task} is resumed. It uses {{@window_start}}, so the fire times in the pause follow its `misfire`."
            );
        } else {
            eprintln!("{task} {}.", if has_changed { "is resumed" } else { "was not paused" });
        }
    }
    Ok(())
}
