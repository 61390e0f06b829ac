//! Configuration of the receiver of OpenLineage events.

use std::collections::BTreeMap;

use shared::config::{ConfigFile, Entry};
use shared::error::ValidationError;

use super::endpoint::HttpEndpoint;
use crate::config::table_reader::TableReader;

/// The channel name of OpenLineage events in the alert outbox.
pub const OPENLINEAGE_CHANNEL: &str = "[lineage]";

#[derive(Debug, Clone)]
pub struct OpenLineageConfig {
    pub endpoint: HttpEndpoint,
    /// The job namespace; defaults to the project name.
    pub namespace: Option<String>,
    /// The dataset namespace by datasource name; defaults to the datasource name.
    pub dataset_namespaces: BTreeMap<String, String>,
}

impl OpenLineageConfig {
    pub(super) fn parse(file: &ConfigFile, section: Entry<'_>) -> Result<Self, Vec<ValidationError>> {
        let mut table = TableReader::new(file, section).map_err(|error| vec![error])?;
        let (endpoint, namespace) = (HttpEndpoint::parse(&mut table), table.take("namespace"));
        let dataset_namespaces = table.take("datasources").unwrap_or_default();
        match (endpoint, table.finish()) {
            (Some(endpoint), errors) if errors.is_empty() => Ok(Self { endpoint, namespace, dataset_namespaces }),
            (_, errors) => Err(errors),
        }
    }
}
