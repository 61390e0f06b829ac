//! Writes warnings to standard error.

use std::fmt::Display;

use shared::config::secret::redact;

/// Prints `warning` with secrets redacted.
pub fn print_warning(warning: impl Display) {
    eprintln!("warning: {}", redact(&warning.to_string()));
}

/// Warns that a run is in the outbox because publishing it failed with `error`.
pub fn print_publish_warning(error: &str) {
    print_warning(format_args!(
        "the run is stored, and a scheduler will publish it when the broker is available: {error}"
    ));
}
