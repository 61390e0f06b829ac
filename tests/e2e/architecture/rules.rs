//! The rules for imports, crate dependencies and dialect knowledge.

use std::collections::BTreeMap;

use itertools::Itertools;
use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use testkit::repository_root;

use super::imports::{find_imports, read_sources};

const LIBRARY_CRATES: [&str; 5] = ["console", "lineage", "producer", "shared", "worker"];

/// Parses the diagram under "Layers" in `docs/architecture.md`. Returns, for each source directory, the layer number
/// of each top-level module; a module may import only modules with a greater number.
fn read_layers() -> BTreeMap<String, BTreeMap<String, usize>> {
    let page = std::fs::read_to_string(repository_root().join("docs/architecture.md")).unwrap();
    let diagram = page.split_once("## Layers").unwrap().1.split("```").nth(1).unwrap().trim_start_matches("text");
    let parse_crate = |paragraph: &str| {
        let (directory, rest) = paragraph.trim().split_once(char::is_whitespace).unwrap();
        // Three spaces separate a line's modules from its description.
        let layers = rest.lines().flat_map(|line| line.trim().split("   ").next().unwrap().split('>'));
        let modules = layers.enumerate().flat_map(|(number, layer)| {
            layer.split_whitespace().map(move |module| (module.trim_end_matches('/').to_owned(), number))
        });
        (directory.to_owned(), modules.collect())
    };
    let layers: BTreeMap<_, _> = diagram.split("\n\n").map(parse_crate).collect();
    assert_eq!(layers.len(), LIBRARY_CRATES.len() + 1, "the diagram must show every crate");
    layers
}

#[test]
fn a_module_imports_only_lower_layers() {
    let mut violations = Vec::new();
    for (directory, layers) in read_layers() {
        let sources = read_sources(&repository_root().join(&directory));
        let modules = sources.keys().filter_map(|module| module.first()).dedup().collect_vec();
        assert_eq!(modules, layers.keys().collect_vec(), "the modules of {directory} and of the diagram differ");
        for (importer, imported) in find_imports(&sources) {
            // The crate root is above every layer.
            let [from, to] = [&importer, &imported].map(|module| module.first().map(|name| layers[name]));
            if importer.first() != imported.first() && from >= to {
                violations.push(format!("{directory}: {} imports {}", importer.join("::"), imported.join("::")));
            }
        }
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn sibling_modules_form_no_import_cycle() {
    let mut cycles = Vec::new();
    for directory in read_layers().keys() {
        // An import links the two children of the closest common ancestor. That ancestor's own file is a node too.
        let (mut graph, mut nodes) = (DiGraph::new(), BTreeMap::new());
        for (importer, imported) in find_imports(&read_sources(&repository_root().join(directory))) {
            let depth = importer.iter().zip(&imported).take_while(|(left, right)| left == right).count();
            let [from, to] = [importer, imported].map(|module| {
                let name = module.iter().map(String::as_str).chain(["(mod.rs)"]).take(depth + 1).join("::");
                *nodes.entry(name.clone()).or_insert_with(|| graph.add_node(name))
            });
            graph.add_edge(from, to, ());
        }
        assert!(graph.edge_count() > 0, "no imports were found in {directory}");
        for component in tarjan_scc(&graph).into_iter().filter(|component| component.len() > 1) {
            cycles.push(format!("{directory}: {}", component.iter().map(|node| &graph[*node]).join(", ")));
        }
    }
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}

#[test]
fn producer_and_worker_are_independent_and_no_library_uses_anyhow() {
    for name in LIBRARY_CRATES {
        let manifest = std::fs::read_to_string(repository_root().join(name).join("Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        let allowed: &[&str] = match name {
            "console" => &["lineage", "producer", "shared"],
            "producer" => &["lineage", "shared"],
            "lineage" | "worker" => &["shared"],
            _ => &[],
        };
        for forbidden in LIBRARY_CRATES.iter().chain(&["anyhow"]).filter(|other| !allowed.contains(other)) {
            assert!(manifest["dependencies"].get(forbidden).is_none(), "{name} depends on {forbidden}");
        }
    }
}
