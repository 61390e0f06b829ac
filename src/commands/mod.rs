//! Defines the command line and dispatches to the subcommands, one per module. `common` has what they share.

mod alerts;
mod backfill;
mod cancel;
mod check;
mod common;
mod completions;
mod cron;
mod dlq;
mod enqueue;
mod init;
mod lambda;
mod lineage;
mod manual;
mod mark;
mod pause;
mod reconcile;
mod render;
mod rerun;
mod resume;
mod rewind;
mod run;
mod runs;
mod scheduler;
mod show;
mod tasks;
mod trigger;
mod up;
mod worker;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use common::options::GlobalOptions;
pub use lambda::read_process_arguments;

/// Runs scheduled SQL through a queue. Time macros are resolved before publishing, and each run takes effect once.
#[derive(Parser)]
#[command(name = "sqlstamp", version)]
pub struct Cli {
    #[command(flatten)]
    pub global: GlobalOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create a new project with example tasks
    Init(init::Args),
    /// Validate the settings and all tasks, and print each task's delivery guarantee
    Check(check::Args),
    /// Print a task's SQL with its macros and parameters resolved
    Render(render::Args),
    /// Print the next fire times of a cron expression
    Cron(cron::Args),
    /// Execute a task once in this process, without the queue or retries
    Run(run::Args),
    /// Create a run of each task and publish it
    Trigger(trigger::Args),
    /// Create a run for each fire time in a range
    Backfill(backfill::Args),
    /// Start a scheduler, which creates and publishes runs, records their results and serves the console
    Scheduler(scheduler::Args),
    /// List runs, newest first
    Runs(runs::Args),
    /// Print a run's message, attempts and result
    Show(show::Args),
    /// Create a new run from the current task definition, at an existing run's scheduled time
    Rerun(rerun::Args),
    /// Cancel runs, including running ones
    Cancel(cancel::Args),
    /// Mark runs as succeeded, after their work was done by hand
    Mark(mark::Args),
    /// List the succeeded runs that a restored database has lost, and optionally replay them
    Reconcile(reconcile::Args),
    /// List tasks with their state and next fire time
    Tasks,
    /// Pause the schedules of tasks
    Pause(pause::Args),
    /// Resume the schedules of paused tasks
    Resume(resume::Args),
    /// Set back schedules that a wrong clock fired ahead, so that those times fire again
    Rewind(rewind::Args),
    /// Start a scheduler and workers in one process
    Up(up::Args),
    /// Start a worker, which consumes runs from a queue and executes them
    Worker(worker::Args),
    /// Start a worker inside an AWS Lambda function with an SQS trigger
    Lambda,
    /// Publish messages unchanged from a JSON Lines file or standard input
    Enqueue(enqueue::Args),
    /// List, show, redrive or purge dead letters
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Print the source columns of each column that tasks or a script write
    Lineage(lineage::Args),
    /// List the alert channels, or send a test alert to one
    Alerts(alerts::Args),
    /// Print a shell completion script
    Completions(completions::Args),
    /// Write the man pages to a directory
    Manual(manual::Args),
}

impl Cli {
    pub async fn execute(self) -> Result<()> {
        let global = &self.global;
        match self.command {
            Command::Init(args) => init::execute(args),
            Command::Check(args) => check::execute(args, global).await,
            Command::Render(args) => render::execute(args, global).await,
            Command::Cron(args) => cron::execute(args, global),
            Command::Run(args) => run::execute(args, global).await,
            Command::Trigger(args) => trigger::execute(args, global).await,
            Command::Backfill(args) => backfill::execute(args, global).await,
            Command::Scheduler(args) => scheduler::execute(args, global).await,
            Command::Runs(args) => runs::execute(args, global).await,
            Command::Show(args) => show::execute(args, global).await,
            Command::Rerun(args) => rerun::execute(args, global).await,
            Command::Cancel(args) => cancel::execute(args, global).await,
            Command::Mark(args) => mark::execute(args, global).await,
            Command::Reconcile(args) => reconcile::execute(args, global).await,
            Command::Tasks => tasks::execute(global).await,
            Command::Pause(args) => pause::execute(args, global).await,
            Command::Resume(args) => resume::execute(args, global).await,
            Command::Rewind(args) => rewind::execute(args, global).await,
            Command::Up(args) => up::execute(args, global).await,
            Command::Worker(args) => worker::execute(args, global).await,
            Command::Lambda => lambda::execute(global).await,
            Command::Enqueue(args) => enqueue::execute(args, global).await,
            Command::Dlq(command) => dlq::execute(command, global).await,
            Command::Lineage(args) => lineage::execute(args, global).await,
            Command::Alerts(args) => alerts::execute(args, global).await,
            Command::Completions(args) => completions::execute(args, Self::command()),
            Command::Manual(args) => manual::execute(args, Self::command()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(command_line: &str) -> bool {
        Cli::try_parse_from(std::iter::once("sqlstamp").chain(command_line.split(' '))).is_ok()
    }

    #[test]
    fn command_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_subcommand_and_argument_has_help_text() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command} {}", argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn destructive_commands_require_exactly_one_selector() {
        for command_line in ["dlq purge r1 r2", "dlq redrive --task t", "dlq purge --all", "cancel --backfill 1"] {
            assert!(is_accepted(command_line), "{command_line}");
        }
        for command_line in ["dlq purge", "dlq purge r1 --all", "dlq redrive --task t --all", "cancel r1 --backfill 1"]
        {
            assert!(!is_accepted(command_line), "{command_line}");
        }
    }

    #[test]
    fn conflicting_and_incomplete_options_are_rejected() {
        for command_line in [
            "backfill t --from 2020-08-01 --to 2020-08-02 --dry-run --wait",
            "rerun r1 --dry-run",
            "render t --sql x --dialect sqlite",
            "render --sql x",
            "lineage --task t --dialect sqlite",
            "worker --concurrency 0",
            "trigger t --param missing_equals_sign",
        ] {
            assert!(!is_accepted(command_line), "{command_line}");
        }
    }
}
