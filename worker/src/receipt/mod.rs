//! Receipts: records in the target database that prove that a run took effect, so that a redelivery does not repeat it.
//!
//! There are two protocols. Work that fits one transaction commits together with its receipt ([`transaction`]). Other
//! work first commits a receipt that is marked as started ([`claim`]). A receipt is a row of a [`table`], or a series
//! of [`append_log`] entries in a database without transactions.
//!
//! A replacement shares the receipt of the run that it replaces ([`state`]). Runs with one concurrency key are kept
//! apart by a [`concurrency_lock`], and in order by a [`wait_list`].

pub mod append_log;
mod attempt_error;
pub mod claim;
pub mod concurrency_lock;
pub mod crash_recovery;
mod log_entry;
pub mod lookup;
pub mod provisioning;
pub mod pruning;
#[expect(clippy::module_inception, reason = "the file is named after the type that it defines")]
mod receipt;
pub mod reconciliation;
pub mod records;
mod state;
pub mod table;
pub mod transaction;
mod verification;
pub mod wait_list;
mod wait_list_store;
mod work_hash;

pub use attempt_error::{AttemptError, MAX_ITERATIONS, iteration_limit_error};
pub use receipt::{Receipt, get_receipt_key};
pub use state::ClaimOutcome;
