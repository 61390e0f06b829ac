//! Lookups and traversals of the lineage graph of several tasks.

use std::cmp::Reverse;

use itertools::Itertools;
use sqlstamp_lineage::Dialect::{Hive, Mysql, Postgres, Sqlite};
use sqlstamp_lineage::Direction::{self, Downstream, Upstream};
use sqlstamp_lineage::{Graph, Name, Node, ReachedEdge};

use crate::harness::analyze_sql;

/// Builds a graph of `(task, sql)` pairs on the datasource `dw`.
fn build_graph(tasks: &[(&str, &str)]) -> Graph {
    let mut graph = Graph::default();
    tasks.iter().for_each(|(task, sql)| graph.add_task(task, "dw", "dw", &analyze_sql(Postgres, sql)));
    graph
}

/// Builds a graph with a cycle through `orders`, a wildcard copy and a sync task.
fn build_shop_graph() -> Graph {
    let mut graph = build_graph(&[
        ("load", "insert into public.orders (total) select amount from raw"),
        ("daily", "insert into daily (gmv) select sum(total) from orders where shop in (select id from shops)"),
        ("report", "insert into report (share) select o.total / d.gmv from orders o, daily d"),
        ("adjust", "update orders set total = r.share from report r"),
        ("backup", "insert into saved select * from shops"),
    ]);
    graph.add_task("sync", "dw", "cache", &analyze_sql(Postgres, "select gmv from daily"));
    graph
}

fn format_edges(edges: &[ReachedEdge]) -> Vec<String> {
    let format_edge = |ReachedEdge { distance, edge }: &ReachedEdge| {
        format!("{distance} {} {} < {}", edge.task, edge.target, edge.source)
    };
    edges.iter().map(format_edge).collect()
}

fn walk_shop_graph(pattern: &str, direction: Direction) -> Vec<String> {
    let graph = build_shop_graph();
    let [start] = &graph.find_nodes(pattern)[..] else { panic!("`{pattern}` does not match exactly one node") };
    format_edges(&graph.walk_from([(start, direction)]))
}

/// Returns the other tasks that read the output of `task`, directly or transitively, sorted by name.
fn list_downstream_tasks(graph: &Graph, task: &str) -> Vec<Name> {
    let edges = graph.walk_from(graph.get_written_tables(task).map(|table| (table, Downstream)));
    edges.into_iter().map(|reached| reached.edge.task).filter(|name| &**name != task).sorted().dedup().collect()
}

#[test]
fn column_walk_crosses_tasks_datasources_and_cycles() {
    assert_eq!(
        walk_shop_graph("RAW.amount", Downstream),
        [
            "1 load dw:orders.total < dw:raw.amount",
            "2 daily dw:daily.gmv < dw:orders.total",
            "2 report dw:report.share < dw:orders.total",
            "3 report dw:report.share < dw:daily.gmv",
            "3 sync cache:t.gmv < dw:daily.gmv",
            "3 adjust dw:orders.total < dw:report.share",
        ]
    );
    assert_eq!(walk_shop_graph("cache:t.gmv", Upstream).len(), 6);
    assert_eq!(walk_shop_graph("saved.name", Upstream), ["1 backup dw:saved.name < dw:shops.name"]);
}

#[test]
fn table_walk_includes_tables_read_by_filters() {
    let edges = walk_shop_graph("daily", Upstream);
    assert_eq!(edges[..2], ["1 daily dw:daily < dw:orders", "1 daily dw:daily < dw:shops"]);
}

#[test]
fn lookup_ignores_the_default_schema_and_rejects_unknown_columns() {
    let graph = build_shop_graph();
    assert_eq!(graph.find_nodes("orders.nope"), []);
    assert_eq!(graph.find_nodes("public.orders"), [Node::from_table("dw", "orders")]);
}

#[test]
fn walk_from_several_starts_returns_each_edge_once_at_its_shortest_distance() {
    let graph = build_graph(&[
        ("ab", "insert into b select x from a"),
        ("bc", "insert into c select x from b"),
        ("cd", "insert into d select x from c"),
    ]);
    let (first, last) = (Node::from_table("dw", "a"), Node::from_table("dw", "d"));
    let edges = graph.walk_from([(&first, Downstream), (&last, Upstream)]);
    assert_eq!(format_edges(&edges), ["1 ab dw:b < dw:a", "1 cd dw:d < dw:c", "2 bc dw:c < dw:b"]);
}

#[test]
fn downstream_walk_reaches_every_dependent_task() {
    let graph = build_graph(&[
        ("z", "insert into a select x from s"),
        ("b", "insert into c select a.x from a, b"),
        ("c", "insert into b select x from a"),
        ("a", "delete from d where x in (select x from c)"),
    ]);
    // In an acyclic graph, sorting by the number of dependents gives a topological order.
    let mut tasks = list_downstream_tasks(&graph, "z");
    tasks.sort_by_key(|task| Reverse(list_downstream_tasks(&graph, task).len()));
    assert_eq!(tasks.join(" "), "c b a");
    assert_eq!(list_downstream_tasks(&build_shop_graph(), "daily").join(" "), "adjust report sync");
}

#[test]
fn only_the_default_schema_of_the_dialect_is_omitted() {
    let sql = "select 1 from public.a, main.b, default.c";
    for (dialect, expected) in [
        (Postgres, "a default.c main.b"),
        (Sqlite, "b default.c public.a"),
        (Hive, "c main.b public.a"),
        (Mysql, "default.c main.b public.a"),
    ] {
        let mut graph = Graph::default();
        graph.add_task("task", "dw", "dw", &analyze_sql(dialect, sql));
        assert_eq!(graph.get_read_tables("task").map(|node| &node.table).join(" "), expected);
        assert_eq!((graph.find_nodes("public.a").len(), graph.find_nodes("main.a").len()), (1, 0));
    }
}
