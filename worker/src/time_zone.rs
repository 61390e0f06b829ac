//! Rejects a run whose SQL reads a date that differs between its session's time zone and its task's.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use shared::config::parse_time_zone;
use shared::protocol::message::Message;

use crate::cancellation::Cancellation;
use crate::driver::DbError;
use crate::driver::time_zone::{SessionZone, list_probe_instants};
use crate::error::RunError;
use crate::pool::{Datasource, Datasources, PooledSession};

/// After this time the server is asked again, since the account's zone may have been altered.
const CACHE_DURATION: Duration = Duration::from_secs(60);

/// The zone that a datasource's sessions start with, and when the server reported it.
#[derive(Default)]
struct ZoneCache(Mutex<Option<(SessionZone, Instant)>>);

impl ZoneCache {
    fn get(&self) -> Option<SessionZone> {
        let entry = self.0.lock();
        entry.as_ref().filter(|(_, queried_at)| queried_at.elapsed() < CACHE_DURATION).map(|(zone, _)| zone.clone())
    }
}

/// Applies [`verify_session_dates`] to the scheduled time of `message`, or else to the current time.
pub async fn verify_run_date(
    message: &Message,
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<(), RunError> {
    verify_session_dates(
        message,
        &[message.scheduled_for.unwrap_or_else(shared::clock::now)],
        datasources,
        cancellation,
    )
    .await
}

/// Fails if `message` reads the date from the clock in a datasource without a `timezone`, and at one of `instants` the
/// session's date is not that of `message.timezone`.
pub async fn verify_session_dates(
    message: &Message,
    instants: &[Timestamp],
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<(), RunError> {
    let Some(task_zone_name) = &message.timezone else { return Ok(()) };
    // A sync's `into.where` is evaluated by its target.
    let filtered_target = message.payload.as_sync().map(|sync| &sync.target).filter(|target| target.filter.is_some());
    for name in [Some(&message.datasource), filtered_target.map(|target| &target.datasource)].into_iter().flatten() {
        let datasource = datasources.get(name)?;
        let has_session_zone = datasource.driver().is_ok_and(|driver| !driver.capabilities().is_embedded);
        if datasource.config().timezone.is_some() || !has_session_zone {
            continue;
        }
        let Some(session_zone) = get_initial_zone(datasource, cancellation).await? else { continue };
        let task_zone = parse_time_zone(task_zone_name)?;
        for &instant in instants {
            let (task_time, session_date) =
                (task_zone.to_datetime(instant), session_zone.rules.to_datetime(instant).date());
            if task_time.date() != session_date {
                // The operator may now alter the account's zone, and redrive at once.
                datasource.extension::<ZoneCache>().0.lock().take();
                return Err(RunError::permanent(format_args!(
                    "the SQL reads the date from the clock, and at {} in the task's time zone {task_zone_name} the date \
                     is {session_date} in the session's time zone {}; in [datasources.{name}], set \
                     `timezone = \"{task_zone_name}\"`, or `timezone = \"server\"` to keep the session's",
                    task_time.strftime("%F %T"),
                    session_zone.name,
                )));
            }
        }
    }
    Ok(())
}

/// Returns the zone that the sessions of `datasource` start with, or `None` if its database has no session zones.
pub async fn get_initial_zone(
    datasource: &Datasource,
    cancellation: &Cancellation,
) -> Result<Option<SessionZone>, RunError> {
    if let Some(zone) = datasource.extension::<ZoneCache>().get() {
        return Ok(Some(zone));
    }
    let mut session = datasource.acquire_session(cancellation).await?;
    let result = cancellation.run_until_cancelled(get_session_zone(&mut session, true)).await;
    session.finish(result).await?.map_err(|error| datasource.add_error_context(error))
}

/// Returns the zone of `session`. The cache applies only if `is_initial`, which means that no script has run in it.
pub async fn get_session_zone(
    session: &mut PooledSession<'_>,
    is_initial: bool,
) -> Result<Option<SessionZone>, DbError> {
    let cache = is_initial.then(|| session.datasource.extension::<ZoneCache>());
    if let Some(zone) = cache.and_then(ZoneCache::get) {
        return Ok(Some(zone));
    }
    let probes = list_probe_instants(shared::clock::now());
    let Some(sql) = session.driver().build_time_zone_query(&probes) else { return Ok(None) };
    let zone = SessionZone::query(&mut **session, &sql, &probes).await?;
    if let Some(cache) = cache {
        *cache.0.lock() = Some((zone.clone(), Instant::now()));
    }
    Ok(Some(zone))
}
