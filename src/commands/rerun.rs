//! `sqlstamp rerun`: creates new runs from the current task definitions, at the scheduled times of existing runs.

use anyhow::{Result, ensure};
use producer::commands::rerun::rerun_runs;
use producer::commands::rerun_downstream::{RerunPlan, plan_downstream_rerun, plan_stale_rerun, submit_rerun_plan};
use serde_json::json;
use shared::clock::now;
use shared::error::ValidationError;

use super::common::options::{GlobalOptions, ParamOptions};
use super::common::submitted_runs::{WaitOptions, report_submitted_runs};
use crate::output::stdout::print_json_lines;
use crate::output::table::print_table;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("repair").args(["downstream", "stale"])))]
pub struct Args {
    /// Ids of finished runs
    #[arg(value_name = "ID", required_unless_present = "stale", conflicts_with_all = ["stale", "task"])]
    run_ids: Vec<String>,
    /// Also rerun the runs that depend on these, each once its own dependencies have succeeded
    #[arg(long)]
    downstream: bool,
    /// Rerun every stale run, each once its own dependencies have succeeded
    #[arg(long)]
    stale: bool,
    /// With --stale, rerun only the tasks that match this pattern; may be repeated
    #[arg(long, value_name = "GLOB", requires = "stale")]
    task: Vec<String>,
    /// List the tasks and scheduled times that --downstream or --stale would rerun, without creating runs
    #[arg(long, requires = "repair", conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    params: ParamOptions,
    #[command(flatten)]
    wait_options: WaitOptions,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let (context, params) = (global.open_context().await?, args.params.to_params());
    let plan = if args.stale {
        ensure!(
            params.is_empty(),
            ValidationError("--stale keeps each run's parameters, so it takes no --param".into())
        );
        plan_stale_rerun(&context, &args.task, now()).await?
    } else if args.downstream {
        plan_downstream_rerun(&context, &args.run_ids, &params, now()).await?
    } else {
        let submitted = rerun_runs(&context, &args.run_ids, &params, now()).await?;
        return report_submitted_runs(&context, submitted, &args.wait_options, global).await;
    };
    if args.stale && !plan.repair.iter_runs().any(|(_, run)| run.is_in_repair()) {
        eprintln!("No stale run needs a rerun.");
    }
    if args.dry_run {
        return print_plan(&plan, global);
    }
    let submitted = submit_rerun_plan(&context, &plan, now()).await?;
    report_submitted_runs(&context, submitted, &args.wait_options, global).await
}

fn print_plan(plan: &RerunPlan, global: &GlobalOptions) -> Result<()> {
    let runs = plan.repair.iter_runs().filter(|(_, run)| run.is_in_repair());
    let runs = runs.map(|(task_plan, run)| (&task_plan.task.key, run.scheduled_for));
    if global.json {
        print_json_lines(runs.map(|(task, time)| json!({"task": task, "scheduled_for": time})))
    } else {
        print_table(&["TASK", "SCHEDULED FOR"], runs.map(|(task, time)| vec![task.clone(), time.to_string()]))
    }
}
