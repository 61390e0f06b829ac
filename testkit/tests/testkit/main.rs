//! Tests of the test helpers, on which the fault suite depends.

mod databases;
mod processes;
mod proxy;
mod servers;
