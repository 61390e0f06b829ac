//! The lineage of one task.

use std::collections::HashMap;

use itertools::Itertools;
use lineage::{AnalysisOptions, Catalog, Column, Edge, Lineage, Node, TaskEdge};
use shared::config::{DatasourceType, Settings};
use shared::protocol::message::Message;
use shared::protocol::sync_target::SyncTarget;
use shared::sql::Dialect;

use super::digest::compute_lineage_digest;
use super::sync_lineage::{PLACEHOLDER_TABLE, map_to_sync_target};
use crate::model::{Task, TaskBody};
use crate::store::LineageRecord;

/// The known table columns, by datasource name.
pub type Catalogs = HashMap<String, Catalog>;

#[derive(Debug, Clone)]
pub struct TaskLineage {
    pub source_datasource: String,
    /// Differs from `source_datasource` only for a sync task.
    pub target_datasource: String,
    pub lineage: Lineage,
}

pub fn to_lineage_dialect(dialect: Dialect) -> lineage::Dialect {
    match dialect {
        Dialect::Postgres => lineage::Dialect::Postgres,
        Dialect::Mysql => lineage::Dialect::Mysql,
        Dialect::Sqlite => lineage::Dialect::Sqlite,
        Dialect::Clickhouse => lineage::Dialect::Clickhouse,
        Dialect::Hive => lineage::Dialect::Hive,
        Dialect::Oracle => lineage::Dialect::Oracle,
    }
}

impl TaskLineage {
    /// Returns `None` for a task without SQL.
    pub fn analyze(task: &Task, catalogs: &Catalogs, include_intermediate_edges: bool) -> Option<Self> {
        let (query, sync_target) = match &task.body {
            TaskBody::Sql(sql) => (sql, None),
            TaskBody::Sync(sync) => (&sync.query, Some((&sync.target, sync.target_type))),
            TaskBody::Http(_) | TaskBody::Kafka(_) => return None,
        };
        let catalog = catalogs.get(&task.datasource);
        let options = AnalysisOptions { target_table: None, catalog, include_intermediate_edges };
        Some(Self::analyze_sql(&task.datasource, &query.template.source_text, query.dialect, sync_target, options))
    }

    /// Analyzes a rendered message, for a run whose task is invalid, removed or external.
    pub(super) fn analyze_message(message: &Message, settings: &Settings) -> Option<Self> {
        let resolve_type = |name: &str| settings.get_datasource(name).ok()?.resolve_type(&settings.directory).ok();
        let DatasourceType::Sql(dialect) = resolve_type(&message.datasource)? else { return None };
        let sync_target = match message.declared_target() {
            Some(target) => Some((target, resolve_type(&target.datasource)?)),
            None => None,
        };
        Some(Self::analyze_sql(&message.datasource, message.payload.sql()?, dialect, sync_target, Default::default()))
    }

    fn analyze_sql(
        datasource: &str,
        sql: &str,
        dialect: Dialect,
        sync_target: Option<(&SyncTarget, DatasourceType)>,
        options: AnalysisOptions,
    ) -> Self {
        let options = AnalysisOptions { target_table: sync_target.map(|_| PLACEHOLDER_TABLE), ..options };
        let mut lineage = lineage::analyze(sql, to_lineage_dialect(dialect), options);
        if let Some((target, target_type)) = sync_target {
            map_to_sync_target(&mut lineage, target, target_type);
            lineage.target_default_schema = match target_type {
                DatasourceType::Sql(dialect) => to_lineage_dialect(dialect).get_default_schema(),
                _ => None,
            };
        }
        let target_datasource = sync_target.map_or(datasource, |(target, _)| &target.datasource).into();
        Self { source_datasource: datasource.into(), target_datasource, lineage }
    }

    pub fn iter_read_tables(&self) -> impl Iterator<Item = Node> {
        let schema = self.lineage.source_default_schema;
        self.lineage
            .read_tables
            .iter()
            .map(move |table| Node::from_table(&self.source_datasource, table).strip_schema(schema))
    }

    pub fn iter_written_tables(&self) -> impl Iterator<Item = Node> {
        let schema = self.lineage.target_default_schema;
        self.lineage
            .written_tables
            .iter()
            .map(move |table| Node::from_table(&self.target_datasource, table).strip_schema(schema))
    }

    /// Returns the edges between persistent tables, qualified by datasource.
    pub fn to_task_edges(&self, task: &str) -> Vec<TaskEdge> {
        self.lineage.direct_edges.iter().map(|edge| self.to_task_edge(task, edge)).collect()
    }

    pub fn to_task_edge(&self, task: &str, edge: &Edge) -> TaskEdge {
        let to_node = |datasource, column: &Column| Node::from_column(datasource, &column.table, &column.name);
        TaskEdge {
            task: task.into(),
            target: to_node(&self.target_datasource, &edge.target).strip_schema(self.lineage.target_default_schema),
            source: to_node(&self.source_datasource, &edge.source).strip_schema(self.lineage.source_default_schema),
            is_ambiguous: edge.is_ambiguous,
        }
    }

    pub fn compute_digest(&self) -> String {
        compute_lineage_digest(&self.source_datasource, &self.target_datasource, &self.lineage)
    }

    /// `digest` is the result of [`Self::compute_digest`].
    pub(crate) fn to_record(&self, digest: String) -> LineageRecord {
        let edges = self.to_task_edges("").into_iter().map(|edge| (edge.target, edge.source, edge.is_ambiguous));
        LineageRecord {
            digest,
            diagnostics: self.lineage.diagnostics.iter().join("\n"),
            read_tables: self.iter_read_tables().collect(),
            written_tables: self.iter_written_tables().collect(),
            edges: edges.collect(),
        }
    }
}
