//! The at-most-once protocol, for work that cannot be one transaction.
//!
//! The receipt is committed before the work and marked as started. A delivery that finds it unfinished becomes a dead
//! letter instead of repeating the work.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use shared::failpoint::fail_point;
use shared::protocol::concurrency::next_position;
use shared::protocol::report::RunResult;

use super::append_log::ReceiptLog;
use super::attempt_error::AttemptError;
use super::log_entry::LogEntryKind;
use super::provisioning::{ensure_receipt_table, prepare_receipt_table};
use super::receipt::Receipt;
use super::state::{ClaimOutcome, ReceiptState, StartedReceipt, hash_mismatch_error};
use super::table::ReceiptTable;
use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind, ReceiptLogStore, ReceiptStorage};
use crate::error::{ErrorClass, RunError};
use crate::pool::{Datasource, PooledSession};
use crate::rate_limited_log::warn_rate_limited;
use crate::run_context::{Completion, RunContext};

const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Upper bound of the random delay after two attempts have claimed the same receipt log concurrently.
const MAX_CONFLICT_DELAY_MILLIS: u64 = 500;
/// Fits the `bigint` type of every supported database.
const TOKEN_RANGE: Range<u64> = 0..1 << 53;

/// Which statements of an attempt have been applied.
#[derive(Default)]
pub struct StatementProgress {
    /// The number of leading statements that have finished and are not inside an open transaction.
    pub completed_count: usize,
    /// True if any completed statement modified data.
    pub has_effect: bool,
    /// The 1-based number of a statement that may have been applied in part, or without a reply.
    pub in_doubt_statement: Option<usize>,
}

impl StatementProgress {
    fn may_have_effect(&self) -> bool {
        self.has_effect || self.in_doubt_statement.is_some()
    }

    fn describe_effects(&self) -> String {
        let completed = self.has_effect.then(|| describe_completed_statements(self.completed_count));
        let in_doubt = self.in_doubt_statement.map(|number| format!("statement {number} may have taken effect"));
        completed.into_iter().chain(in_doubt).join(", and ")
    }
}

fn describe_completed_statements(count: usize) -> String {
    match count {
        1 => "statement 1 took effect".to_owned(),
        _ => format!("statements 1 to {count} took effect"),
    }
}

fn partially_applied_error(effects: &str, cause: impl Display) -> RunError {
    RunError::new(
        ErrorClass::PartiallyApplied,
        format_args!("stopped part-way ({effects}; a redrive runs it again from the start): {cause}"),
    )
}

/// The error of a delivery that finds `started`, and may not run it again.
pub(super) fn unfinished_work_error(receipt: &Receipt, started: &StartedReceipt) -> RunError {
    let count = started.completed_statements;
    let completed = (count > 0).then(|| describe_completed_statements(count));
    let in_doubt = format!("statements from {} on may have taken effect", count + 1);
    let writer = match receipt.is_written_by_this_run(&started.metadata) {
        true => "an earlier delivery".to_owned(),
        false => format!("the run `{}`", receipt.get_writer_id(&started.metadata)),
    };
    let effects = completed.into_iter().chain([in_doubt]).join(", and ");
    partially_applied_error(&effects, format_args!("{writer} began it and has not finished"))
}

/// What an attempt does about the stored state of its receipt.
#[derive(Debug, PartialEq)]
enum ClaimDecision {
    Acquire,
    ReuseResult(Box<Completion>),
    Reject(RunError),
}

/// One attempt's claim on a receipt. Keep it outside the future that a timeout drops, so that its progress survives.
pub struct Claim<'a> {
    run: &'a RunContext,
    receipt: Receipt<'a>,
    /// True if the work may be repeated after it was partially applied.
    pub is_idempotent: bool,
    /// When the attempt times out.
    deadline: Instant,
    /// Set from just before the claim is written until it is withdrawn.
    stored: Option<StoredClaim>,
    pub progress: StatementProgress,
}

