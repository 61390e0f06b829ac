//! Workers: routing, execution, and the task kinds other than sync.

mod execution;
mod http_and_kafka;
mod long_runs;
mod publishers;
mod routing;
mod warehouses;
