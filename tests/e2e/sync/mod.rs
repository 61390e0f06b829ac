//! Sync tasks.

mod fan_out_example;
mod tasks;
