//! Scripts that were written for a database's own client, or by its dump program.

mod client_commands;
mod dumps;
mod encodings;
mod fixture;
mod large_statements;
mod warehouses;
