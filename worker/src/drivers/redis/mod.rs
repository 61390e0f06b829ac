//! Redis as the target of a sync: a hash with one field for each row.

mod encoder;
mod error;
mod sink;

pub use sink::{CommitRecord, RedisSink};
