//! `sqlstamp check`: reports all errors in the project, and prints each task's delivery guarantee.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use producer::Definitions;
use producer::check::{CheckReport, CheckedTask, check_connections, check_project};
use producer::engine::task_history::check_former_keys;
use producer::lineage::depends_on_past;
use serde_json::{Value, json};
use shared::error::ValidationError;
use worker::Executor;

use super::common::options::GlobalOptions;
use crate::output::dependencies::print_dependencies;
use crate::output::stderr::print_warning;
use crate::output::stdout::print_json_lines;
use crate::output::table::print_table;

#[derive(clap::Args)]
pub struct Args {
    /// Also connect to the broker, the store and each datasource, and verify that receipts can be written
    #[arg(long)]
    connect: bool,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let definitions = Definitions::load_lenient(&global.config_path)?;
    let mut report = check_project(&definitions, shared::clock::now());
    report.errors.extend(console::validate_config(&definitions.settings).err());
    if args.connect || definitions.settings.store.is_none() {
        report.warnings.extend(check_former_keys(&definitions).await);
    }
    print_tasks(&report.valid_tasks, global)?;
    for warning in &report.warnings {
        print_warning(warning);
    }
    ValidationError::ensure_none(std::mem::take(&mut report.errors))?;
    if args.connect {
        check_all_connections(&definitions, &report).await?;
    }
    eprintln!("{} is valid.", global.config_path.display());
    Ok(())
}

/// Connects to every datasource, the broker and the store. The error lists all failures, one per line.
async fn check_all_connections(definitions: &Definitions, report: &CheckReport) -> Result<()> {
    let written_datasources = report.list_written_datasources();
    let executor = Executor::new(&definitions.settings);
    let names = definitions.settings.datasources.keys();
    let results =
        join_all(names.map(|name| executor.check_datasource(name, written_datasources.contains(&**name)))).await;
    let mut failures: Vec<String> =
        results.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
    if failures.is_empty() {
        let dated_tasks = report.valid_tasks.iter().filter(|checked| checked.sample_message.timezone.is_some());
        for CheckedTask { task, sample_message, .. } in dated_tasks {
            let result =
                executor.check_session_dates(sample_message, &task.sample_run_times(shared::clock::now())).await;
            failures.extend(result.err().map(|error| task.build_error(error).0));
        }
    }
    failures.extend(check_connections(definitions).await.iter().map(ToString::to_string));
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

fn print_tasks(tasks: &[CheckedTask], global: &GlobalOptions) -> Result<()> {
    if global.json {
        return print_json_lines(tasks.iter().map(to_json));
    }
    if tasks.is_empty() {
        return Ok(());
    }
    let rows = tasks.iter().map(|CheckedTask { task, guarantee, .. }| {
        vec![task.key.clone(), task.datasource.clone(), task.describe_schedule(), guarantee.to_string()]
    });
    print_table(&["TASK", "DATASOURCE", "SCHEDULE", "GUARANTEE"], rows)?;
    print_dependencies(tasks.iter().map(|checked| (&*checked.task.key, &*checked.dependency_descriptions)))
}

fn to_json(CheckedTask { task, guarantee, dependency_descriptions, .. }: &CheckedTask) -> Value {
    let mut object = json!({"task": task.key, "datasource": task.datasource, "guarantee": guarantee.to_string()});
    if !dependency_descriptions.is_empty() {
        object["waits_for"] = json!(dependency_descriptions);
        object["depends_on_past"] = json!(depends_on_past(task));
    }
    object
}
