//! The HTTP endpoints `/healthz`, `/readyz` and `/metrics`.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use itertools::Itertools;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::broker::{Broker, Queue, QueueName, read_queue_depths};
use crate::telemetry::LogRateLimiter;
use crate::telemetry::metrics::{self, DepthSnapshot};

/// A broker or store that does not respond within this time counts as unavailable.
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
/// How long results are cached. The endpoints are unauthenticated, so this limits the load that callers can cause.
const CACHE_TTL: Duration = Duration::from_secs(1);
const DEPTH_EXPORT_INTERVAL: Duration = Duration::from_secs(15);
/// More than a typical transaction writes. SQLite reuses its WAL file, so a small write can succeed on a full disk.
const DISK_PROBE_BYTES: usize = 128 << 10;

#[derive(Clone)]
struct ReadinessCheck {
    /// Of the failed checks of one service, only the first is reported.
    service: &'static str,
    /// The response if the check fails. The endpoint is unauthenticated, so the error itself is only logged.
    failure_text: &'static str,
    run: Arc<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>,
}

/// Checks the services that a process depends on, and measures queue depths.
#[derive(Clone)]
pub struct HealthMonitor {
    project: Arc<str>,
    broker: Arc<dyn Broker>,
    shutdown: CancellationToken,
    list_queue_names: Arc<dyn Fn() -> Vec<QueueName> + Send + Sync>,
    checks: Vec<ReadinessCheck>,
    state: Arc<MonitorState>,
}

#[derive(Default)]
struct MonitorState {
    /// The time of the last readiness check, and the `failure_text` of each check that failed.
    readiness: Mutex<Option<(Instant, Vec<&'static str>)>>,
    depths_updated_at: Mutex<Option<Instant>>,
    log_limiter: LogRateLimiter,
}

/// Binds the address of `--listen`, and logs the resulting local address.
pub async fn bind_listener(address: &str) -> io::Result<TcpListener> {
    let add_context = |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(add_context)?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    Ok(listener)
}

impl HealthMonitor {
    /// Creates a monitor that is ready while `broker` responds and accepts writes, and `shutdown` is not cancelled.
    pub fn new(project: &str, broker: Arc<dyn Broker>, shutdown: CancellationToken) -> Self {
        let monitor = Self {
            project: project.into(),
            broker: broker.clone(),
            shutdown,
            list_queue_names: Arc::new(|| vec![QueueName::default()]),
            checks: Vec::new(),
            state: Arc::default(),
        };
        let writer = broker.clone();
        monitor
            .with_check("broker", "cannot reach the broker", move || {
                let broker = broker.clone();
                async move { broker.get_depth(&Queue::DeadLetter).await.map(drop) }
            })
            .with_check(
                "broker",
                "cannot write to the broker: it is locked, or has raised a resource alarm",
                move || {
                    let broker = writer.clone();
                    async move { broker.check_writable().await }
                },
            )
    }

    /// Adds a check that the disk of `state_directory` has free space. `None` adds no check.
    pub fn with_disk_check(self, state_directory: Option<PathBuf>) -> Self {
        let Some(directory) = state_directory else { return self };
        self.with_check("disk", "cannot write to the state directory: the disk is full or read-only", move || {
            let directory = directory.clone();
            async move { tokio::task::spawn_blocking(move || probe_disk(&directory)).await? }
        })
    }

    /// Measures the depths of the queues that `list_queue_names` returns, instead of the default queue.
    pub fn with_queue_names(self, list_queue_names: impl Fn() -> Vec<QueueName> + Send + Sync + 'static) -> Self {
        Self { list_queue_names: Arc::new(list_queue_names), ..self }
    }

    /// Adds a check of `service`, which must succeed for the process to be ready.
    pub fn with_check<F, E>(
        mut self,
        service: &'static str,
        failure_text: &'static str,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let run = Arc::new(move || check().map_err(|error| format!("{error:#}")).boxed());
        self.checks.push(ReadinessCheck { service, failure_text, run });
        self
    }

