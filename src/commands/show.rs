//! `sqlstamp show`: prints one run in detail.

use anyhow::Result;
use console::dto;
use producer::model::RunState;
use producer::queries::lineage::get_project_lineage;
use producer::queries::runs::get_run;

use super::common::options::GlobalOptions;
use crate::output::downstream::WithDownstream;
use crate::output::runs::print_run_detail;
use crate::output::stdout::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Id of the run
    #[arg(value_name = "ID")]
    run_id: String,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let context = global.open_context().await?;
    let (detail, definitions) = (get_run(&context, &args.run_id).await?, context.definitions());
    let task_key = &detail.run.task;
    let downstream = if detail.run.state == RunState::Dead {
        Some(get_project_lineage(&context).await?.find_downstream(&definitions, task_key, detail.message.as_ref()))
    } else {
        None
    };
    if global.json {
        print_json(WithDownstream { fields: dto::RunDetail::from(&detail), downstream })
    } else {
        print_run_detail(&detail, downstream.as_ref(), definitions.get_time_zone(task_key))
    }
}
