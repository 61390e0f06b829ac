//! Connections to RabbitMQ: URL parsing, TLS and reconnection.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties};
use tokio::sync::Mutex;

use super::error::{AmqpError, await_reply, await_with_timeout};
use crate::config::split_hosts;
use crate::error::{Error, Result, ValidationError, format_suggestion};
use crate::{text, tls};

const URL_PARAMETERS: [&str; 8] = [
    "cacertfile",
    "certfile",
    "keyfile",
    "heartbeat",
    "connection_timeout",
    "auth_mechanism",
    "frame_max",
    "channel_max",
];
const DEFAULT_HEARTBEAT_SECONDS: u16 = 15;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The default for each of several hosts, which is short so that an unreachable one delays a failover little.
const DEFAULT_HOST_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

fn parse_uri(url: &str) -> Result<AMQPUri, ValidationError> {
    let mut uri: AMQPUri = url
        .parse()
        .map_err(|error| ValidationError(format!("the URL cannot be read ({error}); percent-encode its password")))?;
    // Like other clients, reads `amqp://host/` as the default virtual host.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    uri.query.heartbeat.get_or_insert(DEFAULT_HEARTBEAT_SECONDS);
    Ok(uri)
}

pub struct ConnectOptions {
    /// One for each host.
    uris: Vec<AMQPUri>,
    /// The index in `uris` of the host that accepted the last connection.
    preferred_index: AtomicUsize,
    ca_certificates_pem: Option<String>,
    /// The client's certificate and private key, in PEM.
    client_identity: Option<(String, String)>,
}

impl ConnectOptions {
    /// Parses `url`, and reads the certificate files that it names, relative to `base_directory`.
    pub fn parse(url: &str, base_directory: &Path) -> Result<Self, ValidationError> {
        let uris = split_hosts(url).iter().map(|url| parse_uri(url)).collect::<Result<Vec<_>, _>>()?;
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let parameters: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        if let Some((name, _)) = parameters.iter().find(|(name, _)| !URL_PARAMETERS.contains(&&**name)) {
            // The error omits `name`, which may be the end of a password that contains `?`.
            let (expected, suggestion) = (URL_PARAMETERS.join(", "), format_suggestion(name, URL_PARAMETERS));
            return Err(ValidationError(format!(
                "the URL has an unknown parameter: expected one of {expected}{suggestion}"
            )));
        }
        let uses_tls = uris[0].scheme == AMQPScheme::AMQPS;
        let read_pem = |parameter: &str| match parameters.iter().find(|(name, _)| name == parameter) {
            Some(_) if !uses_tls => Err(ValidationError(format!("`{parameter}` needs amqps://"))),
            Some((_, path)) => text::read_file(&base_directory.join(&**path)).map(Some),
            None => Ok(None),
        };
        let client_identity = match (read_pem("certfile")?, read_pem("keyfile")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(ValidationError::new("`certfile` and `keyfile` must be set together")),
        };
        let ca_certificates_pem = read_pem("cacertfile")?.or_else(|| uses_tls.then(tls::root_certificates_pem));
        Ok(Self { uris, preferred_index: AtomicUsize::new(0), ca_certificates_pem, client_identity })
    }

    /// Connects to the first host that accepts, starting with the one that did last. `purpose` is part of the
    /// connection name that RabbitMQ's management tools display.
    pub async fn connect(&self, purpose: &str) -> Result<Connection> {
        let mut failures = Vec::new();
        let hosts = self.uris.iter().enumerate().cycle().skip(self.preferred_index.load(Ordering::Relaxed));
        for (index, uri) in hosts.take(self.uris.len()) {
            match self.connect_to_host(uri, purpose).await {
                Ok(connection) => {
                    self.preferred_index.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => failures.push(format!("{}:{}: {error}", uri.authority.host, uri.authority.port)),
            }
        }
        Err(Error::Broker(format!("cannot connect to RabbitMQ at {}", failures.join("; or at "))))
    }

    async fn connect_to_host(&self, uri: &AMQPUri, purpose: &str) -> Result<Connection, AmqpError> {
        let identity =
            self.client_identity.clone().map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() });
        let tls_config = OwnedTLSConfig { identity, cert_chain: self.ca_certificates_pem.clone() };
        let name = format!("sqlstamp {} {purpose}", std::process::id());
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let runtime = lapin::runtime::default_runtime().map_err(AmqpError::Client)?;
        let connect = Connection::connect_uri_with_config(uri.clone(), properties, tls_config, runtime);
        let default_timeout = if self.uris.len() > 1 { DEFAULT_HOST_CONNECT_TIMEOUT } else { DEFAULT_CONNECT_TIMEOUT };
        await_with_timeout(uri.query.connection_timeout().unwrap_or(default_timeout), connect).await
    }
}

/// A connection that is opened on first use, and reopened on the first use after a failure.
pub struct ReconnectingConnection {
    options: Arc<ConnectOptions>,
    purpose: &'static str,
    current: Mutex<Option<Arc<Connection>>>,
}

impl ReconnectingConnection {
    pub fn new(options: Arc<ConnectOptions>, purpose: &'static str) -> Self {
        Self { options, purpose, current: Mutex::default() }
    }

    pub async fn get_or_connect(&self) -> Result<Arc<Connection>> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|connection| connection.status().connected()) {
            Some(connection) => Ok(connection.clone()),
            None => Ok(current.insert(Arc::new(self.options.connect(self.purpose).await?)).clone()),
        }
    }

    pub async fn create_channel(&self) -> Result<Channel> {
        Ok(await_reply(self.get_or_connect().await?.create_channel()).await?)
    }
}
