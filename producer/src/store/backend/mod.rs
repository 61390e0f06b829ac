//! The SQLite and PostgreSQL drivers behind one interface.

mod dispatch;
mod options;
mod postgres;
mod postgres_endpoint;
mod row;
mod sqlite;
mod value;

pub use dispatch::{BackendTransaction, DeadLetterLock, Pool};
pub use options::TransactionMode;
pub use row::Row;
pub use value::Value;
pub(super) use value::values;
