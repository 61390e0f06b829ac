//! Looks up and caches how the tables that a script writes behave in a transaction.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shared::sql::{Script, StatementClass, TableName};

use crate::driver::{DbError, TableBehavior};
use crate::pool::PooledSession;

/// Long enough to make the lookup negligible under a backlog, and short enough to notice an `ALTER TABLE`.
const CACHE_TTL: Duration = Duration::from_secs(1);
const MAX_CACHED_TABLES: usize = 4096;

#[derive(Default)]
struct TableBehaviorCache(Mutex<HashMap<TableName, (TableBehavior, Instant)>>);

impl TableBehaviorCache {
    fn get(&self, table: &TableName) -> Option<TableBehavior> {
        let (behavior, cached_at) = *self.0.lock().get(table)?;
        (cached_at.elapsed() < CACHE_TTL).then_some(behavior)
    }

    fn insert(&self, table: TableName, behavior: TableBehavior) {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_CACHED_TABLES {
            entries.clear();
        }
        entries.insert(table, (behavior, Instant::now()));
    }
}

/// Returns the most restrictive behavior among `tables`, ignoring those that do not exist.
pub async fn get_combined_behavior<'a>(
    session: &mut PooledSession<'_>,
    tables: impl IntoIterator<Item = &'a TableName, IntoIter: Send>,
) -> Result<TableBehavior, DbError> {
    let cache = session.datasource.extension::<TableBehaviorCache>();
    let mut combined = TableBehavior::Transactional;
    for table in tables {
        if let Some(behavior) = cache.get(table) {
            combined = combined.max(behavior);
        } else if let Some(behavior) = session.get_table_behavior(table).await? {
            combined = combined.max(behavior);
            cache.insert(table.clone(), behavior);
        }
    }
    Ok(combined)
}

/// Returns true if `script` writes a table whose changes survive a rollback, such as a MyISAM table.
pub async fn writes_non_transactional_table(
    session: &mut PooledSession<'_>,
    script: &Script<'_>,
) -> Result<bool, DbError> {
    if !session.driver().capabilities().has_non_transactional_tables {
        return Ok(false);
    }
    let (mut current_database, mut tables) = (None, HashSet::new());
    for (statement, class) in &script.statements {
        let mut tokens = statement.code_tokens();
        if tokens.next().is_some_and(|verb| verb.is("use")) {
            current_database = tokens.next().map(|name| name.text.to_owned());
        } else if *class == StatementClass::Write {
            let qualify_name = |name: TableName| TableName { schema: name.schema.or(current_database.clone()), ..name };
            tables.extend(statement.find_written_tables().into_iter().map(qualify_name));
        }
    }
    Ok(get_combined_behavior(session, &tables).await? == TableBehavior::NonTransactional)
}
