//! Allocates stack space for the recursion of the parser and the analyzer.

use crate::limits::MAX_NESTING_DEPTH;

/// Sufficient for [`MAX_NESTING_DEPTH`] levels, even in a debug build. Untouched pages use no physical memory.
const STATEMENT_STACK_BYTES: usize = MAX_NESTING_DEPTH * (256 << 10);
/// A chain such as `a + b + c` parses to a tree whose depth equals its length, and that tree is dropped recursively.
const STACK_BYTES_PER_TOKEN: usize = 256;
const RED_ZONE_BYTES: usize = 1 << 20;

/// Calls `callback` on a stack that is large enough for [`analyze`](crate::analyze), so that all calls inside it share
/// that stack. Allocating one stack per script takes longer than analyzing a typical script.
pub fn run_on_shared_stack<T>(callback: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STATEMENT_STACK_BYTES + RED_ZONE_BYTES, STATEMENT_STACK_BYTES + 2 * RED_ZONE_BYTES, callback)
}

/// Calls `callback` with enough stack to parse, analyze and drop a statement of `token_count` tokens.
pub(super) fn run_on_statement_stack<T>(token_count: usize, callback: impl FnOnce() -> T) -> T {
    let stack_bytes = STATEMENT_STACK_BYTES + token_count * STACK_BYTES_PER_TOKEN;
    stacker::maybe_grow(stack_bytes, stack_bytes, callback)
}

/// Calls `callback`, one level of recursion, on a new stack segment if the current one is nearly full.
pub(super) fn ensure_sufficient_stack<T>(callback: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(RED_ZONE_BYTES, 8 * RED_ZONE_BYTES, callback)
}
