//! Builds the OpenLineage column lineage facet.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::model::{Edge, WILDCARD};

const FACET_SCHEMA_URL: &str =
    "https://openlineage.io/spec/facets/1-2-0/ColumnLineageDatasetFacet.json#/$defs/ColumnLineageDatasetFacet";

/// Builds the `columnLineage` facet of the output dataset `table`. `namespace` is the namespace of the source datasets,
/// and `producer_uri` identifies the event's sender. Ambiguous and wildcard edges are omitted, because the facet
/// cannot represent them.
pub fn build_column_lineage_facet(edges: &[Edge], table: &str, namespace: &str, producer_uri: &str) -> Value {
    let mut inputs_by_column = BTreeMap::<&str, Vec<Value>>::new();
    for Edge { target, source, is_ambiguous } in edges {
        if &*target.table == table && !is_ambiguous && &*target.name != WILDCARD && &*source.name != WILDCARD {
            let input = json!({"namespace": namespace, "name": source.table, "field": source.name});
            inputs_by_column.entry(&target.name).or_default().push(input);
        }
    }
    let fields: Map<_, _> =
        inputs_by_column.into_iter().map(|(column, inputs)| (column.into(), json!({"inputFields": inputs}))).collect();
    json!({"_producer": producer_uri, "_schemaURL": FACET_SCHEMA_URL, "fields": fields})
}