struct StoredClaim {
    table: Arc<ReceiptTable>,
    attempt: StartedReceipt,
    /// The row that this claim overwrote, which a withdrawal restores.
    replaced_attempt: Option<StartedReceipt>,
}

impl<'a> Claim<'a> {
    pub fn new(run: &'a RunContext, receipt: &Receipt<'a>, cancellation: &Cancellation) -> Self {
        Self {
            run,
            receipt: receipt.clone(),
            is_idempotent: run.message.idempotent,
            deadline: cancellation.deadline(),
            stored: None,
            progress: StatementProgress::default(),
        }
    }

    /// Commits the receipt as started, unless an earlier delivery has completed or started it.
    pub async fn acquire(&mut self, session: &mut PooledSession<'_>) -> Result<ClaimOutcome, AttemptError> {
        if session.is_shared() {
            return Err(RunError::permanent(
                "the script cannot run as one transaction, so it needs a session of its own, and the datasource is \
                 behind a pooler in transaction mode; give the task a datasource that connects directly or in session mode",
            )
            .into());
        }
        let table = prepare_receipt_table(session).await?;
        let write_claim = async {
            // A concurrent delivery blocks here, so if it then finds a started receipt, that attempt has terminated.
            table.lock_receipt(session, &self.receipt).await?;
            match table.driver.receipt_storage() {
                ReceiptStorage::Table(_) => self.acquire_row(session, &table).await,
                ReceiptStorage::Log(store) => self.acquire_in_log(session, store, &table).await,
            }
        };
        match write_claim.await {
            Ok(ClaimDecision::Acquire) => {
                fail_point("worker.after_claim");
                Ok(ClaimOutcome::Acquired)
            }
            Ok(ClaimDecision::ReuseResult(result)) => Ok(ClaimOutcome::AlreadyCompleted(result)),
            Ok(ClaimDecision::Reject(error)) => Err(error.into()),
            Err(error) if error.kind == DbErrorKind::DuplicateKey => Err(AttemptError::Restart),
            Err(error) => {
                ensure_receipt_table(session, error).await?;
                Err(AttemptError::Restart)
            }
        }
    }

    async fn acquire_row(
        &mut self,
        session: &mut PooledSession<'_>,
        table: &Arc<ReceiptTable>,
    ) -> Result<ClaimDecision, DbError> {
        let state = table.read_state(session, &self.receipt).await?;
        let decision = self.evaluate_state(&state);
        if decision != ClaimDecision::Acquire {
            return Ok(decision);
        }
        let mut attempt = self.describe_attempt();
        let replaced_attempt = if let ReceiptState::Started(started) = state { Some(started) } else { None };
        let statement = match &replaced_attempt {
            Some(replaced) => {
                let attempts = self.receipt.list_attempts(replaced).into_iter();
                attempt.metadata.earlier_attempts = attempts.filter(|(id, _)| !self.receipt.is_this_run(id)).collect();
                table.build_replace_claim(&self.receipt, replaced.token, &attempt)
            }
            None => table.build_insert_started(&self.receipt, &attempt),
        };
        let (token, is_replacing) = (attempt.token, replaced_attempt.is_some());
        self.stored = Some(StoredClaim { table: table.clone(), attempt, replaced_attempt });
        session.execute_and_commit(&statement).await?;
        // The owner of the replaced claim may have withdrawn it without the lock.
        if is_replacing
            && !matches!(table.read_state(session, &self.receipt).await?, ReceiptState::Started(row) if row.token == token)
        {
            return Err(DbError::new(DbErrorKind::DuplicateKey, "the receipt was modified concurrently"));
        }
        Ok(decision)
    }

