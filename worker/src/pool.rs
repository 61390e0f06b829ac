//! The configured datasources, each with a connection limit and a pool of idle sessions.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shared::config::{ConfigDuration, DatasourceConfig, DatasourceType, Settings};
use shared::sql::Dialect;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::cancellation::Cancellation;
use crate::driver::{
    CONNECT_TIMEOUT, CONTROL_TIMEOUT, ConnectContext, DbError, Driver, Extensions, Session, Sink, Source,
};
use crate::drivers::get_driver;
use crate::drivers::redis::RedisSink;
use crate::error::RunError;
use crate::rate_limited_log::warn_rate_limited;

/// A session that has been idle for longer is pinged before reuse, so that a server restart fails no attempt.
const MAX_IDLE_WITHOUT_PING: Duration = Duration::from_millis(500);
/// Bounds the time for which a datasource that is only read stays on a server that its URL no longer leads to.
const MAX_SESSION_AGE: Duration = Duration::from_secs(60);

/// All datasources of a project, by name.
pub struct Datasources {
    settings: Arc<Settings>,
    by_name: HashMap<String, Arc<Datasource>>,
}

impl Datasources {
    /// Opens no connection.
    pub fn new(settings: &Settings) -> Self {
        let settings = Arc::new(settings.clone());
        let create_entry = |name: &String| (name.clone(), Arc::new(Datasource::new(name, &settings)));
        Self { by_name: settings.datasources.keys().map(create_entry).collect(), settings }
    }

    /// Returns the datasources of `settings`. One whose configuration is unchanged keeps its sessions.
    pub fn reconfigure(&self, settings: &Settings) -> Self {
        let mut updated = Self::new(settings);
        for (name, datasource) in &mut updated.by_name {
            if let Some(current) = self.by_name.get(name).filter(|current| current.config() == datasource.config()) {
                *datasource = current.clone();
            }
        }
        updated
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn get(&self, name: &str) -> Result<&Arc<Datasource>, RunError> {
        self.settings.get_datasource(name)?;
        Ok(&self.by_name[name])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Datasource>> {
        self.by_name.values()
    }
}

pub struct Datasource {
    pub name: String,
    /// The settings of the whole project.
    pub settings: Arc<Settings>,
    pub max_connections: usize,
    resolved_type: OnceLock<DatasourceType>,
    connection_permits: Semaphore,
    idle_sessions: Mutex<Vec<IdleSession>>,
    /// Sessions that were opened before this time are not reused.
    retired_at: Mutex<Instant>,
    extensions: Extensions,
}

struct IdleSession {
    session: Box<dyn Session>,
    opened_at: Instant,
    released_at: Instant,
}

impl Datasource {
    fn new(name: &str, settings: &Arc<Settings>) -> Self {
        let configured_limit = settings.datasources[name].max_connections.map_or(usize::MAX, usize::from);
        let max_connections = configured_limit.min(Semaphore::MAX_PERMITS);
        Self {
            name: name.to_owned(),
            settings: settings.clone(),
            max_connections,
            resolved_type: OnceLock::new(),
            connection_permits: Semaphore::new(max_connections),
            idle_sessions: Mutex::default(),
            retired_at: Mutex::new(Instant::now()),
            extensions: Extensions::default(),
        }
    }

    /// The `[datasources.NAME]` table of this datasource.
    pub fn config(&self) -> &DatasourceConfig {
        &self.settings.datasources[&self.name]
    }

    /// This datasource's instance of `T`, created on first use. Higher layers store their caches and clients here.
    pub fn extension<T: Default + Send + Sync + 'static>(&self) -> &T {
        self.extensions.get_or_default()
    }

    /// Caches the type once it is known, since finding it may require reading the URL's secret.
    pub fn get_type(&self) -> Result<DatasourceType, RunError> {
        if let Some(datasource_type) = self.resolved_type.get() {
            return Ok(*datasource_type);
        }
        let datasource_type =
            self.config().resolve_type(&self.settings.directory).map_err(|error| self.add_error_context(error))?;
        Ok(*self.resolved_type.get_or_init(|| datasource_type))
    }

    pub fn require_type(&self, expected: DatasourceType) -> Result<(), RunError> {
        match self.get_type()? {
            actual if actual == expected => Ok(()),
            actual => {
                Err(RunError::permanent(format_args!("the run needs a datasource of type {expected}, not {actual}")))
            }
        }
    }

    pub fn dialect(&self) -> Result<Dialect, RunError> {
        match self.get_type()? {
            DatasourceType::Sql(dialect) => Ok(dialect),
            other => {
                Err(self.add_error_context(RunError::permanent(format_args!("its type is {other}, which runs no SQL"))))
            }
        }
    }

    pub fn driver(&self) -> Result<&'static dyn Driver, RunError> {
        self.dialect().map(get_driver)
    }

