//! Stores each receipt log record as a row of a MergeTree table.

use async_trait::async_trait;
use itertools::Itertools;

use super::sql::quote_literal;
use crate::driver::{DbError, LogKey, LogRecord, ReceiptLogStore, Session, TextRow};

pub struct ClickhouseReceiptLog;

#[async_trait]
impl ReceiptLogStore for ClickhouseReceiptLog {
    async fn append_record(
        &self,
        session: &mut dyn Session,
        table: &str,
        key: LogKey<'_>,
        record: LogRecord,
        expires_at: i64,
    ) -> Result<(), DbError> {
        let (project, run_id) = (key.project, quote_literal(key.run_id));
        let (entry, result) = (record.entry, quote_literal(&record.result.unwrap_or_default()));
        let sql = format!("INSERT INTO {table} SELECT '{project}', {run_id}, {expires_at}, '{entry}', {result}");
        session.execute(&sql).await
    }

    async fn read_records(
        &self,
        session: &mut dyn Session,
        table: &str,
        key: LogKey<'_>,
    ) -> Result<Vec<LogRecord>, DbError> {
        let (project, run_id) = (key.project, quote_literal(key.run_id));
        let sql = format!("SELECT entry, result FROM {table} WHERE name = '{project}' AND run_id = {run_id}");
        let to_record = |row: TextRow| {
            let mut values = row.into_iter();
            LogRecord { entry: values.next().flatten().unwrap_or_default(), result: values.next().flatten() }
        };
        Ok(session.query_rows(&sql).await?.into_iter().map(to_record).collect())
    }

    async fn read_entries(
        &self,
        session: &mut dyn Session,
        table: &str,
        keys: &[LogKey<'_>],
    ) -> Result<Vec<Vec<String>>, DbError> {
        let Some(LogKey { project, .. }) = keys.first() else { return Ok(Vec::new()) };
        let run_ids = keys.iter().map(|key| quote_literal(key.run_id)).join(", ");
        let sql = format!("SELECT run_id, entry FROM {table} WHERE name = '{project}' AND run_id IN ({run_ids})");
        let rows = session.query_rows(&sql).await?;
        let pairs = rows.into_iter().filter_map(|row| row.into_iter().flatten().collect_tuple::<(_, _)>());
        let entries_by_run = pairs.into_group_map();
        Ok(keys.iter().map(|key| entries_by_run.get(key.run_id).cloned().unwrap_or_default()).collect())
    }

    async fn prune_records(
        &self,
        session: &mut dyn Session,
        table: &str,
        now: i64,
        _parse_expiry: for<'a> fn(&'a str) -> Option<i64>,
    ) -> Result<(), DbError> {
        let filter = format!("WHERE expires_at < {now}");
        // A mutation is expensive even if it matches no row.
        if session.query_value(&format!("SELECT 1 FROM {table} {filter} LIMIT 1")).await?.is_some() {
            session.execute(&format!("ALTER TABLE {table} DELETE {filter}")).await?;
        }
        Ok(())
    }
}
