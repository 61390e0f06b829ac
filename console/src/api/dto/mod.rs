//! Request and response types of the HTTP API. The CLI prints the same types for `--json`.
//!
//! Schema and field names are a public contract, pinned with `schema(as)` and `serde(rename)`. Doc comments on these
//! types are the descriptions in the OpenAPI document.

mod audit_log;
mod backfills;
mod dead_letters;
mod enums;
mod lineage;
mod params;
mod problem;
mod runs;
mod stale_runs;
mod tasks;

pub use audit_log::*;
pub use backfills::*;
pub use dead_letters::*;
pub use enums::*;
pub use lineage::*;
pub use params::*;
pub use problem::*;
pub use runs::*;
pub use stale_runs::*;
pub use tasks::*;
