//! The decoded delivery that an attempt executes, and the result of a successful attempt.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use jiff::Timestamp;
use shared::protocol::concurrency::{Concurrency, next_position};
use shared::protocol::headers::Headers;
use shared::protocol::message::Message;
use shared::protocol::report::{RunResult, Winner};

use crate::error::RunError;

/// Number of worker crashes in quarantine after which a message is not started again.
const MAX_QUARANTINE_CRASHES: u32 = 3;

/// One delivery of a message, with the progress of its attempt.
#[derive(Debug)]
pub struct RunContext {
    pub message: Message,
    /// The headers as they were delivered.
    pub headers: Headers,
    copied_row_count: AtomicU64,
    is_commit_sent: AtomicBool,
    is_in_doubt: AtomicBool,
    position: OnceLock<i64>,
    rejection: OnceLock<RunError>,
}

impl RunContext {
    pub fn new(message: Message, mut headers: Headers) -> Self {
        // Only SQL commits, and leaves a receipt that can resolve the doubt.
        headers.is_in_doubt &= message.payload.sql().is_some();
        Self {
            message,
            copied_row_count: AtomicU64::new(0),
            is_commit_sent: AtomicBool::new(false),
            is_in_doubt: AtomicBool::new(headers.is_in_doubt),
            position: OnceLock::new(),
            rejection: OnceLock::new(),
            headers,
        }
    }

    /// Returns `headers` with what this delivery has learned, for a copy of the message.
    pub(crate) fn build_current_headers(&self) -> Headers {
        let position = self.position.get().copied().or(self.headers.position);
        Headers { is_in_doubt: self.is_in_doubt(), position, ..self.headers.clone() }
    }

    pub(crate) fn concurrency(&self) -> Option<&Concurrency> {
        self.headers.concurrency.as_ref().or(self.message.concurrency.as_ref())
    }

    /// Makes copies of the message keep their order among the runs with the same concurrency key.
    pub(crate) fn set_position(&self, position: i64) {
        let _ = self.position.set(position);
    }

    /// The 1-based number of this attempt since the message was published or last redriven.
    pub fn attempt_number(&self) -> u32 {
        self.headers.attempts + 1
    }

    /// The number of rows that a sync has copied so far; 0 for other task kinds.
    pub fn copied_row_count(&self) -> u64 {
        self.copied_row_count.load(Ordering::Relaxed)
    }

    pub(crate) fn add_copied_rows(&self, row_count: u64) {
        self.copied_row_count.fetch_add(row_count, Ordering::Relaxed);
    }

    /// True if the run may have committed, and its receipt has not been read since.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::Relaxed)
    }

    /// True if this delivery has called [`Self::mark_commit_in_doubt`].
    pub(crate) fn is_commit_sent(&self) -> bool {
        self.is_commit_sent.load(Ordering::Relaxed)
    }

    /// Records that this delivery has sent a statement that commits, and has no reply to it.
    pub(crate) fn mark_commit_in_doubt(&self) {
        self.is_commit_sent.store(true, Ordering::Relaxed);
        self.is_in_doubt.store(true, Ordering::Relaxed);
    }

    pub(crate) fn clear_doubt(&self) {
        self.is_in_doubt.store(false, Ordering::Relaxed);
    }

    /// Keeps the run from starting. It ends with `error`, unless its receipt shows that it has taken effect.
    pub(crate) fn reject(&self, error: RunError) {
        let _ = self.rejection.set(error);
    }

    pub(crate) fn rejection(&self) -> Option<&RunError> {
        self.rejection.get()
    }

    /// False if executing the run only looks up its receipt.
    pub(crate) fn may_start(&self) -> bool {
        self.rejection().is_none() && !self.is_poison_message()
    }

    /// True if `headers.crashes` has reached [`MAX_QUARANTINE_CRASHES`].
    pub(crate) fn is_poison_message(&self) -> bool {
        self.headers.crashes >= MAX_QUARANTINE_CRASHES
    }
}

/// The result of a run whose effect is in the datasource.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Completion {
    pub result: RunResult,
    /// True if an earlier delivery or another run did the work, and `result` comes from the receipt.
    pub is_duplicate: bool,
    /// `None` if there is no receipt.
    pub committed_at: Option<Timestamp>,
    /// The run that did the work, if it is another one that shares the receipt.
    pub committed_by: Option<Winner>,
    /// True if `committed_by` is a replacement of this run.
    pub is_superseded: bool,
}

impl Completion {
    /// The completion of work that leaves no receipt.
    pub fn new(result: RunResult) -> Self {
        Self { result, ..Self::default() }
    }

    /// The completion of work that commits now. Call it while the locks are held, so that conflicting runs are ordered.
    pub(crate) fn from_commit(result: RunResult) -> Self {
        Self { committed_at: Timestamp::from_microsecond(next_position()).ok(), ..Self::new(result) }
    }

    /// Returns the error of a replacement that lost its receipt to a run with other work.
    pub fn find_conflict(&self) -> Option<RunError> {
        let Winner { run_id, .. } =
            self.committed_by.as_ref().filter(|winner| !winner.is_same_work && !self.is_superseded)?;
        Some(RunError::permanent(format_args!(
            "the original run `{run_id}` had committed with other SQL, so this replacement did not run; \
             to apply the new SQL as well, use `sqlstamp rerun {run_id}`"
        )))
    }
}
