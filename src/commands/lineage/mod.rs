//! `sqlstamp lineage`: prints the source columns of each column that tasks or a script write.

mod args;
mod catalog;
mod script;
mod tasks;

use anyhow::{Result, ensure};
pub use args::Args;
use shared::error::ValidationError;

use super::common::options::GlobalOptions;
use crate::output::lineage::LineageFormat;

pub async fn execute(mut args: Args, global: &GlobalOptions) -> Result<()> {
    if global.json {
        if matches!(args.format, LineageFormat::Dot | LineageFormat::Mermaid) {
            return Err(ValidationError::new("--json cannot be combined with --format dot or --format mermaid").into());
        }
        args.format = LineageFormat::Json;
    }
    let is_complete = if args.has_script_options() {
        script::print_script_lineage(&args, global).await?
    } else {
        tasks::print_task_lineage(&args, global).await?
    };
    ensure!(is_complete, "the lineage is incomplete");
    Ok(())
}
