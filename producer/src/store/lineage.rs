//! `sqlstamp_lineage`, `sqlstamp_lineage_tables` and `sqlstamp_lineage_tasks`: lineage for users to query with SQL.

use std::collections::HashMap;

use lineage::Node;

use super::backend::{Value, values};
use super::records::LineageRecord;
use super::transaction::{Transaction, to_batch};
use crate::error::Result;

const EDGE_COLUMNS: &str =
    "task, target_datasource, target_table, target_column, source_datasource, source_table, source_column, ambiguous";

/// Replaces NUL characters, which PostgreSQL rejects in text.
fn encode_text(text: &str) -> Value {
    text.replace('\0', "\u{fffd}").into()
}

fn encode_edge(task: &str, (target, source, is_ambiguous): &(Node, Node, bool)) -> Vec<Value> {
    let encode_node =
        |node: &Node| [&*node.datasource, &node.table, node.column.as_deref().unwrap_or("*")].map(encode_text);
    let nodes = encode_node(target).into_iter().chain(encode_node(source));
    [task.into()].into_iter().chain(nodes).chain([(*is_ambiguous).into()]).collect()
}

impl Transaction {
    pub async fn get_lineage_digests(&mut self) -> Result<HashMap<String, String>> {
        let sql = "select task, digest from sqlstamp_lineage_tasks where project = $1";
        self.query_rows(sql, values![]).await?.iter().map(|row| Ok((row.get("task")?, row.get("digest")?))).collect()
    }

    /// Replaces the rows of each task with its record. A task without a record is deleted.
    pub async fn replace_lineage(&mut self, tasks: &[(&str, Option<LineageRecord>)]) -> Result<()> {
        let (mut task_rows, mut table_rows, mut edge_rows) = (Vec::new(), Vec::new(), Vec::new());
        for (task, record) in tasks.iter().filter_map(|(task, record)| Some((*task, record.as_ref()?))) {
            task_rows.push(values![task, &*record.digest, encode_text(&record.diagnostics)]);
            for (access, tables) in [("read", &record.read_tables), ("write", &record.written_tables)] {
                let encode_table =
                    |node: &Node| values![task, encode_text(&node.datasource), encode_text(&node.table), access];
                table_rows.extend(tables.iter().map(encode_table));
            }
            edge_rows.extend(record.edges.iter().map(|edge| encode_edge(task, edge)));
        }
        for (table, columns, rows) in [
            ("sqlstamp_lineage_tasks", "task, digest, problems", task_rows),
            ("sqlstamp_lineage_tables", "task, datasource, table_name, access", table_rows),
            ("sqlstamp_lineage", EDGE_COLUMNS, edge_rows),
        ] {
            let sql = format!("delete from {table} where project = $1 and task in (select task from batch)");
            self.execute_batch("task", to_batch(tasks.iter().map(|(task, _)| *task)), &sql, values![]).await?;
            let sql = format!("insert into {table} (project, {columns}) select $1, {columns} from batch");
            self.execute_batch(columns, rows, &sql, values![]).await?;
        }
        Ok(())
    }
}
