//! The `kafka` task kind: produces one record at least once, acknowledged by all in-sync replicas.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};
use shared::config::DatasourceType;
use shared::config::secret::register_for_redaction;
use shared::protocol::report::RunResult;
use shared::protocol::request::KafkaRecord;

use crate::cancellation::Cancellation;
use crate::driver::ResultSetBuilder;
use crate::driver::tls::SYSTEM_ROOTS;
use crate::error::RunError;
use crate::pool::{Datasource, Datasources};
use crate::receipt::get_receipt_key;
use crate::run_context::{Completion, RunContext};

/// Short, so that during a longer outage a run waits in the queue instead of occupying a worker slot.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a topic that the cluster does not know may take to appear. It must be less than [`REQUEST_TIMEOUT`], or the
/// record times out without a cause.
const TOPIC_CREATION_TIMEOUT: Duration = Duration::from_secs(4);

/// A datasource's client, which is reused until a send fails.
#[derive(Default)]
struct ClientCache(tokio::sync::Mutex<Option<KafkaClient>>);

#[derive(Clone)]
struct KafkaClient {
    producer: FutureProducer<LastErrorContext>,
    context: LastErrorContext,
}

/// Stores the last connection error, because the error of a record only reports that it timed out.
#[derive(Clone, Default)]
struct LastErrorContext(Arc<Mutex<Option<String>>>);

impl ClientContext for LastErrorContext {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }

    fn log(&self, _level: RDKafkaLogLevel, _facility: &str, _message: &str) {}
}

impl LastErrorContext {
    /// Classifies `error`, and appends the last connection error to its text.
    fn classify_error(&self, error: KafkaError) -> RunError {
        let text = self.0.lock().as_ref().map_or_else(|| error.to_string(), |reason| format!("{error}: {reason}"));
        match error.rdkafka_error_code() {
            Some(
                RDKafkaErrorCode::MessageSizeTooLarge
                | RDKafkaErrorCode::InvalidRecord
                | RDKafkaErrorCode::InvalidTopic
                | RDKafkaErrorCode::UnknownTopic
                | RDKafkaErrorCode::UnknownTopicOrPartition
                | RDKafkaErrorCode::TopicAuthorizationFailed
                | RDKafkaErrorCode::ClusterAuthorizationFailed
                | RDKafkaErrorCode::PolicyViolation,
            ) => RunError::permanent(text),
            _ => RunError::transient(text),
        }
    }
}

pub async fn produce_record(
    record: &KafkaRecord,
    run: &RunContext,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Completion, RunError> {
    let datasource = datasources.get(&run.message.datasource)?;
    let mut future_record = FutureRecord::to(&record.topic).payload(&record.value).headers(build_headers(record, run));
    future_record.key = record.key.as_ref();

    let client = get_or_create_client(datasource).await?;
    let outcome = cancellation.run_until_cancelled(client.producer.send(future_record, REQUEST_TIMEOUT)).await;
    let to_run_error = |(error, _)| {
        client
            .context
            .classify_error(error)
            .with_context(format_args!("cannot produce to the topic `{}`", record.topic))
    };
    let delivery = outcome.and_then(|result| result.map_err(to_run_error));
    if delivery.is_err() {
        // A cached producer would keep retrying the record. Its `drop` blocks the thread.
        datasource.extension::<ClientCache>().0.lock().await.take();
        tokio::task::spawn_blocking(|| drop(client));
    }
    let (partition, offset) = delivery.map(|delivery| (delivery.partition.to_string(), delivery.offset.to_string()))?;
    let result_set =
        ResultSetBuilder::build_single_row([("topic", &record.topic), ("partition", &partition), ("offset", &offset)]);
    Ok(Completion::new(RunResult { result_set: Some(result_set), ..RunResult::from_rows_affected(1) }))
}

/// Fetches the cluster's metadata, and produces nothing.
pub async fn check_connection(datasource: &Datasource) -> Result<(), RunError> {
    let KafkaClient { producer, context } = get_or_create_client(datasource).await?;
    let fetch_metadata = move || producer.client().fetch_metadata(None, REQUEST_TIMEOUT).map(drop);
    let result = tokio::task::spawn_blocking(fetch_metadata).await.map_err(RunError::permanent)?;
    result.map_err(|error| datasource.add_error_context(context.classify_error(error).with_context("cannot connect")))
}

fn build_headers(record: &KafkaRecord, run: &RunContext) -> OwnedHeaders {
    let record_headers = record.headers.iter().map(|(name, value)| (name.as_str(), value));
    let trace_header = run.headers.traceparent.iter().map(|value| ("traceparent", value));
    let idempotency_key = get_receipt_key(&run.message).to_owned();
    let pairs = [("Idempotency-Key", &idempotency_key)].into_iter().chain(record_headers).chain(trace_header);
    pairs.fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }))
}

