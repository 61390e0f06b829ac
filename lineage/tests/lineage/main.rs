//! Integration tests of the lineage crate. The expected edges, here and in `cases.jsonl`, are model-labelled.

mod dialects;
mod edge_cases;
mod export;
mod graph;
mod harness;
mod limits;
mod queries;
mod samples;
mod scripts;
