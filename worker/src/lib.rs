//! The sqlstamp worker: consumes runs from a queue and commits each run's effect once.
//!
//! A delivery is admitted, executed, assigned a disposition, reported, and only then acknowledged.
//! Each layer imports only the layers listed below it:
//!
//! | layer | responsibility |
//! |---|---|
//! | `consumer`, `lambda` | the two entry points |
//! | `delivery` | admission, disposition and finalization, shared by both entry points |
//! | `executor` | one attempt of one run |
//! | `tasks` | one handler per task kind |
//! | `receipt` | exactly-once bookkeeping in the target database |
//! | `schema`, `time_zone`, `pool` | table metadata; session zones; datasources and their session pools |
//! | `drivers` | one implementation of `driver` per database |
//! | `driver` | the traits that a database implements |
//! | `data` | row batches and value conversion, with no I/O |
//! | `run_context`, `cancellation`, `rate_limited_log`, `error` | types that every layer uses |

mod cancellation;
mod consumer;
mod data;
mod delivery;
mod driver;
mod drivers;
mod error;
mod executor;
mod lambda;
mod pool;
mod rate_limited_log;
mod receipt;
mod reloader;
mod run_context;
mod schema;
mod tasks;
#[cfg(test)]
mod test_support;
mod time_zone;

pub use consumer::{ConsumerOptions, Worker};
pub use error::{Error, ErrorClass, RunError};
pub use executor::{Executor, SucceededRun};
pub use lambda::LambdaFunction;
pub use run_context::{Completion, RunContext};
pub use schema::TableColumns;