    pub fn build_router(&self) -> Router {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(get_readiness))
            .route("/metrics", get(get_metrics))
            .with_state(self.clone())
    }

    /// Serves the endpoints on `listener`, if there is one, and runs [`Self::run_depth_export_loop`]. Never returns.
    pub async fn serve(&self, listener: Option<TcpListener>) {
        let export_loop = self.run_depth_export_loop();
        match listener {
            Some(listener) => drop(tokio::join!(axum::serve(listener, self.build_router()).into_future(), export_loop)),
            None => export_loop.await,
        }
    }

    /// Updates the depth gauges periodically if metrics are pushed over OTLP, where no scrape does so. Never returns.
    pub async fn run_depth_export_loop(&self) {
        while metrics::is_otlp_enabled() {
            drop(self.update_depth_gauges().await);
            tokio::time::sleep(DEPTH_EXPORT_INTERVAL).await;
        }
        std::future::pending().await
    }

    async fn list_failed_checks(&self) -> Vec<&'static str> {
        let mut cached = self.state.readiness.lock().await;
        if let Some((_, failed)) = cached.as_ref().filter(|(checked_at, _)| checked_at.elapsed() < CACHE_TTL) {
            return failed.clone();
        }
        let errors = join_all(self.checks.iter().map(run_check).collect_vec()).await;
        let failures = self.checks.iter().zip(errors).filter_map(|(check, result)| Some((check, result.err()?)));
        let mut failed = Vec::new();
        for (check, error) in failures.unique_by(|(check, _)| check.service) {
            if self.state.log_limiter.try_acquire(check.failure_text).is_some() {
                tracing::warn!(error, "not ready: {}", check.failure_text);
            }
            failed.push(check.failure_text);
        }
        *cached = Some((Instant::now(), failed.clone()));
        failed
    }

    /// The returned guard prevents another update while the caller reads the gauges.
    async fn update_depth_gauges(&self) -> MutexGuard<'_, Option<Instant>> {
        let mut updated_at = self.state.depths_updated_at.lock().await;
        if updated_at.is_some_and(|updated_at| updated_at.elapsed() < CACHE_TTL) {
            return updated_at;
        }
        let mut queues = vec![Queue::Reports, Queue::DeadLetter];
        for name in (self.list_queue_names)() {
            queues.extend([Queue::Work(name.clone()), Queue::Quarantine(name)]);
        }
        let mut snapshot = DepthSnapshot::default();
        for (queue, depth) in read_queue_depths(&*self.broker, queues, CHECK_TIMEOUT).await {
            match (queue, depth) {
                (Queue::DeadLetter, Ok(depth)) => snapshot.dead_letter_count = Some(depth.total()),
                (queue, Ok(depth)) => {
                    let counts = [("ready", depth.ready), ("delayed", depth.delayed), ("held", depth.unacknowledged)];
                    snapshot.queues.push((queue.format_name(&self.project), counts));
                }
                (_, Err(_)) => {}
            }
        }
        metrics::set_depths(snapshot);
        *updated_at = Some(Instant::now());
        updated_at
    }
}

async fn run_check(check: &ReadinessCheck) -> Result<(), String> {
    timeout(CHECK_TIMEOUT, (check.run)()).await.unwrap_or_else(|_| Err(format!("no response within {CHECK_TIMEOUT:?}")))
}

fn probe_disk(directory: &Path) -> io::Result<()> {
    let path = directory.join(format!("disk-probe-{}", std::process::id()));
    std::fs::write(&path, vec![0; DISK_PROBE_BYTES]).and(std::fs::remove_file(&path))
}

async fn get_readiness(State(monitor): State<HealthMonitor>) -> (StatusCode, String) {
    if monitor.shutdown.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into());
    }
    match &monitor.list_failed_checks().await[..] {
        [] => (StatusCode::OK, "ready\n".into()),
        failed => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", failed.join("; "))),
    }
}

async fn get_metrics(State(monitor): State<HealthMonitor>) -> impl IntoResponse {
    let _guard = monitor.update_depth_gauges().await;
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::encode_prometheus_text())
}
