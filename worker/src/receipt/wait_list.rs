//! Orders the runs of one concurrency key across workers.
//!
//! Each worker that has such runs keeps a leased entry in the datasource, with the position of its oldest run and the
//! number that it is running. A worker writes that it starts a run before it reads the other entries, so the list also
//! enforces the limit in a datasource without locks. If the list is unavailable, runs start without it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::receipt::compute_lock_key;
use super::wait_list_store::{WaitListEntry, exchange_entries};
use crate::driver::ReceiptStorage;
use crate::pool::Datasource;
use crate::rate_limited_log::warn_rate_limited;

/// Minimum time for the other workers to receive their runs of one redrive, and to register them.
const MIN_REGISTRATION_DELAY: Duration = Duration::from_millis(300);
/// If this worker's registration was slow, the others get as much time, up to this limit.
const MAX_REGISTRATION_DELAY: Duration = Duration::from_secs(3);
const REGISTRATION_POLL_INTERVAL: Duration = Duration::from_millis(50);
const LEASE_DURATION: Duration = Duration::from_secs(9);
/// Longer, because each renewal adds an entry to a log.
const LOG_LEASE_DURATION: Duration = Duration::from_secs(45);
const RENEWALS_PER_LEASE: u32 = 3;
/// How long an entry still counts once it is found expired, since the same outage may have delayed every renewal.
const EXPIRY_GRACE_PERIOD: Duration = Duration::from_secs(1);
const MIN_POLL_DELAY: Duration = Duration::from_millis(4);
const MAX_POLL_DELAY: Duration = Duration::from_millis(250);
/// Bound the load on a datasource when runs with many different keys arrive together.
const MAX_OPEN_LISTS: usize = 128;
const MAX_CONCURRENT_REQUESTS: usize = 2;

/// Shared by the wait lists of one datasource.
struct WaitListLimits {
    open_lists: Arc<Semaphore>,
    requests: Semaphore,
}

impl Default for WaitListLimits {
    fn default() -> Self {
        Self { open_lists: Arc::new(Semaphore::new(MAX_OPEN_LISTS)), requests: Semaphore::new(MAX_CONCURRENT_REQUESTS) }
    }
}

