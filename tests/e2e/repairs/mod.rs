//! Repairs by an operator: redrive, rerun, backfill, cancel, mark and reconcile. Each instant takes effect once.

mod fixture;
mod history;
mod mark;
mod max_active;
mod reconcile;
mod replacements;
mod unknown_outcomes;
mod version_1;
