//! Tests of the shared crate through its public interface.

mod broker;
mod dead_letter;
mod fixture;
mod fuzz;
mod health;
mod message;
mod schema;
mod sql;
