//! Startup checks of the embedded queue and store. Long-running commands retry an unavailable server indefinitely, but
//! exit if they cannot open a local file, because retrying would not help.

use anyhow::Result;
use producer::{Context, queries};
use shared::broker::{Broker, Queue};
use shared::config::Settings;

/// Opens the embedded queue, if `settings` uses it.
pub async fn check_embedded_queue(settings: &Settings, broker: &dyn Broker) -> Result<()> {
    if settings.broker.is_none() {
        broker.get_depth(&Queue::CancelRequests).await?;
    }
    Ok(())
}

/// Opens the embedded store and the embedded queue, if the settings use them.
pub async fn check_embedded_store_and_queue(context: &Context) -> Result<()> {
    let settings = &context.definitions().settings;
    if settings.store.is_none() {
        queries::health::is_scheduler_running(context, shared::clock::now()).await?;
    }
    check_embedded_queue(settings, &**context.broker()?).await
}
