//! Applies the schema migrations. Several processes may start concurrently.

use shared::error::ValidationError;

use super::backend::values;
use super::transaction::Transaction;
use crate::error::Result;

/// The SQLite and the PostgreSQL script of each migration. A store's version is the number of applied migrations.
pub(super) const MIGRATIONS: [(&str, &str); 6] = [
    (include_str!("sqlite/1_initial_schema.sql"), include_str!("postgres/1_initial_schema.sql")),
    (include_str!("sqlite/2_undecoded_reports.sql"), include_str!("postgres/2_undecoded_reports.sql")),
    (include_str!("sqlite/3_logical_runs.sql"), include_str!("postgres/3_logical_runs.sql")),
    (include_str!("sqlite/4_stale_runs.sql"), include_str!("postgres/4_stale_runs.sql")),
    (include_str!("sqlite/5_schedule_history.sql"), include_str!("postgres/5_schedule_history.sql")),
    ("", include_str!("postgres/6_replica_identity.sql")),
];
/// "sqlstamp" in ASCII.
const ADVISORY_LOCK_KEY: i64 = 0x7371_6c73_7461_6d70;

/// Fails if a newer sqlstamp has migrated the store.
pub fn validate_version(version: i64) -> Result<usize, ValidationError> {
    usize::try_from(version).ok().filter(|version| *version <= MIGRATIONS.len()).ok_or_else(|| {
        ValidationError(format!(
            "the store has version {version}, and this sqlstamp supports versions up to {}: upgrade sqlstamp",
            MIGRATIONS.len()
        ))
    })
}

/// Only reads, so that a normal start waits for no writer and needs no privilege to create tables.
pub async fn is_up_to_date(mut transaction: Transaction) -> Result<bool> {
    Ok(read_version(&mut transaction).await? == MIGRATIONS.len()
        && transaction.find_first_sequence_number().await?.is_some())
}

/// Applies the pending migrations and registers the project, in one write transaction.
pub async fn apply_migrations(mut transaction: Transaction) -> Result<()> {
    // On SQLite, the write transaction itself excludes other processes.
    let lock_sql = transaction.for_backend(None, Some(format!("select pg_advisory_xact_lock({ADVISORY_LOCK_KEY})")));
    if let Some(lock_sql) = lock_sql {
        transaction.execute_script(&lock_sql).await?;
    }
    let version = read_version(&mut transaction).await?;
    if version == 0 {
        let sql = "create table sqlstamp_schema (version bigint not null); insert into sqlstamp_schema values (0)";
        transaction.execute_script(sql).await?;
    }
    for (sqlite_script, postgres_script) in &MIGRATIONS[version..] {
        transaction.execute_script(transaction.for_backend(sqlite_script, postgres_script)).await?;
    }
    transaction.execute("update sqlstamp_schema set version = $2", values![MIGRATIONS.len()]).await?;
    transaction.register_project().await?;
    transaction.commit().await
}

async fn read_version(transaction: &mut Transaction) -> Result<usize> {
    let count_tables_sql = transaction.for_backend(
        "select count(*) from sqlite_schema where name = 'sqlstamp_schema'",
        "select count(*) from pg_tables where tablename = 'sqlstamp_schema'
            and schemaname = any(current_schemas(false))",
    );
    if transaction.query_integer(count_tables_sql, values![]).await? == Some(0) {
        return Ok(0);
    }
    let version = transaction.query_integer("select version from sqlstamp_schema", values![]).await?;
    Ok(validate_version(version.unwrap_or(0))?)
}
