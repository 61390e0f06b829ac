//! Export of spans and metrics over OTLP, configured by the `OTEL_*` variables. Exporters run on their own threads, and
//! drop what they cannot send.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider, SpanData};
use tokio::sync::Semaphore;

use super::rate_limiter::LogRateLimiter;
use super::trace_id::OverridableIdGenerator;
use crate::config::secret::register_for_redaction;
use crate::error::{ValidationError, format_error_chain};

const SERVICE_NAME: &str = "sqlstamp";
/// Large enough for the spans of several group commits, each of which ends all of its spans at once.
const DEFAULT_SPAN_QUEUE_SIZE: usize = 8192;
const DEFAULT_EXPORT_TIMEOUT_MILLIS: u64 = 10_000;
/// The flush timeout if the last export failed.
const FAILING_FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

static TRACES: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();
static METRICS: OnceLock<(SdkMeterProvider, Meter)> = OnceLock::new();
static SPAN_EXPORT: ExportStatus = ExportStatus::new("spans");
static METRIC_EXPORT: ExportStatus = ExportStatus::new("metrics");

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error(transparent)]
    Validation(#[from] ValidationError),
    #[error(transparent)]
    HttpClient(#[from] reqwest::Error),
    #[error(transparent)]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("the thread that builds the HTTP client panicked")]
    ThreadPanic,
}

pub fn get_tracer() -> Option<&'static SdkTracer> {
    TRACES.get().map(|(_, tracer)| tracer)
}

pub fn get_meter() -> Option<&'static Meter> {
    METRICS.get().map(|(_, meter)| meter)
}

/// Starts the enabled exporters. An invalid configuration disables the exporter with a warning, and is not fatal.
pub fn init() {
    let resource = LazyLock::new(build_resource);
    let (traces, metrics) = (SignalConfig("TRACES"), SignalConfig("METRICS"));
    let traces_result = traces.is_enabled().then(|| init_traces(&traces, resource.clone()));
    let metrics_result = metrics.is_enabled().then(|| init_metrics(&metrics, resource.clone()));
    for (signal_name, result) in [("spans", traces_result), ("metrics", metrics_result)] {
        if let Some(Err(error)) = result {
            tracing::warn!(error = format_error_chain(&error), "{signal_name} will not be exported");
        }
    }
}

pub async fn flush(timeout: Duration) {
    tokio::join!(
        SPAN_EXPORT.flush(timeout, TRACES.get().map(|(provider, _)| || provider.force_flush())),
        METRIC_EXPORT.flush(timeout, METRICS.get().map(|(provider, _)| || provider.force_flush())),
    );
}

fn init_traces(config: &SignalConfig, resource: Resource) -> Result<(), SetupError> {
    let builder = SpanExporter::builder();
    let exporter = match config.build_transport()? {
        Transport::Http(client) => builder.with_http().with_http_client(client).build(),
        Transport::Grpc(None) => builder.with_tonic().build(),
        Transport::Grpc(Some(tls_config)) => builder.with_tonic().with_tls_config(*tls_config).build(),
    }?;
    let mut batch_config = BatchConfigBuilder::default();
    if read_variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batch_config = batch_config.with_max_queue_size(DEFAULT_SPAN_QUEUE_SIZE);
    }
    let processor = BatchSpanProcessor::builder(MonitoredExporter(exporter)).with_batch_config(batch_config.build());
    let provider = SdkTracerProvider::builder()
        .with_resource(resource)
        .with_id_generator(OverridableIdGenerator)
        .with_span_processor(processor.build())
        .build();
    TRACES.get_or_init(|| (provider.clone(), provider.tracer(SERVICE_NAME)));
    Ok(())
}

fn init_metrics(config: &SignalConfig, resource: Resource) -> Result<(), SetupError> {
    let builder = MetricExporter::builder();
    let exporter = match config.build_transport()? {
        Transport::Http(client) => builder.with_http().with_http_client(client).build(),
        Transport::Grpc(None) => builder.with_tonic().build(),
        Transport::Grpc(Some(tls_config)) => builder.with_tonic().with_tls_config(*tls_config).build(),
    }?;
    let provider =
        SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(MonitoredExporter(exporter)).build();
    METRICS.get_or_init(|| (provider.clone(), provider.meter(SERVICE_NAME)));
    Ok(())
}

fn build_resource() -> Resource {
    let configured = EnvResourceDetector::new().detect();
    let defaults = [
        KeyValue::new("service.name", SERVICE_NAME),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        // Without an instance id, the counters of two workers would overwrite each other.
        KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
        KeyValue::new("host.name", gethostname::gethostname().to_string_lossy().into_owned()),
    ];
    let service_name = read_variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    let applicable_defaults = defaults.into_iter().filter(|default| configured.get_ref(&default.key).is_none());
    Resource::builder().with_attributes(applicable_defaults).with_attributes(service_name).build()
}

