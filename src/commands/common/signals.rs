//! Converts SIGTERM and SIGINT into cancellation tokens.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct ShutdownSignals {
    /// Cancelled by the first signal: stop accepting work, and finish the work in progress.
    pub shutdown: CancellationToken,
    /// Cancelled by the second signal: abort the work in progress.
    pub force_shutdown: CancellationToken,
}

impl ShutdownSignals {
    pub fn install_handlers() -> Result<Self> {
        let (mut sigterm, mut sigint) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let signals = Self::default();
        let stages = [
            (signals.shutdown.clone(), "stopping"),
            (signals.force_shutdown.clone(), "cancelling the runs in progress"),
        ];
        tokio::spawn(async move {
            for (token, log_message) in stages {
                tokio::select! {
                    _ = sigterm.recv() => {}
                    _ = sigint.recv() => {}
                }
                tracing::info!("{log_message}");
                token.cancel();
            }
        });
        Ok(signals)
    }
}
