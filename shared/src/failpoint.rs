//! Fault injection between durable steps, for the fault tests. In release builds every function is a no-op.
//!
//! `SQLSTAMP_FAILPOINT` is a comma-separated list of `name` or `name:N` entries.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// The status that a shell reports for a process killed by SIGKILL.
const SIGKILL_EXIT_CODE: i32 = 137;

static FLUSH_HOOK: OnceLock<fn()> = OnceLock::new();

/// Registers a function that flushes buffered logs before [`fail_point`] exits.
#[inline]
pub fn set_flush_hook(flush: fn()) {
    if cfg!(debug_assertions) {
        FLUSH_HOOK.get_or_init(|| flush);
    }
}

/// Exits the process without cleanup if the failpoint `name` is enabled. With `name:N`, exits on the Nth call.
#[inline(always)]
pub fn fail_point(name: &str) {
    static HIT_COUNT: AtomicU64 = AtomicU64::new(0);

    if cfg!(debug_assertions)
        && let Some(threshold) = read_hit_threshold(name)
        && HIT_COUNT.fetch_add(1, Ordering::Relaxed) + 1 >= threshold
    {
        if let Some(flush) = FLUSH_HOOK.get() {
            flush();
        }
        eprintln!("failpoint {name}");
        std::process::exit(SIGKILL_EXIT_CODE);
    }
}

/// Whether `SQLSTAMP_FAILPOINT` lists `name`.
#[inline(always)]
pub fn is_enabled(name: &str) -> bool {
    cfg!(debug_assertions) && read_hit_threshold(name).is_some()
}

#[cfg(debug_assertions)]
fn read_hit_threshold(name: &str) -> Option<u64> {
    use std::sync::LazyLock;

    static SETTING: LazyLock<String> = LazyLock::new(|| std::env::var("SQLSTAMP_FAILPOINT").unwrap_or_default());
    SETTING.split(',').find_map(|entry| match entry.strip_prefix(name)? {
        "" => Some(1),
        suffix => suffix.strip_prefix(':')?.parse().ok(),
    })
}

#[cfg(not(debug_assertions))]
fn read_hit_threshold(_name: &str) -> Option<u64> {
    None
}
