//! The HTTP API and web console of sqlstamp. Handlers parse a request, call a producer command or query, and format
//! the result.

mod api;
mod auth;
mod components;
mod config;
mod context;
mod error;
mod extract;
mod middleware;
mod pages;
mod server;

pub use api::dto;
pub use config::validate_config;
pub use error::Error;
pub use server::ConsoleServer;
