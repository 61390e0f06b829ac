//! `sqlstamp scheduler`: runs the scheduler and the console until a shutdown signal.

use anyhow::Result;
use producer::{Scheduler, SchedulingMode};

use super::common::listen::ConsoleListenOptions;
use super::common::options::GlobalOptions;
use super::common::preflight::check_embedded_store_and_queue;
use super::common::signals::ShutdownSignals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    listen: ConsoleListenOptions,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let signals = ShutdownSignals::install_handlers()?;
    let context = global.open_context_without_store()?;
    check_embedded_store_and_queue(&context).await?;
    let _server = args.listen.start_server(&context, &signals.shutdown, false).await?;
    let scheduler = Scheduler::new(context, SchedulingMode::Cron);
    signals.force_shutdown.run_until_cancelled(scheduler.run(&signals.shutdown)).await.transpose()?;
    Ok(())
}
