//! Selects the zones in which a sync reads and writes times that have no offset.

use jiff::tz::TimeZone;
use shared::config::{SessionTimeZone, parse_time_zone};
use shared::error::ValidationError;

use super::job::SyncJob;
use crate::cancellation::Cancellation;
use crate::data::{Column, DataType};
use crate::driver::DbError;
use crate::driver::time_zone::{SessionZone, list_probe_instants};
use crate::error::RunError;
use crate::pool::PooledSession;
use crate::time_zone::{get_initial_zone, get_session_zone};

/// Returns the zone in which the sync writes instants as times without an offset. `None` is UTC.
pub async fn resolve_target_zone(job: &SyncJob<'_>, cancellation: &Cancellation) -> Result<Option<TimeZone>, RunError> {
    Ok(match job.target_datasource.config().timezone.as_ref().filter(|_| !has_explicit_zone(job)) {
        Some(SessionTimeZone::Named(zone)) => Some(zone.clone()),
        Some(SessionTimeZone::Server) => {
            get_initial_zone(job.target_datasource, cancellation).await?.map(|zone| zone.rules)
        }
        None => parse_message_zone(job)?,
    })
}

/// The zone of the source's times without an offset.
pub struct SourceZone {
    /// `None` is UTC.
    pub time_zone: Option<TimeZone>,
    /// The zone of the source's session, if `time_zone` is only the task's zone and differs from it.
    conflicting_session_zone: Option<SessionZone>,
}

impl SourceZone {
    /// The session statements of `job` must have run in `session`, since they may set its zone.
    pub async fn resolve(job: &SyncJob<'_>, session: &mut PooledSession<'_>) -> Result<Self, DbError> {
        let (message_zone, is_initial) =
            (parse_message_zone(job).map_err(DbError::permanent)?, job.script.statements.len() == 1);
        let (time_zone, conflicting_session_zone) = match &job.source_datasource.config().timezone {
            _ if has_explicit_zone(job) => (message_zone, None),
            Some(SessionTimeZone::Named(zone)) => (Some(zone.clone()), None),
            Some(SessionTimeZone::Server) => {
                (get_session_zone(session, is_initial).await?.map(|zone| zone.rules), None)
            }
            None => {
                let (task_zone, probes) =
                    (message_zone.clone().unwrap_or(TimeZone::UTC), list_probe_instants(shared::clock::now()));
                let differs_from_task = |zone: &SessionZone| {
                    probes.iter().any(|instant| zone.rules.to_offset(*instant) != task_zone.to_offset(*instant))
                };
                (message_zone, get_session_zone(session, is_initial).await?.filter(differs_from_task))
            }
        };
        Ok(Self { time_zone, conflicting_session_zone })
    }

    /// Fails if one of `source_columns` has times without an offset in an undetermined zone, and its counterpart in
    /// `target_columns` stores instants.
    pub fn require_unambiguous_columns(
        &self,
        job: &SyncJob,
        source_columns: &[Column],
        target_columns: &[Column],
    ) -> Result<(), RunError> {
        let becomes_instant = |(source, target): &(&Column, &Column)| {
            matches!((source.data_type, target.data_type), (DataType::DateTime { .. }, DataType::Instant { .. }))
        };
        let (Some(session_zone), Some((column, _))) =
            (&self.conflicting_session_zone, source_columns.iter().zip(target_columns).find(becomes_instant))
        else {
            return Ok(());
        };
        Err(RunError::permanent(format_args!(
            "the column `{}` has times without an offset, which the target stores as instants, and they may be in the \
             source session's time zone {} or in the task's time zone {}; in [datasources.{}], set `timezone` to their zone",
            column.name,
            session_zone.name,
            job.payload.target.timezone.as_deref().unwrap_or("UTC"),
            job.source_datasource.name,
        )))
    }
}

fn parse_message_zone(job: &SyncJob) -> Result<Option<TimeZone>, ValidationError> {
    job.payload.target.timezone.as_deref().map(parse_time_zone).transpose()
}

/// Whether the task sets `into.timezone`, which takes precedence over the datasources' zones.
fn has_explicit_zone(job: &SyncJob) -> bool {
    job.payload.target.timezone.is_some() && !job.run.message.is_target_timezone_default
}
