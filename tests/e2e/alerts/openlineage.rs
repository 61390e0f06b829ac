//! OpenLineage events, validated against the published schemas.

use serde_json::{Value, json};
use testkit::MockHttpServer;

use crate::support::create_project;

const CORE_SCHEMA: &str = include_str!("openlineage/OpenLineage.json");
const COLUMN_LINEAGE_SCHEMA: &str = include_str!("openlineage/ColumnLineageDatasetFacet.json");
const ERROR_MESSAGE_SCHEMA: &str = include_str!("openlineage/ErrorMessageRunFacet.json");

/// Validates `object` against the schema that its field `url_field` refers to.
fn assert_matches_schema(object: &Value, url_field: &str) {
    let schemas = [CORE_SCHEMA, COLUMN_LINEAGE_SCHEMA, ERROR_MESSAGE_SCHEMA]
        .map(|text| serde_json::from_str::<Value>(text).unwrap());
    let [core, columns, error] = schemas;
    let schema = json!({"$ref": object[url_field], "$defs": {"core": core, "columns": columns, "error": error}});
    let validator = jsonschema::draft202012::options().should_validate_formats(true).build(&schema).unwrap();
    validator.validate(object).unwrap();
    assert!(!validator.is_valid(&json!({})));
}

#[test]
fn each_redrive_of_a_run_emits_valid_start_and_end_events() {
    let server = MockHttpServer::start();
    let project = create_project(&format!(
        "name = 'shop'\ndatasources.db.url = 'sqlite:a.db'
        lineage = {{ url = '{}', datasources.db = 'sqlite://warehouse' }}
        tasks.load = {{ datasource = 'db', sql = 'insert into main.b (y) select x from main.a' }}
        tasks.setup = {{ datasource = 'db', sql = 'create table a (x); create table b (y)' }}",
        server.url()
    ));
    project.run(&["trigger", "load", "--at", "2027-01-02"]).assert_success();
    server.set_response(503, "");
    project.run(&["up", "--until-idle"]).assert_success();
    server.take_requests();
    server.set_response(201, "");
    project.run(&["run", "setup"]).assert_success();
    project.run(&["dlq", "redrive", "--all"]).assert_success();
    project.run(&["up", "--until-idle"]).assert_success();

    let requests = server.take_requests();
    assert_eq!(requests[0].uri, "/api/v1/lineage");
    let events: Vec<&Value> = requests.iter().map(|request| &request.body).collect();
    assert_eq!(
        events.iter().map(|event| &event["eventType"]).collect::<Vec<_>>(),
        ["START", "FAIL", "START", "COMPLETE"]
    );
    for event in &events {
        assert_matches_schema(event, "schemaURL");
        assert_matches_schema(&event["outputs"][0]["facets"]["columnLineage"], "_schemaURL");
    }
    assert_matches_schema(&events[1]["run"]["facets"]["errorMessage"], "_schemaURL");
    let run_ids: Vec<&Value> = events.iter().map(|event| &event["run"]["runId"]).collect();
    assert!(run_ids[0] == run_ids[1] && run_ids[1] != run_ids[2] && run_ids[2] == run_ids[3]);
    assert_eq!(events[3]["job"], json!({"namespace": "shop", "name": "load"}));
    let (input, output) = (&events[3]["inputs"][0], &events[3]["outputs"][0]);
    assert_eq!([&input["namespace"], &input["name"]], ["sqlite://warehouse", "a"]);
    for (dataset, column) in [(input, "x"), (output, "y")] {
        assert_eq!(dataset["facets"]["schema"]["fields"], json!([{"name": column}]));
    }
    assert_eq!(
        events[3]["outputs"][0]["facets"]["columnLineage"]["fields"],
        json!({"y": {"inputFields": [{"namespace": "sqlite://warehouse", "name": "a", "field": "x"}]}})
    );
}
