//! A validated sync run, with its datasources resolved.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use shared::protocol::payload::{SyncPayload, validate_sync_query};
use shared::sql::Script;

use crate::driver::{ConcurrencyLock, DbError, DbErrorKind};
use crate::error::RunError;
use crate::pool::{Datasource, Datasources};
use crate::receipt::Receipt;
use crate::receipt::concurrency_lock::build_concurrency_lock;
use crate::run_context::RunContext;

pub struct SyncJob<'a> {
    pub run: &'a RunContext,
    pub payload: &'a SyncPayload,
    /// Session statements, followed by exactly one query.
    pub script: Script<'a>,
    pub source_datasource: &'a Datasource,
    pub target_datasource: &'a Datasource,
    pub receipt: Receipt<'a>,
    /// Held in the target datasource.
    pub concurrency_lock: Option<ConcurrencyLock>,
    /// The zone in which instants are written as times without an offset. `None` is UTC.
    pub target_time_zone: Option<TimeZone>,
}

impl<'a> SyncJob<'a> {
    pub fn new(
        payload: &'a SyncPayload,
        run: &'a RunContext,
        datasources: &'a Datasources,
        now: Timestamp,
    ) -> Result<Self, RunError> {
        let source_datasource = datasources.get(&run.message.datasource)?;
        let target_datasource = datasources.get(&payload.target.datasource)?;
        if let Some(error) = payload.target.find_errors(target_datasource.get_type()?).first() {
            return Err(RunError::permanent(error));
        }
        let script = Script::new(&payload.sql, source_datasource.dialect()?);
        validate_sync_query(&script).map_err(RunError::permanent)?;
        let receipt = Receipt::new(run, &target_datasource.settings.name, now);
        let concurrency_lock = build_concurrency_lock(run, &target_datasource.settings.name);
        Ok(Self {
            run,
            payload,
            script,
            source_datasource,
            target_datasource,
            receipt,
            concurrency_lock,
            target_time_zone: None,
        })
    }

    /// Prefixes `error` with the name of the source datasource.
    pub fn add_source_context(&self, error: DbError) -> RunError {
        let error = match error.kind {
            DbErrorKind::ReadOnly => RunError::permanent(error).with_context("a sync's query may not write"),
            _ => error.into(),
        };
        error.with_context(format_args!("reading from `{}`", self.source_datasource.name))
    }

    /// Prefixes `error` with the names of the target table and datasource.
    pub fn add_target_context(&self, error: impl Into<RunError>) -> RunError {
        let (table, datasource) = (&self.payload.target.table, &self.target_datasource.name);
        error.into().with_context(format_args!("writing {table} in `{datasource}`"))
    }
}
