//! An OTLP receiver over HTTP or gRPC, which decodes with the protocol's own message types.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use flate2::read::GzDecoder;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{metric, number_data_point};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use testkit::Project;
use tokio_util::task::AbortOnDropHandle;

use crate::support::RUNTIME;

#[derive(Debug, Clone)]
pub struct Span {
    pub name: String,
    pub kind: SpanKind,
    pub trace_id: String,
    pub id: String,
    /// Empty for a root.
    pub parent_id: String,
    pub trace_state: String,
    pub error: Option<String>,
    /// The attributes of the span and of its resource.
    pub attributes: BTreeMap<String, String>,
}

impl Span {
    pub fn get_attribute(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }
}

#[derive(Default)]
struct CollectedData {
    spans: Vec<Span>,
    /// The last value of each series, by name and attributes. For a histogram, its count.
    metrics: BTreeMap<String, i64>,
    headers: Vec<HeaderMap>,
}

pub struct Collector {
    pub port: u16,
    is_grpc: bool,
    received: Arc<Mutex<CollectedData>>,
    _server: AbortOnDropHandle<()>,
}

impl Collector {
    pub fn http() -> Self {
        Self::start(false)
    }

    pub fn grpc() -> Self {
        Self::start(true)
    }

    fn start(is_grpc: bool) -> Self {
        let received = Arc::<Mutex<CollectedData>>::default();
        let handler_data = received.clone();
        let routes = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            // A gRPC message starts with a compression flag and a four-byte length.
            let (is_compressed, mut payload) = if is_grpc {
                (body[0] == 1, body[5..].to_vec())
            } else {
                (headers.contains_key("content-encoding"), body.to_vec())
            };
            if is_compressed {
                let compressed = std::mem::take(&mut payload);
                GzDecoder::new(&compressed[..]).read_to_end(&mut payload).unwrap();
            }
            handler_data.lock().unwrap().record_request(uri.path(), headers, &payload);
            let (content_type, empty_body) =
                if is_grpc { ("application/grpc", &[0u8; 5][..]) } else { ("application/x-protobuf", &[][..]) };
            ([("content-type", content_type)], axum::body::Body::new(build_response_body(empty_body, is_grpc)))
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (io, service) = (TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
                if is_grpc {
                    tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(io, service));
                } else {
                    tokio::spawn(http1::Builder::new().serve_connection(io, service));
                }
            }
        });
        Self { port, is_grpc, received, _server: AbortOnDropHandle::new(server) }
    }

    /// Configures the project's commands to export to this collector.
    pub fn attach_to(self, project: &Project) -> Self {
        project.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", self.port));
        if self.is_grpc {
            project.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        }
        self
    }

    pub fn list_spans(&self) -> Vec<Span> {
        self.received.lock().unwrap().spans.clone()
    }

    pub fn find_spans(&self, name: &str) -> Vec<Span> {
        self.list_spans().into_iter().filter(|span| span.name == name).collect()
    }

    /// Returns the last value of `series`, written `name{key=value,…}` with the keys in order.
    pub fn get_metric(&self, series: &str) -> Option<i64> {
        self.received.lock().unwrap().metrics.get(series).copied()
    }

    pub fn list_request_headers(&self) -> Vec<HeaderMap> {
        self.received.lock().unwrap().headers.clone()
    }

    /// Formats the spans as an indented tree, with children sorted by name and attempt. Panics unless they form one
    /// trace with one root.
    pub fn format_span_tree(&self) -> String {
        let mut spans = self.list_spans();
        spans.sort_by_key(|span| (span.name.clone(), span.get_attribute("sqlstamp.attempt").to_owned()));
        let ids: HashSet<_> = spans.iter().map(|span| &span.id).collect();
        let root_parents: HashSet<_> =
            spans.iter().filter(|span| !ids.contains(&span.parent_id)).map(|span| &span.parent_id).collect();
        let traces: HashSet<_> = spans.iter().map(|span| &span.trace_id).collect();
        assert_eq!((traces.len(), root_parents.len()), (1, 1), "{spans:#?}");
        format_subtree(&spans, root_parents.into_iter().next().unwrap(), 0)
    }
}

