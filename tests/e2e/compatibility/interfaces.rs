//! The OpenAPI document and the command-line options keep everything that version 1 had.

use std::collections::BTreeMap;

use super::fixtures::{assert_superset, read_fixture};
use crate::support::{create_project, send_api_request, wait_for_listen_url};

#[test]
fn the_openapi_document_keeps_its_paths_schemas_and_fields() {
    let project = create_project("");
    let mut scheduler = project.spawn(&["scheduler", "--listen", "127.0.0.1:0"]);
    let url = format!("{}/api/v1/openapi.json", wait_for_listen_url(&mut scheduler));
    let (_, document) = send_api_request(|client| client.get(url));
    assert_superset(&document, &read_fixture("full/openapi.json").parse().unwrap(), &[], "openapi.json");
}

#[test]
fn every_subcommand_keeps_its_options() {
    let project = create_project("");
    let options: BTreeMap<String, Vec<String>> = serde_json::from_str(&read_fixture("full/options.json")).unwrap();
    assert!(options.len() > 20);
    for (command, options) in options {
        let help = project.run(&Vec::from_iter(command.split_whitespace().chain(["--help"]))).assert_success().stdout;
        for option in options {
            assert!(help.split([' ', '\n', '.']).any(|word| word == option), "`{command}` has no {option}");
        }
    }
}
