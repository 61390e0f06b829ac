//! `sqlstamp dlq`: lists, shows, redrives and purges the messages in the broker's dead-letter queue.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use producer::commands::dead_letters::{
    DeadLetterAction, DeadLetterActionResult, DeadLetterTarget, SkipReason, apply_action_with_optional_store,
    purge_resolved_dead_letters,
};
use producer::lineage::{Catalogs, ProjectLineage};
use producer::model::normalize_run_id;
use producer::scheduler::catch_up::{may_have_replaced_dead_letters, record_queued_reports};
use producer::{Context, Definitions};
use serde_json::json;
use shared::broker::{self, DeadLetterSelector};
use shared::dead_letter::{DeadLetter, list_dead_letters};
use shared::protocol::message::Message;

use super::common::options::GlobalOptions;
use crate::output::dead_letters::{DEAD_LETTER_HEADER, format_dead_letter_detail, format_dead_letter_row};
use crate::output::downstream::WithDownstream;
use crate::output::stderr::{print_publish_warning, print_warning};
use crate::output::stdout::{print_json, print_json_lines, print_line};
use crate::output::table::StreamingTable;

const STORE_PROBE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters
    List {
        /// List only the dead letters of this task
        #[arg(long, value_name = "KEY")]
        task: Option<String>,
        /// Maximum number of dead letters to list
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Print a dead letter's error and message
    Show {
        /// Id of the dead letter, from `dlq list`
        id: String,
    },
    /// Republish dead letters to their work queues, unchanged and oldest first
    Redrive(SelectionArgs),
    /// Delete dead letters permanently
    Purge(SelectionArgs),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct SelectionArgs {
    /// Ids of the dead letters, from `dlq list`
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Select all dead letters of this task
    #[arg(long, value_name = "KEY")]
    task: Option<String>,
    /// Select all dead letters
    #[arg(long)]
    all: bool,
}

impl SelectionArgs {
    fn to_target(&self) -> DeadLetterTarget {
        if self.all || self.task.is_some() {
            DeadLetterTarget::Queue { task: self.task.clone() }
        } else {
            DeadLetterTarget::Ids(self.ids.clone())
        }
    }
}

pub async fn execute(command: Command, global: &GlobalOptions) -> Result<()> {
    if let Err(error) = purge_replaced_dead_letters(global).await {
        tracing::debug!("cannot purge the replaced dead letters: {error}");
    }
    match command {
        Command::List { task, limit } => print_list(task, limit.unwrap_or(usize::MAX), global).await,
        Command::Show { id } => print_detail(id, global).await,
        Command::Redrive(selection) => apply_action(DeadLetterAction::Redrive, "redriven", selection, global).await,
        Command::Purge(selection) => apply_action(DeadLetterAction::Purge, "purged", selection, global).await,
    }
}

/// Purges the dead letters whose replacements have ended, as a scheduler would, since none may be running. The `dlq`
/// commands need only the broker, so this is skipped if the store does not respond within `STORE_PROBE_TIMEOUT`.
async fn purge_replaced_dead_letters(global: &GlobalOptions) -> Result<()> {
    let settings = global.load_settings()?;
    if tokio::time::timeout(STORE_PROBE_TIMEOUT, may_have_replaced_dead_letters(&settings)).await?? {
        let context = Context::open(Definitions::load_lenient(&global.config_path)?)?;
        record_queued_reports(&context).await?;
        purge_resolved_dead_letters(&context).await?;
    }
    Ok(())
}

/// `count_label` follows the count in the text output, and is its key in the JSON output.
async fn apply_action(
    action: DeadLetterAction,
    count_label: &str,
    selection: SelectionArgs,
    global: &GlobalOptions,
) -> Result<()> {
    // The connection settings must be valid, but errors in tasks or alerts must not block this command.
    global.load_settings()?;
    let definitions = Definitions::load_lenient(&global.config_path)?;
    let result =
        apply_action_with_optional_store(definitions, action, &selection.to_target(), shared::clock::now()).await?;
    if let Some(task_key) = selection.task.filter(|_| result.message_count == 0) {
        // Not an error, so that a command that was killed just before it exited can be repeated.
        print_no_matches(&format!("No dead letter has the task `{task_key}`"), Some(&task_key), global);
    }
    print_action_notes(&result);
    if global.json {
        print_json(json!({count_label: result.message_count}))?;
    } else {
        print_line(format_args!("{} {count_label}", result.message_count))?;
    }
    let missing_ids = result.skipped.iter().map(|skipped| &skipped.id).join(", ");
    ensure!(result.skipped.is_empty(), "no dead letter has the id {missing_ids}");
    Ok(())
}

fn print_action_notes(result: &DeadLetterActionResult) {
    for id in &result.restored_ids {
        eprintln!("{id} is no longer in the dead-letter queue; its message was republished from the store.");
    }
    for id in &result.obsolete_ids {
        eprintln!("{id} was marked as succeeded or replaced, so its dead letter was purged instead.");
    }
    result.stale_forecast.describe().into_iter().for_each(print_warning);
    if let Some(error) = &result.publish_error {
        print_publish_warning(error);
    }
    if let Some(error) = &result.store_error {
        print_warning(error);
    }
    result.skipped.iter().filter(|skipped| !matches!(skipped.reason, SkipReason::NoDeadLetter)).for_each(print_warning);
}

async fn print_list(task_key: Option<String>, limit: usize, global: &GlobalOptions) -> Result<()> {
    let broker = broker::open(&global.load_settings()?)?;
    let selector = match &task_key {
        Some(key) => DeadLetterSelector::Tasks(Definitions::load_lenient(&global.config_path)?.list_message_keys(key)),
        None => DeadLetterSelector::All,
    };
    let (mut table, mut remaining_count) = (StreamingTable::new(&DEAD_LETTER_HEADER), limit);
    let print_batch = |batch: &[DeadLetter]| -> Result<ControlFlow<()>> {
        let batch = &batch[..batch.len().min(remaining_count)];
        if global.json {
            print_json_lines(batch.iter().map(DeadLetter::to_view))?;
        } else {
            table.add_rows(batch.iter().map(format_dead_letter_row))?;
        }
        remaining_count -= batch.len();
        Ok(if remaining_count == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    let summary = list_dead_letters(&*broker, &selector, print_batch).await?;
    if summary.selected_count == 0 && !global.json {
        print_no_matches("No dead letters", task_key.as_deref(), global);
    }
    table.flush()
}

async fn print_detail(id: String, global: &GlobalOptions) -> Result<()> {
    let broker = broker::open(&global.load_settings()?)?;
    // Broken tasks do not fail this command; they are only missing from the lineage.
    let project = Definitions::load_lenient(&global.config_path)
        .ok()
        .map(|definitions| (ProjectLineage::analyze(&definitions, &Catalogs::new()), definitions));
    let print_batch = |batch: &[DeadLetter]| -> Result<ControlFlow<()>> {
        for dead_letter in batch {
            let downstream =
                project.as_ref().zip(dead_letter.task.as_deref()).map(|((lineage, definitions), task_key)| {
                    lineage.find_downstream(
                        definitions,
                        task_key,
                        Message::decode(&dead_letter.delivery.body).ok().as_ref(),
                    )
                });
            if global.json {
                print_json(WithDownstream { fields: dead_letter.to_view(), downstream })?;
            } else {
                print_line(format_dead_letter_detail(dead_letter, downstream.as_ref()))?;
            }
        }
        Ok(ControlFlow::Continue(()))
    };
    let spellings = normalize_run_id(&id).into_iter().chain([id]).collect();
    let summary = list_dead_letters(&*broker, &DeadLetterSelector::Ids(spellings), print_batch).await?;
    if let Some(error) = summary.describe_missing_ids().filter(|_| summary.selected_count == 0) {
        bail!(error);
    }
    if !global.json {
        eprintln!(
            "`sqlstamp dlq redrive` republishes this message unchanged; after editing the task, use `sqlstamp rerun`."
        );
    }
    Ok(())
}

/// Prints `message`, with a spelling suggestion if `task_key` is not defined. An undefined task is not a validation
/// error, because messages from external publishers can name any task.
fn print_no_matches(message: &str, task_key: Option<&str>, global: &GlobalOptions) {
    let unknown_task_error = task_key.and_then(|task_key| {
        let definitions = Definitions::load_lenient(&global.config_path).ok()?;
        let is_unknown = definitions.is_removed(task_key) && definitions.tasks().next().is_some();
        is_unknown.then(|| definitions.build_unknown_task_error(task_key))
    });
    match unknown_task_error {
        Some(error) => eprintln!("{message}: {error}"),
        None => eprintln!("{message}."),
    }
}
