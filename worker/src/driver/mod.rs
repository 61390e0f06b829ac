//! The traits that a database implements, and the building blocks that implementations share.
//!
//! [`Driver`] describes a database and opens a [`Session`], which is one connection. A session may also be a sync's
//! [`Source`] or [`Sink`]. The implementations are in `drivers/`.

mod definition;
mod error;
mod extensions;
pub mod lock;
pub mod merge;
mod receipts;
mod result_set;
mod session;
mod sink;
mod source;
pub mod staging;
pub mod standard_sql;
pub mod thread;
pub mod time_zone;
mod timeouts;
pub mod tls;
pub mod url;

pub use definition::{Capabilities, ConnectContext, Driver};
pub use error::{DbError, DbErrorKind, cascade_error, conversion_error, version_conflict_error};
pub use extensions::Extensions;
pub use lock::ConcurrencyLock;
pub use receipts::{
    LogKey, LogRecord, MAX_LOG_RESULT_BYTES, RECEIPT_TABLE_NAME, ReceiptLogStore, ReceiptStorage, ReceiptTableSql,
};
pub use result_set::{ResultLimit, ResultSetBuilder, decode_text_or_hex};
pub use session::{QueryResult, Session, TableBehavior, TextRow, TransactionMode};
pub use sink::{BatchReceiver, Sink, parse_table_path};
pub use source::{BatchReader, Source};
pub use timeouts::{CONNECT_TIMEOUT, CONTROL_TIMEOUT, TCP_KEEPALIVE_TIME};
