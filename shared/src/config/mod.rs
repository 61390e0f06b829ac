//! The parts of `sqlstamp.toml` that every process reads, and the value types that settings use.

mod datasource;
mod duration;
mod file;
mod hosts;
pub mod secret;
mod settings;
mod time_zone;

pub use datasource::{DatasourceConfig, DatasourceType, SessionTimeZone};
pub use duration::ConfigDuration;
pub use file::{ConfigFile, Entry};
pub use hosts::split_hosts;
pub use secret::Secret;
pub use settings::{ParsedSettings, Settings, validate_queue_name};
pub use time_zone::{find_time_zone, parse_time_zone};
