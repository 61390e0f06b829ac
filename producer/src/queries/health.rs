//! The liveness of schedulers, and the readiness checks of this process.

use jiff::Timestamp;
use shared::health::HealthMonitor;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::error::Result;

/// Returns true if the report consumer of any scheduler has a recent heartbeat.
pub async fn is_scheduler_running(context: &Context, now: Timestamp) -> Result<bool> {
    context.store().begin_read().await?.has_live_report_consumer(now).await
}

/// Builds a monitor that is ready while the broker and the store accept writes, until `shutdown`. It exports the depths of
/// the queues in the current definitions.
pub fn build_health_monitor(context: &Context, shutdown: CancellationToken) -> Result<HealthMonitor> {
    let (queues_context, store_context) = (context.clone(), context.clone());
    let list_queue_names = move || Vec::from_iter(queues_context.definitions().queue_names());
    let check_store = move || {
        let context = store_context.clone();
        async move { is_scheduler_running(&context, shared::clock::now()).await.map(drop) }
    };
    let writer_context = context.clone();
    let check_write_lock = move || {
        let context = writer_context.clone();
        async move { context.store().begin_non_durable().await.map(drop) }
    };
    let settings = &context.definitions().settings;
    let uses_disk = settings.broker.is_none() || settings.store.is_none();
    Ok(HealthMonitor::new(&settings.name, context.broker()?.clone(), shutdown)
        .with_queue_names(list_queue_names)
        .with_check("store", "cannot reach the store", check_store)
        .with_check(
            "store",
            "cannot write to the store: it is locked by another process, or read-only",
            check_write_lock,
        )
        .with_disk_check(uses_disk.then(|| settings.state_directory())))
}
