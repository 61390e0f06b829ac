//! Per-attempt staging tables, for databases that have no transaction to hide a load from readers.

use std::time::Instant;

use shared::sql::Dialect;

use super::error::DbError;
use super::session::Session;
use super::sink::parse_table_path;

const NAME_PREFIX: &str = "sqlstamp_stage_";
const CLOCK_SKEW_MARGIN_SECONDS: i64 = 3600;

#[derive(Default)]
pub struct StagingTable {
    /// In Unix seconds. It is part of the table's name, so that other workers can detect an abandoned table.
    expires_at: i64,
    name: Option<String>,
}

impl StagingTable {
    pub fn set_deadline(&mut self, deadline: Instant) {
        let remaining_seconds = deadline.saturating_duration_since(Instant::now()).as_secs() as i64;
        self.expires_at = shared::clock::now().as_second() + remaining_seconds + CLOCK_SKEW_MARGIN_SECONDS;
    }

    /// Generates and stores a unique qualified name in the schema of `target_table`.
    pub fn generate_name(&mut self, dialect: Dialect, target_table: &str) -> Result<String, DbError> {
        let schema = quote_schema(dialect, target_table)?;
        Ok(self.name.insert(format!("{schema}.{NAME_PREFIX}{}_{:x}", self.expires_at, fastrand::u64(..))).clone())
    }

    /// Empty until [`Self::generate_name`] is called.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// Clears the name and returns the statement that drops the table, if a name was generated.
    pub fn take_drop_statement(&mut self) -> Option<String> {
        self.name.take().map(|name| format!("DROP TABLE IF EXISTS {name}"))
    }
}

/// Drops the expired staging tables in the schema of `target_table`.
pub async fn drop_expired_tables(
    session: &mut dyn Session,
    dialect: Dialect,
    target_table: &str,
) -> Result<(), DbError> {
    let (schema, now) = (quote_schema(dialect, target_table)?, shared::clock::now().as_second());
    // The wildcard depends on the server's version: Hive 4 changed it from `*` to `%`.
    for wildcard in ['%', '*'] {
        let rows = session.query_rows(&format!("SHOW TABLES FROM {schema} LIKE '{NAME_PREFIX}{wildcard}'")).await?;
        for name in rows.iter().flatten().flatten() {
            if parse_expiry(name).is_some_and(|expires_at| expires_at < now) {
                session.execute(&format!("DROP TABLE IF EXISTS {schema}.{}", dialect.quote_identifier(name))).await?;
            }
        }
    }
    Ok(())
}

fn parse_expiry(table_name: &str) -> Option<i64> {
    table_name.strip_prefix(NAME_PREFIX)?.split_once('_')?.0.parse().ok()
}

fn quote_schema(dialect: Dialect, table: &str) -> Result<String, DbError> {
    Ok(dialect.quote_identifier(&parse_table_path(table)?.schema.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiry_is_parsed_only_from_staging_table_names() {
        assert_eq!(parse_expiry("sqlstamp_stage_1800000000_ab12"), Some(1_800_000_000));
        assert_eq!(parse_expiry("sqlstamp_stage_backup_1"), None);
        assert_eq!(parse_expiry("orders_1_2"), None);
    }
}