async fn get_or_create_client(datasource: &Datasource) -> Result<KafkaClient, RunError> {
    let mut cached_client = datasource.extension::<ClientCache>().0.lock().await;
    if let Some(client) = cached_client.clone() {
        return Ok(client);
    }
    let context = LastErrorContext::default();
    let producer = build_config(datasource)
        .and_then(|config| config.create_with_context(context.clone()).map_err(RunError::permanent))
        .map_err(|error| datasource.add_error_context(error))?;
    Ok(cached_client.insert(KafkaClient { producer, context }).clone())
}

/// Parses `kafka[s]://[user:password@]host:port[,host:port…][?mechanism=…&sslrootcert=…&sslcert=…&sslkey=…]`.
fn build_config(datasource: &Datasource) -> Result<ClientConfig, RunError> {
    datasource.require_type(DatasourceType::Kafka)?;
    let url = datasource.resolve_url()?;
    let (scheme, rest) =
        url.split_once("://").ok_or_else(|| RunError::permanent("the URL must start with kafka://"))?;
    let (credentials, rest) =
        rest.rsplit_once('@').map_or((None, rest), |(user_info, rest)| (user_info.split_once(':'), rest));
    let (servers, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", servers.trim_end_matches('/'))
        .set("client.id", "sqlstamp")
        .set("acks", "all")
        .set("linger.ms", "0")
        .set("message.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string())
        .set("topic.metadata.propagation.max.ms", TOPIC_CREATION_TIMEOUT.as_millis().to_string())
        // Assigns a key to the same partition as Kafka's Java producer does.
        .set("partitioner", "murmur2_random")
        .set("sasl.mechanism", "PLAIN");
    let resolve_path = |path: &str| datasource.settings.directory.join(path).display().to_string();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "mechanism" => config.set("sasl.mechanism", value.to_ascii_uppercase()),
            "sslrootcert" if value == SYSTEM_ROOTS => continue,
            "sslrootcert" => config.set("ssl.ca.location", resolve_path(&value)),
            "sslcert" => config.set("ssl.certificate.location", resolve_path(&value)),
            "sslkey" => config.set("ssl.key.location", resolve_path(&value)),
            // The error omits `name`, which could be part of an unescaped password.
            _ => {
                return Err(RunError::permanent(
                    "the URL has an unknown parameter; expected `mechanism`, `sslrootcert`, `sslcert` or `sslkey`",
                ));
            }
        };
    }
    if let Some((user, password)) = credentials {
        let [user, password] = [user, password].map(|text| percent_decode_str(text).decode_utf8_lossy());
        register_for_redaction(&password);
        config.set("sasl.username", user).set("sasl.password", password);
    }
    let uses_tls = scheme.eq_ignore_ascii_case("kafkas") || query.contains("ssl");
    let needs_openssl = uses_tls || config.get("sasl.mechanism") != Some("PLAIN");
    if needs_openssl && !cfg!(feature = "kafka-tls") {
        return Err(RunError::permanent("TLS and SCRAM need a sqlstamp that is built with `--features kafka-tls`"));
    }
    if uses_tls && config.get("ssl.ca.location").is_none() {
        config.set("ssl.ca.pem", shared::tls::root_certificates_pem());
    }
    let security_protocol = match (credentials.is_some(), uses_tls) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config.set("security.protocol", security_protocol);
    Ok(config)
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    use serde_json::json;

    use super::*;
    use crate::error::ErrorClass;
    use crate::test_support::{build_run, load_settings};

    #[tokio::test]
    async fn unknown_topic_is_a_permanent_error_that_names_it() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.topic_error("odrers", RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
        let (settings, _directory) =
            load_settings(&format!("datasources.db.url = 'kafka://{}'", cluster.bootstrap_servers()));
        let record = serde_json::from_value(json!({"topic": "odrers", "value": "1"})).unwrap();
        let (run, cancellation) =
            (build_run(json!({"sql": "select 1"})), Cancellation::with_timeout(2 * REQUEST_TIMEOUT));
        let error = produce_record(&record, &run, &Datasources::new(&settings), &cancellation).await.unwrap_err();
        let text = error.to_string();
        assert!(text.contains("`odrers`") && text.contains("Unknown topic"), "{text}");
        assert_eq!(error.class, ErrorClass::Permanent);
    }
}