    /// Does not cache the URL, so that each new connection uses the current content of a rotated secret file.
    pub fn resolve_url(&self) -> Result<String, RunError> {
        self.config().url.resolve(&self.settings.directory).map_err(|error| self.add_error_context(error))
    }

    /// Prefixes `error` with the datasource's name.
    pub fn add_error_context(&self, error: impl Into<RunError>) -> RunError {
        error.into().with_context(format_args!("datasource `{}`", self.name))
    }

    /// Waits for a connection permit, and returns a session in its initial state.
    pub async fn acquire_session(&self, cancellation: &Cancellation) -> Result<PooledSession<'_>, RunError> {
        let acquire = async { self.acquire_session_with_permit(self.reserve_connections(1).await, cancellation).await };
        cancellation.run_until_cancelled(acquire).await?
    }

    /// Waits for `count` connection permits, or for all of them if `max_connections` is lower.
    pub async fn reserve_connections(&self, count: usize) -> SemaphorePermit<'_> {
        let permit_count = count.min(self.max_connections) as u32;
        self.connection_permits.acquire_many(permit_count).await.expect("the semaphore is never closed")
    }

    /// Reserves one connection at `first` and one at `second`, in name order so that two runs cannot deadlock.
    /// If both are one datasource with `max_connections = 1`, the first permit is empty, and the limit is exceeded by
    /// one connection for the duration of the run.
    pub async fn reserve_pair<'a>(first: &'a Self, second: &'a Self) -> (SemaphorePermit<'a>, SemaphorePermit<'a>) {
        match first.name.cmp(&second.name) {
            Ordering::Less => (first.reserve_connections(1).await, second.reserve_connections(1).await),
            Ordering::Greater => {
                let second_permit = second.reserve_connections(1).await;
                (first.reserve_connections(1).await, second_permit)
            }
            Ordering::Equal => {
                let mut permits = first.reserve_connections(2).await;
                (permits.split(permits.num_permits() - 1).expect("at least one permit was acquired"), permits)
            }
        }
    }

    pub async fn acquire_session_with_permit<'a>(
        &'a self,
        permit: SemaphorePermit<'a>,
        cancellation: &Cancellation,
    ) -> Result<PooledSession<'a>, RunError> {
        let (opened_at, mut session) = match self.take_idle_session().await {
            Some(idle) => (idle.opened_at, idle.session),
            None => (Instant::now(), self.open_session().await?),
        };
        session.set_deadline(cancellation.deadline());
        Ok(PooledSession { session, opened_at, datasource: self, dialect: self.dialect()?, permit })
    }

    /// Returns the most recently released session. If it is disconnected, closes the older ones too.
    async fn take_idle_session(&self) -> Option<IdleSession> {
        self.close_expired_sessions();
        let mut idle = self.idle_sessions.lock().pop()?;
        if idle.released_at.elapsed() < MAX_IDLE_WITHOUT_PING
            || timeout(CONTROL_TIMEOUT, idle.session.is_alive()).await == Ok(true)
        {
            return Some(idle);
        }
        self.idle_sessions.lock().clear();
        None
    }

    async fn open_session(&self) -> Result<Box<dyn Session>, RunError> {
        let url = self.resolve_url()?;
        let time_zone_name = self.config().get_named_time_zone().and_then(|zone| zone.iana_name());
        let context = ConnectContext {
            url: &url,
            time_zone_name,
            base_directory: &self.settings.directory,
            extensions: &self.extensions,
        };
        self.await_connection(self.driver()?.connect(context)).await
    }

    /// Opens a Redis connection, which is not pooled.
    pub async fn connect_redis(&self) -> Result<RedisSink, RunError> {
        self.await_connection(RedisSink::connect(&self.resolve_url()?, &self.settings.directory, &self.settings.name))
            .await
    }

    async fn await_connection<T>(&self, connect: impl Future<Output = Result<T, DbError>>) -> Result<T, RunError> {
        let result = timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| {
            Err(DbError::connection_lost(format_args!("no response within {}", ConfigDuration(CONNECT_TIMEOUT))))
        });
        result.map_err(|error| self.add_error_context(RunError::from(error).with_context("cannot connect")))
    }

    /// Makes later attempts connect again, and so follow a URL that now leads to another server.
    pub fn retire_sessions(&self) {
        *self.retired_at.lock() = Instant::now();
    }

    /// Closes the idle sessions that are retired or older than `MAX_SESSION_AGE`.
    pub fn close_expired_sessions(&self) {
        let (retired_at, now) = (*self.retired_at.lock(), Instant::now());
        self.idle_sessions.lock().retain(|idle| idle.opened_at >= retired_at && now - idle.opened_at < MAX_SESSION_AGE);
    }
}