/// Reads an environment variable. As the OpenTelemetry specification requires, an empty value counts as unset.
fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The exporter settings of one signal. The field is `TRACES` or `METRICS`, as in the variable names.
struct SignalConfig(&'static str);

enum Transport {
    Http(reqwest::blocking::Client),
    Grpc(Option<Box<ClientTlsConfig>>),
}

impl SignalConfig {
    /// Reads `OTEL_EXPORTER_OTLP_{signal}_{name}`, or else `OTEL_EXPORTER_OTLP_{name}`.
    fn read_setting(&self, name: &str) -> Option<String> {
        read_variable(&format!("OTEL_EXPORTER_OTLP_{}_{name}", self.0))
            .or_else(|| read_variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    /// Reads the file whose path is the value of the setting `name`.
    fn read_pem_file(&self, name: &str) -> Result<Option<String>, ValidationError> {
        self.read_setting(name).map(|path| crate::text::read_file(path.as_ref())).transpose()
    }

    fn is_enabled(&self) -> bool {
        let is_requested = match read_variable(&format!("OTEL_{}_EXPORTER", self.0)) {
            Some(exporters) => exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")),
            None => self.read_setting("ENDPOINT").is_some(),
        };
        is_requested && !read_variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Applies the TLS variables, which the exporters ignore. The exporters read the other variables themselves.
    fn build_transport(&self) -> Result<Transport, SetupError> {
        for header in self.read_setting("HEADERS").unwrap_or_default().split(',') {
            register_for_redaction(header.split_once('=').unwrap_or_default().1.trim());
        }
        if let Some(name) = self.read_setting("COMPRESSION")
            && !matches!(&*name.to_ascii_lowercase(), "gzip" | "none")
        {
            tracing::warn!("the OTLP compression `{name}` is not supported, and is ignored; use gzip or none");
        }
        let ca_certificates = self.read_pem_file("CERTIFICATE")?.unwrap_or_else(crate::tls::root_certificates_pem);
        let client_identity = self.read_pem_file("CLIENT_CERTIFICATE")?.zip(self.read_pem_file("CLIENT_KEY")?);
        match self.read_setting("PROTOCOL").map(|protocol| protocol.to_ascii_lowercase()).as_deref() {
            Some("grpc") if self.read_setting("ENDPOINT").is_none_or(|url| url.starts_with("http://")) => {
                Ok(Transport::Grpc(None))
            }
            Some("grpc") => {
                let mut tls_config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca_certificates));
                if let Some((certificate, key)) = client_identity {
                    tls_config = tls_config.identity(Identity::from_pem(certificate, key));
                }
                Ok(Transport::Grpc(Some(Box::new(tls_config))))
            }
            // A collector that accepts OTLP as JSON also accepts protobuf at the same URL.
            None | Some("http/protobuf" | "http/json") => {
                let timeout_millis = self.read_setting("TIMEOUT").and_then(|millis| millis.parse().ok());
                let mut builder = reqwest::blocking::Client::builder()
                    .timeout(Duration::from_millis(timeout_millis.unwrap_or(DEFAULT_EXPORT_TIMEOUT_MILLIS)))
                    .tls_certs_only(reqwest::Certificate::from_pem_bundle(ca_certificates.as_bytes())?);
                if let Some((certificate, key)) = client_identity {
                    builder =
                        builder.identity(reqwest::Identity::from_pem(format!("{certificate}\n{key}").as_bytes())?);
                }
                // Building a blocking client panics on a runtime thread.
                let client = std::thread::spawn(|| builder.build()).join().map_err(|_| SetupError::ThreadPanic)??;
                Ok(Transport::Http(client))
            }
            Some(protocol) => {
                Err(ValidationError(format!("the OTLP protocol `{protocol}` is unknown; use http/protobuf or grpc"))
                    .into())
            }
        }
    }
}

/// The export state of one signal.
struct ExportStatus {
    signal_name: &'static str,
    is_failing: AtomicBool,
    /// Allows one flush at a time, so that flushes do not accumulate while the collector is unresponsive.
    flush_permit: Semaphore,
}

impl ExportStatus {
    const fn new(signal_name: &'static str) -> Self {
        Self { signal_name, is_failing: AtomicBool::new(false), flush_permit: Semaphore::const_new(1) }
    }

    /// Calls `force_flush`, if the signal is enabled, on a blocking thread, and waits at most `timeout` for it.
    async fn flush(
        &'static self,
        timeout: Duration,
        force_flush: Option<impl FnOnce() -> OTelSdkResult + Send + 'static>,
    ) {
        let Some(force_flush) = force_flush else { return };
        let timeout =
            if self.is_failing.load(Ordering::Relaxed) { timeout.min(FAILING_FLUSH_TIMEOUT) } else { timeout };
        let flush = async {
            let permit = self.flush_permit.acquire().await;
            tokio::task::spawn_blocking(move || drop((force_flush(), permit))).await
        };
        if tokio::time::timeout(timeout, flush).await.is_err() {
            self.record_failure(&format_args!("the collector did not respond within {timeout:?}"));
        }
    }

    fn record_result(&self, result: OTelSdkResult) -> OTelSdkResult {
        match &result {
            Ok(()) => self.is_failing.store(false, Ordering::Relaxed),
            Err(error) => self.record_failure(error),
        }
        result
    }

    fn record_failure(&self, error: &dyn Display) {
        static LOG_LIMITER: LazyLock<LogRateLimiter> = LazyLock::new(LogRateLimiter::default);
        self.is_failing.store(true, Ordering::Relaxed);
        if LOG_LIMITER.try_acquire(self.signal_name).is_some() {
            tracing::warn!(%error, "cannot export {}", self.signal_name);
        }
    }
}

/// An exporter whose results are recorded in an [`ExportStatus`].
#[derive(Debug)]
struct MonitoredExporter<E>(E);

impl opentelemetry_sdk::trace::SpanExporter for MonitoredExporter<SpanExporter> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        SPAN_EXPORT.record_result(self.0.export(batch).await)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl PushMetricExporter for MonitoredExporter<MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        METRIC_EXPORT.record_result(self.0.export(metrics).await)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.0.temporality()
    }
}
