//! Opens a connection to one of the hosts in a PostgreSQL URL.

use std::time::Duration;

use shared::config::secret::redact;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::driver::tls::TlsOptions;
use crate::driver::{ConnectContext, DbError, TCP_KEEPALIVE_TIME};
use crate::error::format_error_chain;

/// How long one of several hosts has to accept a connection before the next is tried.
const HOST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Connector {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The URL lists several hosts and has no `target_session_attrs`.
    prefers_primary: bool,
}

/// Dropping `task` closes the socket without waiting for a running query.
pub struct Connection {
    pub client: Client,
    pub task: AbortOnDropHandle<()>,
    pub is_sql_ascii: bool,
}

impl Connector {
    pub fn new(context: &ConnectContext<'_>) -> Result<Self, DbError> {
        let (tls, url) = TlsOptions::extract_from_url(context.url, "postgres", context.base_directory)?;
        let mut config: Config = url.parse().map_err(|error| DbError::permanent(format_error_chain(&error)))?;
        config.ssl_mode(match (tls.is_allowed, tls.is_required) {
            (false, _) => SslMode::Disable,
            (true, false) => SslMode::Prefer,
            (true, true) => SslMode::Require,
        });
        if config.get_application_name().is_none_or(str::is_empty) {
            config.application_name("sqlstamp");
        }
        if !url.contains("keepalives_idle") {
            config.keepalives_idle(TCP_KEEPALIVE_TIME);
        }
        let has_several_hosts = config.get_hosts().len() > 1;
        if has_several_hosts && config.get_connect_timeout().is_none() {
            config.connect_timeout(HOST_TIMEOUT);
        }
        let prefers_primary = has_several_hosts && !url.contains("target_session_attrs");
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.build_client_config()?), prefers_primary })
    }

    /// Connects to a host that accepts writes if there is one, since a former primary may still be first in the URL.
    pub async fn connect(&self) -> Result<Connection, DbError> {
        if self.prefers_primary
            && let Ok(connection) =
                self.open(self.config.clone().target_session_attrs(TargetSessionAttrs::ReadWrite)).await
        {
            return Ok(connection);
        }
        self.open(&self.config).await
    }

    async fn open(&self, config: &Config) -> Result<Connection, DbError> {
        let (client, mut connection) = config.connect(self.tls.clone()).await?;
        let is_sql_ascii = connection.parameter("server_encoding") == Some("SQL_ASCII");
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                // Notices without a context, such as "does not exist, skipping", do not come from user code.
                if let AsyncMessage::Notice(notice) = message
                    && notice.where_().is_some()
                {
                    tracing::info!("{}: {}", notice.severity(), redact(notice.message()));
                }
            }
        }));
        Ok(Connection { client, task, is_sql_ascii })
    }
}
