//! The database-independent representation of the rows that a sync copies, and conversions between types. No I/O.

mod batch;
mod column;
pub mod convert;
pub mod datetime;
mod load_spec;
pub mod number;
pub mod tsv;

pub use batch::{Batch, Value};
pub use column::{Column, DataType, TypeCapabilities};
pub use load_spec::{LoadSpec, OnMatch};