/// Returns the delay before a run that has been blocked `blocked_count` times in a row is tried again.
pub fn compute_poll_delay(blocked_count: u32) -> Duration {
    let Some(exponent) = blocked_count.checked_sub(1) else { return Duration::ZERO };
    MAX_POLL_DELAY.min(MIN_POLL_DELAY * (1 << exponent.min(16))).mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// A worker's request to start its oldest run.
#[derive(Debug, Clone, Copy)]
pub struct StartRequest {
    pub position: i64,
    /// The number of runs with the key that the worker is already running.
    pub running_count: u32,
    pub limit: u32,
}

/// One worker's handle to the wait list of one key.
pub struct WaitList {
    /// `None` if the runs leave no receipt, or [`MAX_OPEN_LISTS`] is reached. Every request is then granted.
    storage: Option<(Arc<Datasource>, OwnedSemaphorePermit)>,
    list_key: i64,
    lease_duration: Duration,
    /// A renewal lowers the entry's running count to this value.
    max_running_count: AtomicU32,
    min_position: AtomicI64,
    state: Mutex<State>,
}

struct State {
    /// The entry that was last written. Its `sequence_number` is that of the next write.
    own_entry: WaitListEntry,
    found_expired_at_by_token: HashMap<u64, Instant>,
}

impl WaitList {
    /// Writes nothing yet. The entry is renewed until the handle is closed or dropped.
    pub fn open(datasource: Option<Arc<Datasource>>, concurrency_key: &str) -> Arc<Self> {
        let project = datasource.as_ref().map_or("", |datasource| datasource.settings.name.as_str());
        let list_key = compute_lock_key(project, &format!("\0\0{concurrency_key}"));
        let receipt_storage =
            datasource.as_ref().and_then(|datasource| Some(datasource.driver().ok()?.receipt_storage()));
        let is_log = matches!(receipt_storage, Some(ReceiptStorage::Log(_)));
        let lease_duration = if is_log { LOG_LEASE_DURATION } else { LEASE_DURATION };
        let storage = datasource.and_then(|datasource| {
            let permit = datasource.extension::<WaitListLimits>().open_lists.clone().try_acquire_owned().ok()?;
            Some((datasource, permit))
        });
        let token = fastrand::u64(..);
        let own_entry = WaitListEntry { token, sequence_number: 0, position: None, running_count: 0, expires_at: 0 };
        let state = Mutex::new(State { own_entry, found_expired_at_by_token: HashMap::new() });
        let list = Arc::new(Self {
            storage,
            list_key,
            lease_duration,
            max_running_count: u32::MAX.into(),
            min_position: i64::MAX.into(),
            state,
        });
        tokio::spawn(run_renewal_loop(Arc::downgrade(&list), lease_duration / RENEWALS_PER_LEASE));
        list
    }

    /// Tells the list of a run at `position`. Runs can arrive in any order, and [`Self::register`] writes the oldest.
    pub fn add_position(&self, position: i64) {
        self.min_position.fetch_min(position, Ordering::Relaxed);
    }

    /// Writes the worker's entry, and keeps it current while the other workers get time to write theirs.
    pub async fn register(&self) {
        let (started_at, mut deadline) = (Instant::now(), None);
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let mut state = self.state.lock().await;
            let (position, running_count) = (self.min_position.load(Ordering::Relaxed), state.own_entry.running_count);
            if state.own_entry.position != Some(position) {
                self.exchange(&mut state, Some((Some(position), running_count))).await;
            }
            drop(state);
            let delay = started_at.elapsed().clamp(MIN_REGISTRATION_DELAY, MAX_REGISTRATION_DELAY);
            deadline.get_or_insert(Instant::now() + delay);
            tokio::time::sleep(REGISTRATION_POLL_INTERVAL).await;
        }
    }

    /// If the requested run may start, returns the position up to which no other worker has a run.
    pub async fn try_start(&self, StartRequest { position, running_count, limit }: StartRequest) -> Option<i64> {
        let mut state = self.state.lock().await;
        let rank = (Some(position), state.own_entry.token);
        let count_ahead =
            |entry: &WaitListEntry| entry.running_count.max(((entry.position, entry.token) < rank).into());
        let has_free_slot = |other_count: u32| other_count + running_count < limit;
        let mut others = self.exchange(&mut state, None).await;
        let mut may_start = has_free_slot(others.iter().map(count_ahead).sum());
        // Between consecutive runs the entry already has the right count, and its position is still a lower bound.
        if may_start && state.own_entry.running_count != running_count + 1 {
            others = self.exchange(&mut state, Some((Some(position), running_count + 1))).await;
            may_start = has_free_slot(others.iter().map(|entry| entry.running_count).sum());
        }
        if may_start {
            return Some(others.iter().filter_map(|entry| entry.position).min().unwrap_or(i64::MAX));
        }
        if (state.own_entry.position, state.own_entry.running_count) != (Some(position), running_count) {
            self.exchange(&mut state, Some((Some(position), running_count))).await;
        }
        None
    }

    /// Tells the list that the worker is running, or about to start, at most `count` runs.
    pub fn set_max_running_count(&self, count: u32) {
        self.max_running_count.store(count, Ordering::Relaxed);
    }

    /// Deletes the worker's entry.
    pub async fn close(&self) {
        let mut state = self.state.lock().await;
        if state.own_entry.position.is_some() {
            self.exchange(&mut state, Some((None, 0))).await;
        }
    }

    async fn renew_entry(&self) {
        let mut state = self.state.lock().await;
        if let WaitListEntry { position: position @ Some(_), running_count, .. } = state.own_entry {
            let running_count = running_count.min(self.max_running_count.load(Ordering::Relaxed));
            self.exchange(&mut state, Some((position, running_count))).await;
        }
    }

    /// Writes the position and running count in `update`, if any, and returns the live entries of other workers.
    async fn exchange(&self, state: &mut State, update: Option<(Option<i64>, u32)>) -> Vec<WaitListEntry> {
        let Some((datasource, _)) = &self.storage else { return Vec::new() };
        let _permit = datasource.extension::<WaitListLimits>().requests.acquire().await;
        let expires_at = (shared::clock::now() + self.lease_duration).as_second();
        let new_entry = update.map(|(position, running_count)| WaitListEntry {
            position,
            running_count,
            expires_at,
            ..state.own_entry
        });
        let mut entries = match exchange_entries(datasource, self.list_key, new_entry).await {
            Ok(entries) => entries,
            Err(error) => {
                warn_rate_limited("cannot use a wait list, so runs may start out of order across workers", &error);
                return Vec::new();
            }
        };
        if let Some(entry) = new_entry {
            state.own_entry = WaitListEntry { sequence_number: entry.sequence_number + 1, ..entry };
        }
        let now = shared::clock::now().as_second();
        entries.retain(|entry| {
            if entry.expires_at >= now {
                state.found_expired_at_by_token.remove(&entry.token);
            }
            let found_expired_at = (entry.expires_at < now)
                .then(|| *state.found_expired_at_by_token.entry(entry.token).or_insert_with(Instant::now));
            entry.token != state.own_entry.token
                && found_expired_at.is_none_or(|instant| instant.elapsed() < EXPIRY_GRACE_PERIOD)
        });
        entries
    }
}

async fn run_renewal_loop(list: Weak<WaitList>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(list) = list.upgrade() else { return };
        list.renew_entry().await;
    }
}
