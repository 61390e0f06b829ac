//! Proves that a server can keep receipts. An engine may implement the protocol of a supported database without its
//! keys or transactions, and a receipt table may have been created by hand.

use super::table::ReceiptTable;
use crate::driver::{DbError, DbErrorKind, TransactionMode};
use crate::pool::PooledSession;

/// The `name` column of the probe's rows. It is not a valid project name.
const PROBE_PROJECT: &str = "(probe)";

/// Fails unless `table` rejects a duplicate key at once, and a rollback removes its rows. Leaves no row.
pub async fn verify_receipt_table(session: &mut PooledSession<'_>, table: &ReceiptTable) -> Result<(), DbError> {
    let Some(dialect_sql) = table.dialect_sql() else { return Ok(()) };
    let (name, id) = (&table.name, format!("{:032x}", fastrand::u128(..)));
    let build_insert = |number: u8| {
        let columns = "name, run_id, work_hash, expires_at";
        format!("INSERT INTO {name} ({columns}) VALUES ('{PROBE_PROJECT}', '{id}', '{number}', {number})")
    };
    let probe_rows = format!("FROM {name} WHERE name = '{PROBE_PROJECT}' AND run_id = '{id}'");
    let count_rows = format!("SELECT count(*) {probe_rows}");

    let duplicate_result = run_and_roll_back(session, &build_insert(1), &build_insert(2)).await?;
    let mut defect = None;
    if session.query_value(&count_rows).await?.as_deref() != Some("0") {
        defect = Some("a rollback does not remove its rows; it needs a transactional storage engine");
    } else if let Err(error) = duplicate_result {
        if error.kind != DbErrorKind::DuplicateKey {
            return Err(error);
        }
    } else {
        defect =
            Some("it accepts two rows with the same `name` and `run_id`; it needs an enforced primary key on them");
    }
    if let Some(ddl) = dialect_sql.transactional_ddl_probe().filter(|_| defect.is_none()) {
        // A server that refuses DDL in a transaction is safe, since the script then fails as a whole.
        let _ = run_and_roll_back(session, &build_insert(1), ddl).await?;
        if session.query_value(&count_rows).await?.as_deref() != Some("0") {
            defect =
                Some("the server commits before DDL; on CockroachDB, turn `autocommit_before_ddl` off for the role");
        }
    }
    if let Some(query) = dialect_sql.ddl_atomicity_query().filter(|_| defect.is_none())
        && session.query_value(query).await?.as_deref() == Some("off")
    {
        defect =
            Some("the server can commit a transaction without its DDL; turn `strict_ddl_atomicity` on for the role");
    }
    let Some(defect) = defect else { return Ok(()) };
    let _ = session.execute_and_commit(&format!("DELETE {probe_rows}")).await;
    Err(DbError::permanent(format_args!("{name} cannot keep a run from taking effect twice: {defect}")))
}

/// Runs `insert` and then `statement` in a transaction that is rolled back, and returns the outcome of `statement`.
async fn run_and_roll_back(
    session: &mut PooledSession<'_>,
    insert: &str,
    statement: &str,
) -> Result<Result<(), DbError>, DbError> {
    let transaction = async {
        session.begin(TransactionMode::ReadWrite, &[]).await?;
        session.execute(insert).await?;
        Ok(session.execute(statement).await)
    };
    let outcome = transaction.await;
    session.rollback().await;
    outcome
}
