//! Options and helpers that several subcommands share.

pub mod listen;
pub mod options;
pub mod poller;
pub mod preflight;
pub mod signals;
pub mod submitted_runs;
