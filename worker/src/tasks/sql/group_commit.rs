//! Group commit: several batchable writes to one datasource share a transaction and one receipt `INSERT`.
//!
//! A group commits as a whole or not at all. After an error, the caller executes each member individually, which
//! isolates the duplicate or the failing run, and resolves a commit whose reply was lost.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use shared::failpoint::fail_point;
use shared::protocol::report::RunResult;

use super::batchable_write::BatchableWrite;
use super::table_behavior::get_combined_behavior;
use crate::cancellation::Cancellation;
use crate::driver::{DbError, DbErrorKind, ResultLimit, TableBehavior};
use crate::error::ErrorClass;
use crate::pool::{Datasources, PooledSession};
use crate::receipt::Receipt;
use crate::receipt::concurrency_lock::{TransactionOptions, begin_transaction, build_concurrency_lock};
use crate::receipt::provisioning::prepare_receipt_table;
use crate::receipt::table::ReceiptTable;
use crate::run_context::{Completion, RunContext};
use crate::time_zone::verify_run_date;

pub struct GroupMember {
    pub run: Arc<RunContext>,
    pub write: Arc<BatchableWrite>,
}

impl GroupMember {
    /// Assumes that each statement affects one row.
    fn estimate_rows_affected(&self) -> u64 {
        self.write.statement_ranges.len() as u64
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupCommitError {
    /// A member already has a receipt or is blocked by its concurrency key, or the receipt table does not exist yet.
    /// The statements are not the cause.
    ReceiptRejected,
    /// The connection, a statement or the commit failed or timed out, or a written table has triggers or cannot be
    /// rolled back.
    ExecutionFailed,
}

impl From<DbError> for GroupCommitError {
    fn from(_: DbError) -> Self {
        Self::ExecutionFailed
    }
}

/// Commits `members`, which must be non-empty and share a datasource. Returns the completion of each member.
pub async fn commit_group(
    members: &[GroupMember],
    datasources: &Datasources,
    cancellation: &Cancellation,
) -> Result<Vec<Completion>, GroupCommitError> {
    let datasource = datasources.get(&members[0].run.message.datasource).or(Err(GroupCommitError::ExecutionFailed))?;
    for member in members {
        verify_run_date(&member.run.message, datasources, cancellation)
            .await
            .or(Err(GroupCommitError::ExecutionFailed))?;
    }
    let mut session = datasource.acquire_session(cancellation).await.or(Err(GroupCommitError::ExecutionFailed))?;
    let transaction = async {
        let outcome = run_transaction(&mut session, members).await;
        if outcome.is_err() {
            session.rollback().await;
        }
        outcome
    };
    let outcome = cancellation.run_until_cancelled(transaction).await;
    session.finish(outcome).await.unwrap_or(Err(GroupCommitError::ExecutionFailed))
}

async fn run_transaction(
    session: &mut PooledSession<'_>,
    members: &[GroupMember],
) -> Result<Vec<Completion>, GroupCommitError> {
    let table = prepare_receipt_table(session).await.map_err(|_| GroupCommitError::ExecutionFailed)?;
    let written_tables: HashSet<_> = members.iter().flat_map(|member| &member.write.tables).collect();
    if get_combined_behavior(session, written_tables).await? != TableBehavior::Transactional {
        return Err(GroupCommitError::ExecutionFailed);
    }
    let (project, now) = (&session.datasource.settings.name, shared::clock::now());
    let receipts = members.iter().map(|member| Receipt::new(&member.run, project, now)).collect_vec();
    // Members with one key run one after the other, so they share a slot.
    let runs = members.iter().map(|member| &*member.run);
    let runs_with_distinct_keys = runs.unique_by(|run| run.concurrency().map(|concurrency| &concurrency.key));
    let locks = runs_with_distinct_keys.filter_map(|run| build_concurrency_lock(run, project)).collect_vec();

    begin_transaction(session, TransactionOptions::read_write(&locks)).await.map_err(|error| match error.class {
        ErrorClass::Blocked => GroupCommitError::ReceiptRejected,
        _ => GroupCommitError::ExecutionFailed,
    })?;
    session.execute(&build_receipt_insert(&table, members, &receipts)).await.map_err(|error| match error.kind {
        DbErrorKind::DuplicateKey | DbErrorKind::MissingTable => GroupCommitError::ReceiptRejected,
        _ => GroupCommitError::ExecutionFailed,
    })?;
    let rows_affected = execute_members(session, members).await?;
    if let Some(corrections) = build_receipt_corrections(&table, members, &receipts, &rows_affected) {
        session.execute(&corrections).await?;
    }
    let results = rows_affected.into_iter().map(RunResult::from_rows_affected);
    let completions = results.map(Completion::from_commit).collect();
    fail_point("worker.before_commit");
    members.iter().for_each(|member| member.run.mark_commit_in_doubt());
    session.commit().await?;
    fail_point("worker.after_commit");
    members.iter().for_each(|member| member.run.clear_doubt());
    Ok(completions)
}

fn build_receipt_insert(table: &ReceiptTable, members: &[GroupMember], receipts: &[Receipt]) -> String {
    let rows = receipts.iter().zip(members.iter().map(GroupMember::estimate_rows_affected));
    let mut sql = table.build_insert(rows);
    if let Some(setup) = table.dialect_sql().and_then(|dialect_sql| dialect_sql.group_commit_setup()) {
        sql.push(';');
        sql.push_str(setup);
    }
    sql
}

/// Sends the statements of all `members` in one request, and returns the rows that each member affected.
async fn execute_members(
    session: &mut PooledSession<'_>,
    members: &[GroupMember],
) -> Result<Vec<u64>, GroupCommitError> {
    let mut statements = Vec::with_capacity(members.len());
    for GroupMember { run, write } in members {
        let sql = run.message.payload.sql().ok_or(GroupCommitError::ExecutionFailed)?;
        statements.extend(write.statement_ranges.iter().map(|range| &sql[range.clone()]));
    }
    let reply = session.query(&statements.join(";\n"), ResultLimit::Capped).await?;
    if reply.result_set.is_some() || reply.affected_row_counts.len() != statements.len() {
        return Err(GroupCommitError::ExecutionFailed);
    }
    let mut row_counts = reply.affected_row_counts.into_iter();
    Ok(members.iter().map(|member| row_counts.by_ref().take(member.write.statement_ranges.len()).sum()).collect())
}

/// Builds the `UPDATE` statements for the receipts whose estimate differs from `rows_affected`, if there are any.
fn build_receipt_corrections(
    table: &ReceiptTable,
    members: &[GroupMember],
    receipts: &[Receipt],
    rows_affected: &[u64],
) -> Option<String> {
    let mut receipts_by_row_count: BTreeMap<u64, Vec<&Receipt>> = BTreeMap::new();
    for (member, receipt, &row_count) in itertools::izip!(members, receipts, rows_affected) {
        if row_count != member.estimate_rows_affected() {
            receipts_by_row_count.entry(row_count).or_default().push(receipt);
        }
    }
    let mut updates = receipts_by_row_count
        .iter()
        .map(|(row_count, receipts)| table.build_update_rows_affected(receipts, *row_count));
    (!receipts_by_row_count.is_empty()).then(|| updates.join(";"))
}
