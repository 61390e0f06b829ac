//! `sqlstamp worker`: consumes runs from one work queue and executes them.

use anyhow::Result;
use shared::broker::{self, QueueName};
use shared::health::HealthMonitor;
use worker::Worker;

use super::common::listen::HealthListenOptions;
use super::common::options::{GlobalOptions, WorkerOptions};
use super::common::preflight::check_embedded_queue;
use super::common::signals::ShutdownSignals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    worker_options: WorkerOptions,
    /// Name of the work queue to consume, as in a task's `queue` setting
    #[arg(long = "queue", value_name = "NAME", default_value = "default", value_parser = QueueName::new)]
    queue_name: QueueName,
    /// Exit when no run is queued, delayed or running
    #[arg(long)]
    until_idle: bool,
    #[command(flatten)]
    listen: HealthListenOptions,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let signals = ShutdownSignals::install_handlers()?;
    let settings = global.load_settings()?;
    let broker = broker::open(&settings)?;
    check_embedded_queue(&settings, &*broker).await?;
    let options = args.worker_options.to_consumer_options(args.queue_name.clone(), args.until_idle);
    let worker = Worker::new(&settings, broker.clone(), options);
    let monitor = HealthMonitor::new(&settings.name, broker, signals.shutdown.clone())
        .with_disk_check(settings.broker.is_none().then(|| settings.state_directory()))
        .with_queue_names(move || vec![args.queue_name.clone()]);
    let _server = args.listen.start_server(monitor).await?;
    worker.run(&signals.shutdown, &signals.force_shutdown).await;
    Ok(())
}
