//! Stores each receipt log record as the name of an empty partition. Reading and writing a partition involves only the
//! metastore, whereas a row would start a job on the cluster.

use async_trait::async_trait;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use itertools::Itertools;

use super::sql::quote_literal;
use crate::driver::{DbError, LogKey, LogRecord, MAX_LOG_RESULT_BYTES, ReceiptLogStore, Session};

const PARTITIONS_PER_DROP: usize = 100;

pub struct HiveReceiptLog;

#[async_trait]
impl ReceiptLogStore for HiveReceiptLog {
    async fn append_record(
        &self,
        session: &mut dyn Session,
        table: &str,
        key: LogKey<'_>,
        record: LogRecord,
        _expires_at: i64,
    ) -> Result<(), DbError> {
        let partition = format_partition_spec(key.lock_key, record);
        session.execute(&format!("ALTER TABLE {table} ADD IF NOT EXISTS {partition}")).await
    }

    async fn read_records(
        &self,
        session: &mut dyn Session,
        table: &str,
        key: LogKey<'_>,
    ) -> Result<Vec<LogRecord>, DbError> {
        let rows =
            session.query_rows(&format!("SHOW PARTITIONS {table} PARTITION (run = '{:x}')", key.lock_key)).await?;
        let parse_record = |name: &str| {
            parse_partition_name(name)
                .ok_or_else(|| DbError::permanent(format_args!("invalid receipt partition `{name}` in {table}")))
        };
        rows.iter().map(|row| parse_record(row[0].as_deref().unwrap_or_default())).collect()
    }

    async fn read_entries(
        &self,
        session: &mut dyn Session,
        table: &str,
        keys: &[LogKey<'_>],
    ) -> Result<Vec<Vec<String>>, DbError> {
        let rows = session.query_rows(&format!("SHOW PARTITIONS {table}")).await?;
        let names = rows.iter().flatten().flatten();
        let pairs = names.filter_map(|name| Some((name.split_once('/')?.0, parse_partition_name(name)?.entry)));
        let entries_by_run = pairs.into_group_map();
        let find_entries = |key: &LogKey| entries_by_run.get(&*format!("run={:x}", key.lock_key)).cloned();
        Ok(keys.iter().map(|key| find_entries(key).unwrap_or_default()).collect())
    }

    async fn prune_records(
        &self,
        session: &mut dyn Session,
        table: &str,
        now: i64,
        parse_expiry: for<'a> fn(&'a str) -> Option<i64>,
    ) -> Result<(), DbError> {
        let rows = session.query_rows(&format!("SHOW PARTITIONS {table}")).await?;
        let is_expired = |name: &&String| {
            parse_partition_name(name).and_then(|record| parse_expiry(&record.entry)).is_some_and(|expiry| expiry < now)
        };
        let expired =
            rows.iter().flatten().flatten().filter(is_expired).map(|name| to_partition_spec(name)).collect_vec();
        for partitions in expired.chunks(PARTITIONS_PER_DROP) {
            session.execute(&format!("ALTER TABLE {table} DROP IF EXISTS {}", partitions.join(", "))).await?;
        }
        Ok(())
    }
}

fn format_partition_spec(lock_key: i64, LogRecord { entry, result }: LogRecord) -> String {
    let result = result.filter(|json| json.len() <= MAX_LOG_RESULT_BYTES).unwrap_or("null".into());
    format!("PARTITION (run = '{lock_key:x}', entry = '{entry}', result = '{}')", BASE64_URL_SAFE_NO_PAD.encode(result))
}

/// `name` has the format of SHOW PARTITIONS: `run=…/entry=…/result=…`.
fn parse_partition_name(name: &str) -> Option<LogRecord> {
    let (entry, result) = name.split_once("/entry=")?.1.split_once("/result=")?;
    let result = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(result).ok()?).ok();
    Some(LogRecord { entry: entry.to_owned(), result })
}

/// Converts a `name` from SHOW PARTITIONS to a PARTITION clause.
fn to_partition_spec(name: &str) -> String {
    let pairs = name.split('/').filter_map(|pair| pair.split_once('='));
    format!("PARTITION ({})", pairs.map(|(column, value)| format!("{column} = {}", quote_literal(value))).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_maps_to_a_partition_and_back() {
        let (name, record) =
            ("run=ff/entry=1-a/result=e30", LogRecord { entry: "1-a".into(), result: Some("{}".into()) });
        assert_eq!(format_partition_spec(255, record.clone()), to_partition_spec(name));
        assert_eq!(parse_partition_name(name), Some(record));
        assert_eq!(parse_partition_name("day=2020-08-31"), None);
    }

    #[test]
    fn oversized_result_is_stored_as_null() {
        let format = |result| format_partition_spec(1, LogRecord { entry: "1-a".into(), result });
        assert_eq!(format(Some("x".repeat(MAX_LOG_RESULT_BYTES + 1))), format(None));
    }
}
