//! Builds OpenLineage run events and posts them to the collector in `[lineage]`.
//!
//! The datasets are added here, not when the event is stored, so that no run waits for its SQL to be analyzed.

use itertools::Itertools;
use lineage::{Column, Edge, Node};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use shared::config::Settings;

use super::delivery_error::DeliveryError;
use super::http::WebhookRequest;
use super::transport::with_send_timeout;
use crate::config::OpenLineageConfig;
use crate::lineage::{ProjectLineage, TaskLineage};
use crate::model::LineageEvent;

const PRODUCER_URI: &str = concat!("pkg:cargo/sqlstamp@", env!("CARGO_PKG_VERSION"));
const RUN_EVENT_SCHEMA_URL: &str = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent";
const DEFAULT_PATH: &str = "/api/v1/lineage";

pub struct OpenLineageClient<'a> {
    pub config: &'a OpenLineageConfig,
    pub settings: &'a Settings,
    pub lineage: &'a ProjectLineage,
}

impl OpenLineageClient<'_> {
    pub async fn send_event(&self, event: &LineageEvent) -> Result<(), DeliveryError> {
        let mut request = WebhookRequest::new(&self.config.endpoint, &self.settings.directory)?;
        if request.url.path() == "/" {
            request.url.set_path(DEFAULT_PATH);
        }
        with_send_timeout(async { request.post_json(&self.build_run_event(event)).await.map(drop) }).await
    }

    fn build_run_event(&self, event: &LineageEvent) -> Value {
        let namespace = self.config.namespace.as_ref().unwrap_or(&self.settings.name);
        // Each redrive is a separate run to OpenLineage, so the redrive count is part of the id.
        let hash = Sha256::digest(format!("{namespace}\n{}\n{}", event.run_id, event.redrive_count));
        let run_uuid = uuid::Builder::from_custom_bytes(*hash.first_chunk().expect("SHA-256 has 32 bytes")).into_uuid();
        let mut facets = json!({});
        if let Some(time) = event.scheduled_for {
            facets["nominalTime"] = build_facet("NominalTimeRunFacet", "1-0-1", json!({"nominalStartTime": time}));
        }
        if let Some(error) = &event.error {
            let fields = json!({"message": error, "programmingLanguage": "SQL"});
            facets["errorMessage"] = build_facet("ErrorMessageRunFacet", "1-0-1", fields);
        }
        let task_lineage = self.lineage.get(&event.task);
        let (inputs, outputs) =
            task_lineage.map(|lineage| self.build_datasets(&event.task, lineage)).unwrap_or_default();
        json!({
            "eventType": event.kind.as_str(),
            "eventTime": event.at,
            "producer": PRODUCER_URI,
            "schemaURL": RUN_EVENT_SCHEMA_URL,
            "run": {"runId": run_uuid.to_string(), "facets": facets},
            "job": {"namespace": namespace, "name": event.task},
            "inputs": inputs,
            "outputs": outputs,
        })
    }

    /// Returns the input datasets and the output datasets.
    fn build_datasets(&self, task: &str, task_lineage: &TaskLineage) -> (Vec<Value>, Vec<Value>) {
        // Converted from task edges, whose table names match those of the datasets.
        let to_column = |node: Node| Column { table: node.table, name: node.column.unwrap_or_default() };
        let edges: Vec<Edge> = (task_lineage.to_task_edges(task).into_iter())
            .map(|edge| Edge {
                target: to_column(edge.target),
                source: to_column(edge.source),
                is_ambiguous: edge.is_ambiguous,
            })
            .collect();
        let source_namespace = self.get_dataset_namespace(&task_lineage.source_datasource);
        let build_output = |table: Node| {
            let columns =
                lineage::export::build_column_lineage_facet(&edges, &table.table, source_namespace, PRODUCER_URI);
            let mut dataset = self.build_dataset(&table, edges.iter().map(|edge| &edge.target));
            dataset["facets"]["columnLineage"] = columns;
            dataset
        };
        let build_input = |table: Node| self.build_dataset(&table, edges.iter().map(|edge| &edge.source));
        (
            task_lineage.iter_read_tables().map(build_input).collect(),
            task_lineage.iter_written_tables().map(build_output).collect(),
        )
    }

    /// Lists those of `columns` that belong to `table` in a `schema` facet, because Marquez drops the lineage of a
    /// column that no such facet has named.
    fn build_dataset<'c>(&self, table: &Node, columns: impl Iterator<Item = &'c Column>) -> Value {
        let mut dataset = json!({"namespace": self.get_dataset_namespace(&table.datasource), "name": table.table});
        let names = columns.filter(|column| column.table == table.table).map(|column| &*column.name);
        let names = names.filter(|name| !name.is_empty() && *name != "*").unique();
        let fields = names.map(|name| json!({"name": name})).collect_vec();
        if !fields.is_empty() {
            dataset["facets"]["schema"] = build_facet("SchemaDatasetFacet", "1-1-1", json!({"fields": fields}));
        }
        dataset
    }

    fn get_dataset_namespace<'a>(&'a self, datasource: &'a str) -> &'a str {
        self.config.dataset_namespaces.get(datasource).map_or(datasource, String::as_str)
    }
}

fn build_facet(name: &str, version: &str, mut fields: Value) -> Value {
    fields["_producer"] = PRODUCER_URI.into();
    fields["_schemaURL"] = format!("https://openlineage.io/spec/facets/{version}/{name}.json#/$defs/{name}").into();
    fields
}