/// A session that is checked out of its pool. Dropping it without [`Self::release`] closes the connection.
pub struct PooledSession<'a> {
    session: Box<dyn Session>,
    opened_at: Instant,
    pub datasource: &'a Datasource,
    dialect: Dialect,
    permit: SemaphorePermit<'a>,
}

impl PooledSession<'_> {
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn driver(&self) -> &'static dyn Driver {
        get_driver(self.dialect)
    }

    pub fn require_source(&mut self) -> Result<&mut dyn Source, DbError> {
        let dialect = self.dialect;
        self.session.as_source().ok_or_else(|| DbError::permanent(format_args!("{dialect} cannot be a sync's source")))
    }

    pub fn require_sink(&mut self) -> Result<&mut dyn Sink, DbError> {
        let dialect = self.dialect;
        self.session.as_sink().ok_or_else(|| DbError::permanent(format_args!("{dialect} cannot be a sync's target")))
    }

    /// Aborts the session if `result`, which comes from [`Cancellation::run_until_cancelled`], is an error, because a
    /// query may still be running. Otherwise releases it. Returns `result` unchanged.
    pub async fn finish<T>(self, result: Result<T, RunError>) -> Result<T, RunError> {
        if result.is_err() {
            self.abort().await
        } else {
            self.release().await
        }
        result
    }

    /// Stops the session's query on the server, and closes the connection.
    pub async fn abort(self) {
        if timeout(2 * CONTROL_TIMEOUT, self.session.abort()).await.is_err() {
            warn_rate_limited("cannot confirm that a query was cancelled", &self.datasource.name);
        }
    }

    /// Resets the session and returns it to the pool. Closes it if the reset fails or it exceeds `max_connections`.
    pub async fn release(mut self) {
        if self.permit.num_permits() > 0 && timeout(CONTROL_TIMEOUT, self.session.reset()).await == Ok(true) {
            let idle = IdleSession { session: self.session, opened_at: self.opened_at, released_at: Instant::now() };
            self.datasource.idle_sessions.lock().push(idle);
        }
    }
}

impl Deref for PooledSession<'_> {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        &*self.session
    }
}

impl DerefMut for PooledSession<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.session
    }
}
