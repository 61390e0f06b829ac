//! `sqlstamp reconcile`: compares history with a datasource's receipts, after that database was restored.

use anyhow::Result;
use producer::commands::reconcile::{CommittedMessage, find_lost_runs, replay_runs};
use producer::scheduler::catch_up::record_queued_reports;
use shared::clock::now;
use worker::{Executor, SucceededRun};

use super::common::options::GlobalOptions;
use crate::output::format::{format_local_time, format_optional};
use crate::output::stdout::print_json_lines;
use crate::output::table::print_table;

#[derive(clap::Args)]
pub struct Args {
    /// Name of the datasource that was restored
    datasource: String,
    /// Publish the stored messages of the lost runs again, in the order in which they had committed
    #[arg(long)]
    replay: bool,
}

pub async fn execute(Args { datasource, replay }: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    let definitions = context.definitions();
    definitions.settings.get_datasource(&datasource)?;
    record_queued_reports(&context).await?;
    let executor = Executor::new(&definitions.settings);
    let find_missing = async |messages: Vec<CommittedMessage>| -> Result<Vec<usize>> {
        let runs = messages.into_iter().map(|(message, committed_at)| SucceededRun { message, committed_at });
        Ok(executor.find_missing_receipts(&datasource, &runs.collect::<Vec<_>>()).await?)
    };
    let lost_runs = find_lost_runs(&context, &datasource, now(), find_missing).await?;
    if global.json {
        print_json_lines(&lost_runs)?;
    } else if !lost_runs.is_empty() {
        let format_time = |time| format_local_time(time, &definitions.settings.timezone);
        let rows = lost_runs.iter().map(|run| {
            vec![run.id.clone(), format_optional(run.scheduled_for.map(format_time)), format_time(run.committed_at)]
        });
        print_table(&["ID", "SCHEDULED FOR", "COMMITTED"], rows)?;
    }
    match lost_runs.len() {
        0 => eprintln!("No succeeded run has lost its receipt in `{datasource}`."),
        count if replay => {
            replay_runs(&context, &lost_runs, now()).await?;
            eprintln!("Published {count} lost runs again; workers will execute them in this order.");
        }
        count => eprintln!("`{datasource}` has lost the receipts of {count} runs; use --replay to run them again."),
    }
    Ok(())
}
