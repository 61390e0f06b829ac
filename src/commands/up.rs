//! `sqlstamp up`: runs the scheduler, the console and one worker per work queue in a single process.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use producer::{Context, Scheduler, SchedulingMode};
use shared::broker::QueueName;
use tokio_util::sync::CancellationToken;
use worker::Worker;

use super::common::listen::ConsoleListenOptions;
use super::common::options::{GlobalOptions, WorkerOptions};
use super::common::preflight::check_embedded_store_and_queue;
use super::common::signals::ShutdownSignals;

/// How often reloaded definitions are checked for queue names that have no worker yet.
const QUEUE_NAME_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    worker_options: WorkerOptions,
    /// Do not create scheduled runs; exit when all stored runs have been executed and their results recorded
    #[arg(long)]
    until_idle: bool,
    #[command(flatten)]
    listen: ConsoleListenOptions,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let signals = ShutdownSignals::install_handlers()?;
    let context = global.open_context_without_store()?;
    check_embedded_store_and_queue(&context).await?;
    let mode = if args.until_idle { SchedulingMode::StoredRunsOnly } else { SchedulingMode::Cron };
    let scheduler = Scheduler::new(context.clone(), mode);
    let _server = args.listen.start_server(&context, &signals.shutdown, args.until_idle).await?;

    // The scheduler stops after the workers, so that it records the reports they send while shutting down.
    let workers_stopped = CancellationToken::new();
    let workers = async {
        let _guard = workers_stopped.drop_guard_ref();
        let options = args.worker_options.to_consumer_options(QueueName::default(), args.until_idle);
        let base_worker = Worker::new(&context.definitions().settings, context.broker()?.clone(), options);
        loop {
            run_workers(&base_worker, &context, &signals).await;
            if signals.shutdown.is_cancelled() || scheduler.is_idle().await {
                return Ok(());
            }
        }
    };
    tokio::try_join!(workers, scheduler.run(&workers_stopped))?;
    Ok(())
}

/// Runs a copy of `base_worker` for the default queue and each queue that a task names, until all have exited.
async fn run_workers(base_worker: &Worker, context: &Context, signals: &ShutdownSignals) {
    let (mut started_queues, mut workers) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for queue_name in context.definitions().tasks().map(|task| &task.queue_name).chain([&QueueName::default()]) {
            if started_queues.insert(queue_name.clone()) {
                let worker = base_worker.for_queue(queue_name.clone());
                workers.push(async move { worker.run(&signals.shutdown, &signals.force_shutdown).await });
            }
        }
        if let Ok(None) = tokio::time::timeout(QUEUE_NAME_POLL_INTERVAL, workers.next()).await {
            return;
        }
    }
}
