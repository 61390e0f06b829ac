//! The code that sqlstamp's producer and worker share: wire formats, settings, SQL lexing, brokers and telemetry.
//!
//! Each layer imports only the layers below it:
//!
//! 1. [`dead_letter`], [`health`]
//! 2. [`broker`]
//! 3. [`telemetry`]
//! 4. [`protocol`]
//! 5. [`config`]
//! 6. [`sql`]
//! 7. [`backoff`], [`clock`], [`failpoint`], [`text`], [`tls`], [`error`]

pub mod backoff;
pub mod broker;
pub mod clock;
pub mod config;
pub mod dead_letter;
pub mod error;
pub mod failpoint;
pub mod health;
pub mod protocol;
pub mod sql;
pub mod telemetry;
pub mod text;
pub mod tls;

pub use error::{Error, Result};
