//! Metric instruments. Each series is kept in atomics for `/metrics`, and is also recorded in the OpenTelemetry SDK if
//! OTLP export is enabled.
//!
//! `opentelemetry-prometheus` would send every measurement through the SDK, which takes a lock and hashes the labels
//! each time, and which has no series for a histogram until its first observation.

use std::time::Duration;

use opentelemetry::KeyValue;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, IntCounter, IntGauge, Opts};

use super::otlp::get_meter;

/// Histogram bucket boundaries in seconds, from a single write to a run that takes hours.
const BUCKET_BOUNDARIES: [f64; 17] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0];

pub struct MetricDescriptor {
    /// The OpenTelemetry name, from which the Prometheus name is derived.
    pub name: &'static str,
    pub help: &'static str,
}

pub type Labels<'a> = &'a [(&'static str, &'a str)];

impl MetricDescriptor {
    pub fn register_counter(&self, labels: Labels<'_>) -> Counter {
        let otlp = get_meter().map(|meter| meter.u64_counter(self.name).with_description(self.help).build());
        let counter = Series::register(IntCounter::with_opts(self.build_options("_total", labels)), otlp, labels);
        // `rate` and `increase` would miss the first event of a series that starts at 1.
        counter.add(0);
        counter
    }

    pub fn register_histogram(&self, labels: Labels<'_>) -> DurationHistogram {
        let otlp = get_meter().map(|meter| {
            let histogram = meter.f64_histogram(self.name).with_description(self.help);
            histogram.with_unit("s").with_boundaries(BUCKET_BOUNDARIES.into()).build()
        });
        let options = HistogramOpts::from(self.build_options("_seconds", labels)).buckets(BUCKET_BOUNDARIES.into());
        Series::register(prometheus::Histogram::with_opts(options), otlp, labels)
    }

    pub fn register_gauge(&self, labels: Labels<'_>) -> Gauge {
        let otlp = get_meter().map(|meter| meter.i64_gauge(self.name).with_description(self.help).build());
        Series::register(IntGauge::with_opts(self.build_options("", labels)), otlp, labels)
    }

    fn build_options(&self, suffix: &str, labels: Labels<'_>) -> Opts {
        let labels = labels.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        Opts::new(self.name.replace('.', "_") + suffix, self.help).const_labels(labels.collect())
    }
}

/// One metric with one set of label values.
pub struct Series<PrometheusInstrument, OtlpInstrument> {
    prometheus: PrometheusInstrument,
    otlp: Option<(OtlpInstrument, Vec<KeyValue>)>,
}

pub type Counter = Series<IntCounter, opentelemetry::metrics::Counter<u64>>;
pub type DurationHistogram = Series<prometheus::Histogram, opentelemetry::metrics::Histogram<f64>>;
pub type Gauge = Series<IntGauge, opentelemetry::metrics::Gauge<i64>>;

impl<PrometheusInstrument: Collector + Clone + 'static, OtlpInstrument> Series<PrometheusInstrument, OtlpInstrument> {
    fn register(
        collector: prometheus::Result<PrometheusInstrument>,
        otlp: Option<OtlpInstrument>,
        labels: Labels<'_>,
    ) -> Self {
        let collector = collector.expect("metric and label names are valid");
        // Fails only if the series is already registered.
        let _ = prometheus::register(Box::new(collector.clone()));
        let build_attributes =
            || labels.iter().map(|(name, value)| KeyValue::new(*name, (*value).to_owned())).collect();
        Self { prometheus: collector, otlp: otlp.map(|instrument| (instrument, build_attributes())) }
    }

    /// Removes the series from `/metrics`.
    pub fn unregister(&self) {
        let _ = prometheus::unregister(Box::new(self.prometheus.clone()));
    }
}

impl Counter {
    pub fn add(&self, count: u64) {
        self.prometheus.inc_by(count);
        if let Some((instrument, attributes)) = &self.otlp {
            instrument.add(count, attributes);
        }
    }
}

impl DurationHistogram {
    pub fn record(&self, duration: Duration) {
        self.prometheus.observe(duration.as_secs_f64());
        if let Some((instrument, attributes)) = &self.otlp {
            instrument.record(duration.as_secs_f64(), attributes);
        }
    }
}

impl Gauge {
    pub fn set(&self, value: u64) {
        self.prometheus.set(value as i64);
        if let Some((instrument, attributes)) = &self.otlp {
            instrument.record(value as i64, attributes);
        }
    }
}
