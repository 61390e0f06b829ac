//! Tasks, templates, schedules and run history for sqlstamp.
//!
//! The modules form layers, and each imports only those after it: [`scheduler`], [`commands`], [`queries`], [`check`],
//! [`alerts`], [`engine`], [`context`], [`lineage`], `store`, [`config`], [`model`], then [`template`], [`cron`] and
//! [`limits`]. Functions take the current time as the parameter `now`; only the scheduler's loops read the clock.

pub mod alerts;
pub mod check;
pub mod commands;
pub mod config;
pub mod context;
pub mod cron;
pub mod engine;
mod error;
pub mod limits;
pub mod lineage;
pub mod model;
pub mod queries;
pub mod scheduler;
mod store;
pub mod template;

pub use config::Definitions;
pub use context::Context;
pub use error::{Error, Result, StoreErrorKind};
pub use scheduler::{Scheduler, SchedulingMode};