fn format_subtree(spans: &[Span], parent: &str, depth: usize) -> String {
    let format_line = |span: &Span| {
        let words = [&span.name, span.get_attribute("sqlstamp.attempt"), span.get_attribute("sqlstamp.outcome")];
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        format!("{}{}\n{}", "  ".repeat(depth), words.join(" "), format_subtree(spans, &span.id, depth + 1))
    };
    spans.iter().filter(|span| span.parent_id == parent).map(format_line).collect()
}

fn build_response_body(
    message: &'static [u8],
    is_grpc: bool,
) -> impl hyper::body::Body<Data = Bytes, Error = std::convert::Infallible> {
    use http_body_util::{BodyExt, Full};
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    Full::new(Bytes::from_static(message)).with_trailers(std::future::ready(is_grpc.then_some(Ok(status))))
}

impl CollectedData {
    fn record_request(&mut self, path: &str, headers: HeaderMap, body: &[u8]) {
        self.headers.push(headers);
        match path {
            "/v1/traces" | "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => self.record_spans(body),
            "/v1/metrics" | "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export" => {
                self.record_metrics(body)
            }
            other => panic!("unknown OTLP path: {other}"),
        }
    }

    fn record_spans(&mut self, body: &[u8]) {
        let encode_hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        for resource in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
            let resource_attributes = resource.resource.unwrap().attributes;
            self.spans.extend(resource.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                kind: span.kind(),
                trace_id: encode_hex(&span.trace_id),
                id: encode_hex(&span.span_id),
                parent_id: encode_hex(&span.parent_span_id),
                trace_state: span.trace_state,
                error: span.status.filter(|status| status.code() == StatusCode::Error).map(|status| status.message),
                attributes: collect_attributes(resource_attributes.iter().chain(&span.attributes)),
                name: span.name,
            }));
        }
    }

    fn record_metrics(&mut self, body: &[u8]) {
        let resources = ExportMetricsServiceRequest::decode(body).unwrap().resource_metrics;
        for metric in resources.into_iter().flat_map(|resource| resource.scope_metrics).flat_map(|scope| scope.metrics)
        {
            let convert_points = |points: Vec<opentelemetry_proto::tonic::metrics::v1::NumberDataPoint>| {
                let to_integer =
                    |value| if let Some(number_data_point::Value::AsInt(number)) = value { number } else { -1 };
                points.into_iter().map(|point| (point.attributes, to_integer(point.value))).collect()
            };
            let points: Vec<_> = match metric.data.unwrap() {
                metric::Data::Sum(sum) => convert_points(sum.data_points),
                metric::Data::Gauge(gauge) => convert_points(gauge.data_points),
                metric::Data::Histogram(histogram) => {
                    histogram.data_points.into_iter().map(|point| (point.attributes, point.count as i64)).collect()
                }
                other => panic!("an unexpected kind of metric: {other:?}"),
            };
            for (labels, value) in points {
                let labels: Vec<_> =
                    collect_attributes(&labels).iter().map(|(key, value)| format!("{key}={value}")).collect();
                self.metrics.insert(format!("{}{{{}}}", metric.name, labels.join(",")), value);
            }
        }
    }
}

fn collect_attributes<'a>(pairs: impl IntoIterator<Item = &'a KeyValue>) -> BTreeMap<String, String> {
    let format_value = |pair: &KeyValue| match pair.value.clone().unwrap().value.unwrap() {
        any_value::Value::StringValue(text) => text,
        any_value::Value::IntValue(number) => number.to_string(),
        other => format!("{other:?}"),
    };
    pairs.into_iter().map(|pair| (pair.key.clone(), format_value(pair))).collect()
}
