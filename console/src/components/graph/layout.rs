//! A layered (Sugiyama-style) layout of a directed graph, with edges from left to right.

const BARYCENTER_SWEEP_COUNT: usize = 5;
/// Half of the vertical space that a vertex occupies, in rows.
const NODE_HALF_HEIGHT: f64 = 0.5;
const DUMMY_HALF_HEIGHT: f64 = 0.15;

pub struct Layout {
    /// The input nodes, followed by dummy vertices. A dummy reserves space for an edge that passes through its column.
    pub vertices: Vec<Vertex>,
    pub routes: Vec<EdgeRoute>,
}

#[derive(Default, Clone)]
pub struct Vertex {
    pub column: usize,
    /// The vertical position, in rows.
    pub y: f64,
    predecessors: Vec<usize>,
    successors: Vec<usize>,
}

pub struct EdgeRoute {
    /// The vertices that the edge passes through, from left to right.
    pub vertex_indexes: Vec<usize>,
    /// True if the edge points from right to left because it closes a cycle.
    pub is_reversed: bool,
}

/// An edge oriented from left to right.
struct OrientedEdge {
    left: usize,
    right: usize,
    is_reversed: bool,
}

/// `edges` are pairs of source and target node indexes, without self-loops.
pub fn compute_layout(node_count: usize, edges: &[(usize, usize)]) -> Layout {
    let edges = orient_edges(node_count, edges);
    let mut vertices = assign_columns(node_count, &edges);
    let routes = edges.iter().map(|edge| route_edge(edge, &mut vertices)).collect();
    assign_rows(&mut vertices, node_count);
    Layout { vertices, routes }
}

/// Reverses the edges that close a cycle, and sorts all edges in the topological order of their left nodes.
fn orient_edges(node_count: usize, edges: &[(usize, usize)]) -> Vec<OrientedEdge> {
    let ranks = compute_reverse_postorder_ranks(node_count, edges);
    let mut oriented_edges: Vec<_> = edges
        .iter()
        .map(|&(source, target)| {
            let is_reversed = ranks[source] > ranks[target];
            let (left, right) = if is_reversed { (target, source) } else { (source, target) };
            OrientedEdge { left, right, is_reversed }
        })
        .collect();
    oriented_edges.sort_by_key(|edge| ranks[edge.left]);
    oriented_edges
}

/// Returns each node's index in the reverse postorder of a depth-first search. Only back edges lead to a lower rank.
fn compute_reverse_postorder_ranks(node_count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut successors = vec![Vec::new(); node_count];
    for &(source, target) in edges {
        successors[source].push(target);
    }
    let (mut ranks, mut is_visited, mut next_rank) = (vec![0; node_count], vec![false; node_count], node_count);
    let mut stack: Vec<(usize, bool)> = (0..node_count).rev().map(|node| (node, false)).collect();
    while let Some((node, is_finished)) = stack.pop() {
        if is_finished {
            next_rank -= 1;
            ranks[node] = next_rank;
        } else if !std::mem::replace(&mut is_visited[node], true) {
            stack.push((node, true));
            stack.extend(successors[node].iter().map(|successor| (*successor, false)));
        }
    }
    ranks
}

fn assign_columns(node_count: usize, edges: &[OrientedEdge]) -> Vec<Vertex> {
    let mut vertices = vec![Vertex::default(); node_count];
    for edge in edges {
        vertices[edge.right].column = vertices[edge.right].column.max(vertices[edge.left].column + 1);
    }
    // Shortens edges by moving each node to the column before its nearest successor.
    for outgoing_edges in edges.chunk_by(|first, second| first.left == second.left).rev() {
        let column = outgoing_edges.iter().map(|edge| vertices[edge.right].column - 1).min().unwrap_or(0);
        vertices[outgoing_edges[0].left].column = column;
    }
    vertices
}

