//! Formats dead letters as text.

use producer::lineage::Downstream;
use shared::dead_letter::{DeadLetter, DeadLetterView};
use shared::text::truncate;

use super::downstream::format_downstream;
use super::format::{format_optional, format_utc_time};
use super::table::Row;

pub const DEAD_LETTER_HEADER: [&str; 5] = ["ID", "TASK", "ATTEMPTS", "DEAD AT", "ERROR"];
const MAX_LISTED_ERROR_BYTES: usize = 160;

pub fn format_dead_letter_row(dead_letter: &DeadLetter) -> Row {
    let headers = &dead_letter.delivery.headers;
    vec![
        dead_letter.id.clone(),
        format_optional(dead_letter.task.as_ref()),
        headers.attempts.to_string(),
        format_optional(headers.dead_at.map(format_utc_time)),
        truncate(headers.error.as_deref().unwrap_or_default(), MAX_LISTED_ERROR_BYTES),
    ]
}

/// Formats the headers and the undecoded body, so that a message of any version is shown in full.
pub fn format_dead_letter_detail(dead_letter: &DeadLetter, downstream: Option<&Downstream>) -> String {
    let DeadLetterView { id, task, attempts, error, queue, redrive_count, dead_at, body, .. } = dead_letter.to_view();
    let (task, error) = (format_optional(task), format_optional(error));
    let dead_at = format_optional(dead_at.map(format_utc_time));
    let downstream = downstream.and_then(format_downstream).map(|text| text + "\n\n").unwrap_or_default();
    let text = format!(
        "id:       {id}\ntask:     {task}\nqueue:    {queue}\nattempts: {attempts}\nredrives: {redrive_count}\n\
         dead at:  {dead_at}\nerror:    {error}\n\n{downstream}{body}"
    );
    // The body is untrusted and may contain escape sequences. `--json` has its exact bytes.
    text.replace(|character: char| character.is_control() && !character.is_ascii_whitespace(), "\u{fffd}")
}