    /// Every attempt appends its entry before it reads the log again, so of two concurrent attempts at least one sees
    /// the other and withdraws.
    async fn acquire_in_log(
        &mut self,
        session: &mut PooledSession<'_>,
        store: &'static dyn ReceiptLogStore,
        table: &Arc<ReceiptTable>,
    ) -> Result<ClaimDecision, DbError> {
        let log = ReceiptLog::new(store, table, &self.receipt);
        loop {
            let baseline = log.wait_until_idle(session).await?;
            let state = baseline.compute_state(&self.receipt);
            let (decision, now) = (self.evaluate_state(&state), shared::clock::now());
            if let ReceiptState::Started(started) = &state
                && started.metadata.deadline > Some(now.as_second())
            {
                // There is no lock that shows whether the attempt is alive. Another run waits for it, until a delivery
                // of its own run declares it dead.
                if !self.receipt.is_written_by_this_run(&started.metadata) {
                    continue;
                }
                if decision != ClaimDecision::Acquire {
                    log.append_stop(session, started).await?;
                }
            }
            if decision != ClaimDecision::Acquire {
                return Ok(decision);
            }
            let mut attempt = self.describe_attempt();
            attempt.metadata.written_at = Some(next_position());
            let remaining_seconds = self.deadline.saturating_duration_since(Instant::now()).as_secs();
            attempt.metadata.deadline = Some(now.as_second() + remaining_seconds as i64 + 1);
            self.stored = Some(StoredClaim { table: table.clone(), attempt: attempt.clone(), replaced_attempt: None });
            log.append_start(session, &attempt).await?;
            if log.is_only_writer_since(session, attempt.token, &baseline).await? {
                return Ok(decision);
            }
            log.append_entry(session, attempt.token, attempt.redrive_count, LogEntryKind::Withdrawn).await?;
            self.stored = None;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..MAX_CONFLICT_DELAY_MILLIS))).await;
        }
    }

    fn describe_attempt(&self) -> StartedReceipt {
        StartedReceipt {
            work_hash: self.receipt.work_hash,
            metadata: self.receipt.build_metadata(),
            token: fastrand::u64(TOKEN_RANGE),
            redrive_count: self.receipt.redrive_count,
            completed_statements: 0,
        }
    }

    /// Started work may be repeated only if it is idempotent, or an operator has asked for it.
    fn evaluate_state(&self, state: &ReceiptState) -> ClaimDecision {
        match state {
            ReceiptState::Started(started) if !self.is_idempotent && !self.receipt.may_restart(started) => {
                ClaimDecision::Reject(unfinished_work_error(&self.receipt, started))
            }
            ReceiptState::Absent | ReceiptState::Started(_) => ClaimDecision::Acquire,
            ReceiptState::Completed(completion) => ClaimDecision::ReuseResult(completion.clone().into()),
            ReceiptState::HashMismatch => ClaimDecision::Reject(hash_mismatch_error()),
        }
    }

    async fn update_receipt(&self, session: &mut PooledSession<'_>, update: LogEntryKind) -> Result<(), DbError> {
        let Some(StoredClaim { table, attempt, replaced_attempt }) = &self.stored else { return Ok(()) };
        let (receipt, token) = (&self.receipt, attempt.token);
        if let ReceiptStorage::Log(store) = table.driver.receipt_storage() {
            let log = ReceiptLog::new(store, table, receipt);
            return log.append_entry(session, token, attempt.redrive_count, update).await;
        }
        let statement = match (update, replaced_attempt) {
            (LogEntryKind::Progress(count), _) => table.build_update_progress(receipt, token, count),
            (LogEntryKind::Completed(result), _) => table.build_update_completed(receipt, &result),
            (LogEntryKind::Withdrawn, Some(replaced)) => table.build_replace_claim(receipt, token, replaced),
            (LogEntryKind::Withdrawn, None) => table.build_delete_started(receipt, token),
        };
        session.execute_and_commit(&statement).await
    }

    /// Ignores errors, because the script may have locked tables or changed the session's role.
    pub async fn record_progress(&self, session: &mut PooledSession<'_>, completed_statements: usize) {
        let _ = self.update_receipt(session, LogEntryKind::Progress(completed_statements)).await;
    }

    /// Marks the receipt as completed. An error is only logged, because the work has been applied; a redelivery would
    /// then become a dead letter.
    pub async fn record_completion(&self, session: &mut PooledSession<'_>, result: RunResult) -> Completion {
        fail_point("worker.before_finish");
        let _ = session.restore_session_state().await;
        if let Err(error) = self.update_receipt(session, LogEntryKind::Completed(result.clone())).await {
            warn_rate_limited("cannot mark a receipt as completed", &error);
        }
        Completion::from_commit(result)
    }

    /// Rolls back any open transaction, and withdraws the claim if nothing can have taken effect.
    pub async fn roll_back(&mut self, session: &mut PooledSession<'_>) {
        session.rollback().await;
        if !self.progress.may_have_effect() {
            let _ = session.restore_session_state().await;
            if self.update_receipt(session, LogEntryKind::Withdrawn).await.is_ok() {
                self.stored = None;
            }
        }
    }

    /// Reclassifies `error` if the work was partially applied, and otherwise withdraws a claim that is still stored.
    /// Acquires a session of its own, so release the attempt's session first.
    pub async fn resolve_failure(mut self, datasource: &Datasource, error: RunError) -> RunError {
        let may_have_effect = self.progress.may_have_effect();
        // The token matches only this attempt's claim, so another session can update it without the lock.
        let cancellation = Cancellation::with_timeout(WITHDRAWAL_TIMEOUT);
        if self.stored.as_ref().is_some_and(|stored| !may_have_effect || stored.table.dialect_sql().is_none())
            && let Ok(mut session) = datasource.acquire_session(&cancellation).await
        {
            let outcome = cancellation.run_until_cancelled(self.end_attempt(&mut session)).await;
            let _ = session.finish(outcome).await;
        }
        if !may_have_effect || self.is_idempotent {
            return error;
        }
        if self.progress.in_doubt_statement.is_some() {
            self.run.mark_commit_in_doubt();
        }
        partially_applied_error(&self.progress.describe_effects(), error)
    }

    /// Withdraws the claim if it had no effect. Otherwise records in a log that the attempt has ended, which the release
    /// of the receipt's lock shows elsewhere.
    async fn end_attempt(&mut self, session: &mut PooledSession<'_>) {
        self.roll_back(session).await;
        if let Some(StoredClaim { table, attempt, .. }) = &self.stored
            && let ReceiptStorage::Log(store) = table.driver.receipt_storage()
        {
            let _ = ReceiptLog::new(store, table, &self.receipt).append_stop(session, attempt).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_support::build_run;

    fn evaluate_started_receipt(redrive_count: u32, is_idempotent: bool) -> ClaimDecision {
        let mut run = build_run(json!({"sql": "vacuum", "idempotent": is_idempotent}));
        run.headers.redrive_count = redrive_count;
        let receipt = Receipt::new(&run, "shop", shared::clock::now());
        let started = StartedReceipt { redrive_count: 1, completed_statements: 2, ..StartedReceipt::default() };
        Claim::new(&run, &receipt, &Cancellation::with_timeout(Duration::ZERO))
            .evaluate_state(&ReceiptState::Started(started))
    }

    #[test]
    fn started_receipt_is_rejected_with_the_statements_that_took_effect() {
        let ClaimDecision::Reject(error) = evaluate_started_receipt(1, false) else { panic!("expected a rejection") };
        assert_eq!(error.class, ErrorClass::PartiallyApplied);
        let expected = "statements 1 to 2 took effect, and statements from 3 on may have taken effect";
        assert!(error.to_string().contains(expected), "{error}");
    }

    #[test]
    fn started_receipt_is_acquired_after_a_redrive_or_for_idempotent_work() {
        assert_eq!(evaluate_started_receipt(2, false), ClaimDecision::Acquire);
        assert_eq!(evaluate_started_receipt(1, true), ClaimDecision::Acquire);
    }

    #[test]
    fn progress_describes_completed_and_in_doubt_statements() {
        let progress = StatementProgress { completed_count: 1, has_effect: true, in_doubt_statement: Some(2) };
        assert_eq!(progress.describe_effects(), "statement 1 took effect, and statement 2 may have taken effect");
        assert!(!StatementProgress { completed_count: 3, ..StatementProgress::default() }.may_have_effect());
    }
}
