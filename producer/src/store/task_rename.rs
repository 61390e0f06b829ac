//! Moves a task's rows in every table to another key. Run ids and message bodies keep the former key.

use super::backend::values;
use super::transaction::Transaction;
use crate::error::Result;

/// Each table whose rows can be updated in place, with its column of task keys.
const UPDATED_COLUMNS: [(&str, &str); 4] = [
    ("sqlstamp_runs", "task"),
    ("sqlstamp_dead", "task"),
    ("sqlstamp_backfills", "task"),
    ("sqlstamp_changes", "subject"),
];
/// Each table whose primary key includes `task`: its other key columns, its value columns, and what to do with a row
/// that the new key has too.
const MERGED_TABLES: [(&str, &str, &str, &str); 5] = [
    ("sqlstamp_tallies", "project, line, state", "runs", "update set runs = t.runs + excluded.runs"),
    ("sqlstamp_causes", "project, cause", "runs", "update set runs = t.runs + excluded.runs"),
    ("sqlstamp_troubles", "project, is_behind", "instant", "nothing"),
    ("sqlstamp_deadlines", "project", "schedule, checked_to, due_at", "nothing"),
    ("sqlstamp_tasks", "project", "watermark", "update set watermark = coalesce(t.watermark, excluded.watermark)"),
];

impl Transaction {
    /// Deletes the cursor and history of `former_key`, which the caller must have merged.
    pub async fn rename_task(&mut self, former_key: &str, key: &str) -> Result<()> {
        for (table, column) in UPDATED_COLUMNS {
            let sql = format!("update {table} set {column} = $3 where {column} = $2 and project = $1");
            self.execute(&sql, values![former_key, key]).await?;
        }
        for (table, key_columns, value_columns, action) in MERGED_TABLES {
            let sql = format!(
                "insert into {table} as t (task, {key_columns}, {value_columns})
                select $3, {key_columns}, {value_columns} from {table} where task = $2 and project = $1
                on conflict (task, {key_columns}) do {action}"
            );
            self.execute(&sql, values![former_key, key]).await?;
            self.execute(&format!("delete from {table} where task = $2 and project = $1"), values![former_key]).await?;
        }
        Ok(())
    }
}
