//! Formats and prints command output. Data goes to standard output, and messages for the user to standard error.

pub mod dead_letters;
pub mod dependencies;
pub mod downstream;
pub mod format;
pub mod lineage;
pub mod runs;
pub mod stderr;
pub mod stdout;
pub mod table;
