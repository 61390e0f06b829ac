//! Sizes a worker's prefetch: large enough that fast runs never wait for the broker, and small enough not to withhold
//! messages that an idle worker could start.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The worker reads ahead about twice as many messages as it finished within this time.
const THROUGHPUT_WINDOW: Duration = Duration::from_millis(150);
const MAX_READ_AHEAD: usize = 2048;
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
/// A smaller read-ahead means that the worker finishes fewer than about 200 runs a second.
const MIN_FAST_READ_AHEAD: usize = 64;
/// Additional prefetch during a queue scan.
const SCAN_READ_AHEAD: usize = 256;
/// How long head-of-line blocking must last before a scan starts.
const SCAN_DELAY: Duration = Duration::from_millis(1500);
const MAX_SCAN_DURATION: Duration = Duration::from_secs(5);
/// A scan has reached the end of the queue if no message arrives for this long.
const SCAN_IDLE_TIMEOUT: Duration = Duration::from_millis(300);
const MIN_SCAN_COOLDOWN: Duration = Duration::from_secs(1);

pub struct PrefetchController {
    slot_count: usize,
    /// Prefetch in addition to `slot_count`: 0 or a power of two.
    read_ahead: usize,
    /// The finish time and run count of each fast job within [`THROUGHPUT_WINDOW`].
    recent_jobs: VecDeque<(Instant, usize)>,
    recent_run_count: usize,
    /// An exponential moving average.
    average_body_bytes: usize,
    scan: QueueScan,
}

/// One queue serves all datasources, so the runs of a slow datasource can block those behind them. A scan passes
/// through the queue once, starts the runs that can start, and requeues the rest in the same order.
enum QueueScan {
    Inactive {
        blocked_since: Option<Instant>,
    },
    Active {
        started_at: Instant,
        last_arrival_at: Instant,
        first_requeued_id: Option<String>,
    },
    /// Fetching would only return the messages that the scan has requeued.
    Cooldown {
        until: Instant,
    },
}

impl QueueScan {
    fn start(now: Instant) -> Self {
        Self::Active { started_at: now, last_arrival_at: now, first_requeued_id: None }
    }

    fn start_cooldown(scan_started_at: Instant, now: Instant) -> Self {
        Self::Cooldown { until: now + (2 * (now - scan_started_at)).max(MIN_SCAN_COOLDOWN) }
    }
}

impl PrefetchController {
    pub fn new(slot_count: usize) -> Self {
        Self {
            slot_count,
            read_ahead: 0,
            recent_jobs: VecDeque::new(),
            recent_run_count: 0,
            average_body_bytes: 1,
            scan: QueueScan::Inactive { blocked_since: None },
        }
    }

    pub fn is_scanning(&self) -> bool {
        matches!(self.scan, QueueScan::Active { .. })
    }

    pub fn is_draining_quickly(&self) -> bool {
        self.read_ahead >= MIN_FAST_READ_AHEAD
    }

    /// Rounds an extra prefetch of `count` up, so that it changes seldom while many runs finish.
    pub fn round_extra_prefetch(&self, count: usize) -> usize {
        count.next_multiple_of(self.read_ahead.max(1))
    }

    /// Ends a scan when the first run that it requeued arrives again.
    pub fn record_arrival(&mut self, run_id: &str, body_bytes: usize, now: Instant) {
        self.average_body_bytes = (self.average_body_bytes * 15 + body_bytes).div_ceil(16);
        if let QueueScan::Active { started_at, last_arrival_at, first_requeued_id } = &mut self.scan {
            *last_arrival_at = now;
            if first_requeued_id.as_deref() == Some(run_id) {
                self.scan = QueueScan::start_cooldown(*started_at, now);
            }
        }
    }

    pub fn record_requeue(&mut self, run_id: &str) {
        if let QueueScan::Active { first_requeued_id, .. } = &mut self.scan {
            first_requeued_id.get_or_insert_with(|| run_id.to_owned());
        }
    }

    pub fn record_fast_job(&mut self, run_count: usize, now: Instant) {
        self.recent_jobs.push_back((now, run_count));
        self.recent_run_count += run_count;
    }

