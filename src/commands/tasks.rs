//! `sqlstamp tasks`: lists tasks with their state, schedule and run counts.

use anyhow::Result;
use console::dto;
use producer::queries::tasks::{TaskState, TaskStatus, add_dependency_descriptions, list_tasks};

use super::common::options::GlobalOptions;
use crate::output::dependencies::print_dependencies;
use crate::output::format::{format_local_time, format_optional};
use crate::output::stderr::print_warning;
use crate::output::stdout::print_json_lines;
use crate::output::table::{Row, print_table};

pub async fn execute(global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    let mut statuses = list_tasks(&context, None, 1, shared::clock::now()).await?;
    statuses.retain(|status| status.state() != TaskState::Undefined || status.orphaned_run_count() > 0);
    add_dependency_descriptions(&context, statuses.iter_mut());
    for error in context.definitions().errors() {
        print_warning(error);
    }
    for status in statuses.iter().filter(|status| status.orphaned_run_count() > 0) {
        let (run_count, task_key) = (status.orphaned_run_count(), &status.key);
        print_warning(format_args!(
            "{run_count} runs wait for the task `{task_key}`, which is no longer defined; if it was renamed, set `renamed_from`"
        ));
    }
    for (status, task) in statuses.iter().filter_map(|status| Some((status, status.task.as_deref()?))) {
        task.format_rename_hint().into_iter().for_each(print_warning);
        if let Some(time) = status.cursor_ahead_until {
            let (key, time) = (&task.key, format_local_time(time, &task.time_zone));
            print_warning(format_args!(
                "the task `{key}` was fired up to {time}, ahead of the clock; if this clock is right, run `sqlstamp rewind {key}`"
            ));
        }
    }
    if let stale_count @ 1.. = statuses.iter().map(|status| status.stale_count).sum::<i64>() {
        print_warning(format_args!("stale runs: {stale_count}; repair them with `sqlstamp rerun --stale`"));
    }
    if global.json {
        return print_json_lines(statuses.iter().map(dto::TaskStatus::from));
    }
    print_table(&["TASK", "STATE", "SCHEDULE", "NEXT", "LAST RUN", "RUNS"], statuses.iter().map(format_task_row))?;
    print_dependencies(statuses.iter().map(|status| (&*status.key, &*status.dependency_descriptions)))
}

fn format_task_row(status: &TaskStatus) -> Row {
    let task = status.task.as_deref();
    vec![
        status.key.clone(),
        status.state().to_string(),
        format_optional(task.map(|task| task.describe_schedule())),
        format_optional(task.zip(status.next_fire_time).map(|(task, time)| format_local_time(time, &task.time_zone))),
        format_optional(status.recent_runs.first().map(|run| run.state)),
        match status.stale_count {
            0 => status.counts.to_string(),
            stale_count => format!("{} ({stale_count} stale)", status.counts),
        },
    ]
}
