//! `sqlstamp rewind`: sets back schedule cursors that are ahead of the clock.

use anyhow::Result;
use console::dto::RewindResponse;
use producer::commands::rewind::rewind_tasks;

use super::common::options::GlobalOptions;
use crate::output::format::format_local_time;
use crate::output::stdout::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Keys of the tasks to rewind
    #[arg(value_name = "TASK", required_unless_present = "all", conflicts_with = "all")]
    tasks: Vec<String>,
    /// Rewind every task that is ahead of the clock
    #[arg(long)]
    all: bool,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    let positions = rewind_tasks(&context, (!args.all).then_some(&args.tasks[..]), shared::clock::now()).await?;
    let tasks = if args.all { positions.keys().cloned().collect() } else { args.tasks };
    if tasks.is_empty() {
        eprintln!("No task is ahead of the clock.");
    }
    for task in tasks {
        match positions.get(&task).copied() {
            position if global.json => print_json(RewindResponse::new(task, position))?,
            Some(position) => {
                let position = format_local_time(position, context.definitions().get_time_zone(&task));
                eprintln!("{task} is rewound; its fire times up to {position} will fire again.");
            }
            None => eprintln!("{task} is not ahead of the clock."),
        }
    }
    Ok(())
}