/// Adds a dummy vertex in each column that `edge` crosses, and links the vertices along its route.
fn route_edge(edge: &OrientedEdge, vertices: &mut Vec<Vertex>) -> EdgeRoute {
    let mut vertex_indexes = vec![edge.left];
    for column in vertices[edge.left].column + 1..vertices[edge.right].column {
        vertex_indexes.push(vertices.len());
        vertices.push(Vertex { column, ..Vertex::default() });
    }
    vertex_indexes.push(edge.right);
    for &[left, right] in vertex_indexes.array_windows() {
        vertices[left].successors.push(right);
        vertices[right].predecessors.push(left);
    }
    EdgeRoute { vertex_indexes, is_reversed: edge.is_reversed }
}

/// Sets each vertex's `y` with the barycenter heuristic, sweeping the columns in alternating directions.
fn assign_rows(vertices: &mut [Vertex], node_count: usize) {
    let mut columns = vec![Vec::new(); vertices.iter().map(|vertex| vertex.column + 1).max().unwrap_or(0)];
    for (index, vertex) in vertices.iter_mut().enumerate() {
        vertex.y = columns[vertex.column].len() as f64;
        columns[vertex.column].push(index);
    }
    for sweep in 0..BARYCENTER_SWEEP_COUNT {
        for column in &columns {
            align_column(vertices, column, node_count, sweep % 2 == 0);
        }
        columns.reverse();
    }
    let min_y = vertices.iter().map(|vertex| vertex.y).fold(f64::MAX, f64::min);
    for vertex in vertices {
        vertex.y -= min_y;
    }
}

/// Moves each vertex in `column` to the mean `y` of its neighbours in the previous column, and then removes overlaps.
fn align_column(vertices: &mut [Vertex], column: &[usize], node_count: usize, is_left_to_right: bool) {
    let compute_barycenter = |vertex: &Vertex| {
        let neighbours = if is_left_to_right { &vertex.predecessors } else { &vertex.successors };
        match neighbours.len() {
            0 => vertex.y,
            count => neighbours.iter().map(|neighbour| vertices[*neighbour].y).sum::<f64>() / count as f64,
        }
    };
    let mut targets: Vec<(f64, usize)> =
        column.iter().map(|&index| (compute_barycenter(&vertices[index]), index)).collect();
    targets.sort_by(|first, second| first.0.total_cmp(&second.0));
    let (mut previous_bottom, mut total_displacement) = (f64::MIN, 0.0);
    for (target_y, index) in targets {
        let half_height = if index < node_count { NODE_HALF_HEIGHT } else { DUMMY_HALF_HEIGHT };
        vertices[index].y = target_y.max(previous_bottom + half_height);
        previous_bottom = vertices[index].y + half_height;
        total_displacement += vertices[index].y - target_y;
    }
    // Overlap removal only moves vertices down, so shift the column back up by the mean displacement.
    for &index in column {
        vertices[index].y -= total_displacement / column.len() as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_columns(layout: &Layout) -> Vec<usize> {
        layout.vertices.iter().map(|vertex| vertex.column).collect()
    }

    #[test]
    fn long_edge_gets_a_dummy_vertex_in_each_crossed_column() {
        let layout = compute_layout(3, &[(0, 1), (1, 2), (0, 2)]);
        assert_eq!(list_columns(&layout), [0, 1, 2, 1]);
        assert!(layout.routes.iter().any(|route| route.vertex_indexes == [0, 3, 2]));
    }

    #[test]
    fn source_node_is_adjacent_to_its_successor() {
        assert_eq!(list_columns(&compute_layout(4, &[(0, 1), (1, 2), (3, 2)])), [0, 1, 2, 1]);
    }

    #[test]
    fn only_the_edge_that_closes_a_cycle_is_reversed() {
        let layout = compute_layout(3, &[(0, 1), (1, 2), (2, 0)]);
        let reversed: Vec<_> = layout.routes.iter().filter(|route| route.is_reversed).collect();
        assert_eq!(reversed.len(), 1);
        assert_eq!(reversed[0].vertex_indexes, [0, 3, 2]);
    }

    #[test]
    fn children_do_not_overlap_and_are_centered_on_their_parent() {
        let layout = compute_layout(4, &[(0, 1), (0, 2), (0, 3)]);
        assert_eq!(layout.vertices.iter().map(|vertex| vertex.y).collect::<Vec<_>>(), [1.0, 0.0, 1.0, 2.0]);
    }
}
