//! The ways in which one iteration of the receipt protocol can end without a result.

use shared::sql::Guarantee;

use crate::error::RunError;

/// Upper bound on the iterations of one attempt. The longest valid sequence is: a read that turns out to write, a
/// missing receipt table, a procedure that commits, and a lost commit.
pub const MAX_ITERATIONS: usize = 5;

#[derive(Debug)]
pub enum AttemptError {
    Failed(RunError),
    /// Nothing took effect, and the server has shown that the script needs the strategy for this guarantee.
    NeedsGuarantee(Guarantee),
    /// Nothing took effect, and the cause (such as a missing receipt table) no longer applies.
    Restart,
    /// `COMMIT` was sent and not answered, so it may or may not have been applied.
    CommitInDoubt(RunError),
}

impl<E: Into<RunError>> From<E> for AttemptError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The error of an attempt that has used all [`MAX_ITERATIONS`].
pub fn iteration_limit_error(run_id: &str) -> RunError {
    RunError::transient(format_args!(
        "receipt for run `{run_id}` was modified concurrently in {MAX_ITERATIONS} consecutive tries"
    ))
}