    /// Advances the controller to `now`, and returns how many unacknowledged deliveries the worker may have.
    pub fn update_prefetch(&mut self, running_job_count: usize, is_head_of_line_blocked: bool, now: Instant) -> usize {
        let is_expired = |(finished_at, _): &mut (Instant, usize)| now - *finished_at > THROUGHPUT_WINDOW;
        while let Some((_, run_count)) = self.recent_jobs.pop_front_if(is_expired) {
            self.recent_run_count -= run_count;
        }
        let max_by_bytes = MAX_READ_AHEAD_BYTES / self.average_body_bytes;
        let target = (2 * self.recent_run_count).min(MAX_READ_AHEAD).min(max_by_bytes);
        // Each change costs a request to the broker, so small deviations from the target are tolerated.
        if target >= 2 * self.read_ahead.max(2) || target < self.read_ahead.div_ceil(4) {
            self.read_ahead = target.checked_ilog2().map_or(0, |exponent| 1 << exponent);
        }
        self.advance_scan(is_head_of_line_blocked, now);
        match self.scan {
            QueueScan::Inactive { .. } => self.slot_count + self.read_ahead,
            QueueScan::Active { .. } => self.slot_count + self.read_ahead + SCAN_READ_AHEAD.min(max_by_bytes).max(1),
            QueueScan::Cooldown { .. } => running_job_count.clamp(1, self.slot_count) + self.read_ahead,
        }
    }

    fn advance_scan(&mut self, is_blocked: bool, now: Instant) {
        self.scan = match self.scan {
            QueueScan::Inactive { blocked_since: Some(since) } if is_blocked && now - since > SCAN_DELAY => {
                QueueScan::start(now)
            }
            QueueScan::Inactive { blocked_since } => {
                QueueScan::Inactive { blocked_since: is_blocked.then(|| blocked_since.unwrap_or(now)) }
            }
            QueueScan::Active { started_at, last_arrival_at, .. }
                if now - last_arrival_at > SCAN_IDLE_TIMEOUT || now - started_at > MAX_SCAN_DURATION =>
            {
                QueueScan::start_cooldown(started_at, now)
            }
            QueueScan::Cooldown { until } if now >= until && is_blocked => QueueScan::start(now),
            QueueScan::Cooldown { until } if now >= until => QueueScan::Inactive { blocked_since: None },
            QueueScan::Active { .. } | QueueScan::Cooldown { .. } => return,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOT_COUNT: usize = 8;
    const MILLISECOND: Duration = Duration::from_millis(1);

    /// Returns a controller whose scan has just started, and the current time.
    fn start_scan() -> (PrefetchController, Instant) {
        let (mut controller, start) = (PrefetchController::new(SLOT_COUNT), Instant::now());
        assert_eq!(controller.update_prefetch(2, true, start), SLOT_COUNT);
        let now = start + SCAN_DELAY + MILLISECOND;
        assert_eq!(controller.update_prefetch(2, true, now), SLOT_COUNT + SCAN_READ_AHEAD);
        (controller, now)
    }

    #[test]
    fn read_ahead_follows_recent_throughput_in_powers_of_two() {
        let (mut controller, now) = (PrefetchController::new(SLOT_COUNT), Instant::now());
        for (run_count, expected_read_ahead) in [(1, 0), (49, 64), (10, 64), (10, 128), (5000, MAX_READ_AHEAD)] {
            controller.record_fast_job(run_count, now);
            assert_eq!(controller.update_prefetch(0, false, now), SLOT_COUNT + expected_read_ahead);
        }
        assert_eq!(controller.update_prefetch(0, false, now + THROUGHPUT_WINDOW + MILLISECOND), SLOT_COUNT);
    }

    #[test]
    fn large_messages_limit_the_read_ahead() {
        let (mut controller, now) = (PrefetchController::new(SLOT_COUNT), Instant::now());
        (0..500).for_each(|_| controller.record_arrival("a", MAX_READ_AHEAD_BYTES / 4, now));
        controller.record_fast_job(500, now);
        assert_eq!(controller.update_prefetch(0, false, now), SLOT_COUNT + 4);
    }

    #[test]
    fn interrupted_blocking_does_not_start_a_scan() {
        let (mut controller, start) = (PrefetchController::new(SLOT_COUNT), Instant::now());
        for (step, is_blocked) in [(0, true), (1, false), (2, true)] {
            controller.update_prefetch(2, is_blocked, start + SCAN_DELAY * step);
            assert!(!controller.is_scanning());
        }
    }

    #[test]
    fn scan_ends_when_its_first_requeued_run_arrives_again() {
        let (mut controller, now) = start_scan();
        controller.record_requeue("first");
        controller.record_requeue("second");
        controller.record_arrival("second", 100, now);
        assert!(controller.is_scanning());
        controller.record_arrival("first", 100, now);
        assert_eq!(controller.update_prefetch(2, true, now), 2);
        assert_eq!(controller.update_prefetch(2, false, now + MIN_SCAN_COOLDOWN), SLOT_COUNT);
    }

    #[test]
    fn scan_ends_at_the_end_of_the_queue_and_repeats_after_the_cooldown() {
        let (mut controller, now) = start_scan();
        let now = now + SCAN_IDLE_TIMEOUT + MILLISECOND;
        assert_eq!(controller.update_prefetch(2, true, now), 2);
        controller.update_prefetch(2, true, now + MIN_SCAN_COOLDOWN);
        assert!(controller.is_scanning());
    }
}
