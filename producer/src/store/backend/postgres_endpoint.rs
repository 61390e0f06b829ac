//! Selects the PostgreSQL server that holds the store, among the hosts of the `store` URL.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use itertools::Itertools;
use shared::config::{ConfigDuration, split_hosts};
use shared::error::ValidationError;
use shared::sql::postgres_probes::{IS_BEHIND_POOLER, IS_READ_ONLY};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, PgPool, Row};

use crate::error::{Error, Result, StoreErrorKind};

pub const MAX_CONNECTIONS: u32 = 8;
/// Long enough for a serverless database to resume.
const SINGLE_HOST_TIMEOUT: Duration = Duration::from_secs(15);
/// The time after which another host, or a new search for the primary, is more promising than waiting.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(4);
/// Makes a process that only reads follow an endpoint that has moved.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);

/// The connections to one server.
pub struct Endpoint {
    pub pool: PgPool,
    /// A pooler may give each transaction another session, so no prepared statement may outlive a transaction.
    pub is_behind_pooler: bool,
    has_failed: AtomicBool,
}

/// Returns the connection options for each host in `url`.
pub fn parse_hosts(url: &str) -> Result<Vec<PgConnectOptions>, ValidationError> {
    let has_root_certificate = ["sslrootcert", "ssl-root-cert", "ssl-ca"].iter().any(|name| url.contains(name))
        || std::env::var_os("PGSSLROOTCERT").is_some();
    let uses_system_roots = url.split(['?', '&']).any(|pair| pair == "sslrootcert=system");
    let parse_host = |url: &String| {
        let options = PgConnectOptions::from_str(url).map_err(|error| ValidationError(format!("`store`: {error}")))?;
        // PgBouncer refuses the startup parameter `extra_float_digits`, and the store has no floating-point column.
        let options = options.application_name("sqlstamp").extra_float_digits(None).disable_statement_logging();
        let options = if uses_system_roots { options.ssl_mode(PgSslMode::VerifyFull) } else { options };
        let is_verified = matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull);
        Ok(match is_verified && (uses_system_roots || !has_root_certificate) {
            true => options.ssl_root_cert_from_pem(shared::tls::root_certificates_pem().into()),
            false => options,
        })
    };
    split_hosts(url).iter().map(parse_host).collect()
}

impl Endpoint {
    /// Connects to the first of `hosts` that accepts writes. If none does, a read-only one still serves queries.
    pub async fn connect(hosts: &[PgConnectOptions]) -> Result<Self> {
        let timeout = if hosts.len() == 1 { SINGLE_HOST_TIMEOUT } else { FAILOVER_TIMEOUT };
        let (mut read_only_endpoint, mut errors) = (None, Vec::new());
        for options in hosts {
            match tokio::time::timeout(timeout, Self::probe_host(options)).await {
                Ok(Ok((endpoint, false))) => return Ok(endpoint),
                Ok(Ok((endpoint, true))) => read_only_endpoint = read_only_endpoint.or(Some(endpoint)),
                Ok(Err(error)) => errors.push((options, error.to_string())),
                Err(_) => errors.push((options, format!("no response within {}", ConfigDuration(timeout)))),
            }
        }
        read_only_endpoint.ok_or_else(|| {
            let errors = errors.iter().map(|(host, error)| format!("{}:{}: {error}", host.get_host(), host.get_port()));
            Error::store_failure(StoreErrorKind::Other, format_args!("cannot reach the store: {}", errors.format("; ")))
        })
    }

    /// Returns the endpoint, and whether it is read-only. Connects without the pool, which would report a timeout
    /// instead of the cause of a failure.
    async fn probe_host(options: &PgConnectOptions) -> sqlx::Result<(Self, bool)> {
        let mut connection = options.connect().await?;
        let is_read_only = sqlx::raw_sql(IS_READ_ONLY).fetch_one(&mut connection).await?.try_get(0)?;
        let is_behind_pooler = sqlx::raw_sql(IS_BEHIND_POOLER).fetch_one(&mut connection).await?.try_get(0)?;
        connection.close().await?;
        let pool = PgPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(FAILOVER_TIMEOUT)
            .max_lifetime(MAX_CONNECTION_AGE)
            .connect_lazy_with(options.clone());
        Ok((Self { pool, is_behind_pooler, has_failed: AtomicBool::new(false) }, is_read_only))
    }

    /// Makes the next transaction look for the primary again, on new connections.
    pub fn mark_failed(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }
}
