//! The `--listen` option of long-running commands, and the HTTP servers that it starts.

use anyhow::Result;
use console::ConsoleServer;
use producer::{Context, queries};
use shared::error::ValidationError;
use shared::health::{self, HealthMonitor};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// The server runs until this is dropped.
pub type ServerHandle = AbortOnDropHandle<()>;

#[derive(clap::Args)]
pub struct HealthListenOptions {
    /// Address on which to serve /healthz, /readyz and /metrics, such as 127.0.0.1:9090
    #[arg(long = "listen", value_name = "ADDR", value_parser = parse_listen_address)]
    address: Option<String>,
}

impl HealthListenOptions {
    pub async fn start_server(&self, monitor: HealthMonitor) -> Result<ServerHandle> {
        start_health_server(self.address.as_deref(), monitor).await
    }
}

#[derive(clap::Args)]
pub struct ConsoleListenOptions {
    /// Address on which to serve the console, the API, /healthz, /readyz and /metrics. A non-loopback address requires
    /// SQLSTAMP_TOKEN [default: 127.0.0.1:7867, or a free port]
    #[arg(long = "listen", value_name = "ADDR", value_parser = parse_listen_address)]
    address: Option<String>,
}

impl ConsoleListenOptions {
    /// Starts the console. If `is_short_lived`, it listens only if `--listen` was given.
    pub async fn start_server(
        &self,
        context: &Context,
        shutdown: &CancellationToken,
        is_short_lived: bool,
    ) -> Result<ServerHandle> {
        let monitor = queries::health::build_health_monitor(context, shutdown.clone())?;
        if is_short_lived && self.address.is_none() {
            return start_health_server(None, monitor).await;
        }
        let server = ConsoleServer::bind(self.address.as_deref(), context.clone()).await?;
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            drop(tokio::join!(server.serve(monitor.build_router()), monitor.run_depth_export_loop()));
        })))
    }
}

/// If `address` is `None`, `monitor` only exports queue depths to the OpenTelemetry collector.
async fn start_health_server(address: Option<&str>, monitor: HealthMonitor) -> Result<ServerHandle> {
    let listener = match address {
        Some(address) => Some(health::bind_listener(address).await?),
        None => None,
    };
    Ok(AbortOnDropHandle::new(tokio::spawn(async move { monitor.serve(listener).await })))
}

fn parse_listen_address(text: &str) -> Result<String, ValidationError> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        _ => Err(ValidationError::new(
            "expected a host and a port, such as 127.0.0.1:9090, or 0.0.0.0:9090 for every interface",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listen_address_needs_a_host_and_a_port() {
        for address in ["127.0.0.1:9090", "localhost:0", "[::1]:80"] {
            assert!(parse_listen_address(address).is_ok(), "{address}");
        }
        for address in ["9090", ":9090", "localhost", "localhost:65536"] {
            assert!(parse_listen_address(address).is_err(), "{address}");
        }
    }
}
