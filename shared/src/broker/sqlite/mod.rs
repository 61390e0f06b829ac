//! The embedded queue, which is the default broker: a SQLite file that the processes of one machine share.

mod broker;
mod browser;
mod cancel_reader;
mod consumer;
mod database;
mod liveness;
mod permissions;
mod queue;
mod table;

pub use broker::SqliteBroker;
