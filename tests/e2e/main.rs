//! End-to-end tests of the binary, grouped by feature.

mod alerts;
mod architecture;
mod cli;
mod compatibility;
mod console;
mod deployment;
mod docs;
mod faults;
mod lambda;
mod lineage;
mod repairs;
mod scheduling;
mod scripts;
mod support;
mod sync;
mod telemetry;
mod workers;
