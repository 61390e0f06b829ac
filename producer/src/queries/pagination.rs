//! Keyset pagination of runs.

use shared::text::truncate;

use crate::error::{Error, Result};
use crate::model::Run;
use crate::store::PageCursor;

pub const MAX_PAGE_SIZE: usize = 1000;
const MAX_QUOTED_CURSOR_BYTES: usize = 80;

#[derive(Debug)]
pub struct RunPage {
    pub runs: Vec<Run>,
    /// The `after` argument for the next page; `None` on the last page.
    pub next_cursor: Option<String>,
}

impl RunPage {
    /// Keeps the first `limit` of `runs`. The caller reads `limit + 1`, so that the extra run signals a next page.
    pub(super) fn new(mut runs: Vec<Run>, limit: usize) -> Self {
        let last = (runs.len() > limit).then(|| to_page_cursor(&runs[limit - 1]));
        runs.truncate(limit);
        Self { runs, next_cursor: last.map(|last| format!("{}_{}", last.scheduled_for_micros, last.sequence_number)) }
    }
}

pub(super) fn to_page_cursor(run: &Run) -> PageCursor {
    PageCursor { scheduled_for_micros: run.scheduled_for.as_microsecond(), sequence_number: run.sequence_number }
}

pub(super) fn parse_page_cursor(text: &str) -> Result<PageCursor> {
    let cursor = text.split_once('_').and_then(|(micros, number)| {
        Some(PageCursor { scheduled_for_micros: micros.parse().ok()?, sequence_number: number.parse().ok()? })
    });
    cursor.ok_or_else(|| {
        let value = truncate(text, MAX_QUOTED_CURSOR_BYTES);
        Error::validation(format!("invalid `after` cursor `{value}`: expected the `next` value of a previous page"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::test_support::build_run;
    use crate::model::RunState;

    fn build_page(run_count: i64, limit: usize) -> RunPage {
        RunPage::new((0..run_count).map(|number| build_run("task", number, RunState::Queued)).collect(), limit)
    }

    #[test]
    fn cursor_points_at_the_last_run_of_the_page() {
        let page = build_page(3, 2);
        assert_eq!(page.runs.len(), 2);
        assert_eq!(parse_page_cursor(&page.next_cursor.unwrap()).unwrap().sequence_number, 1);
    }

    #[test]
    fn last_page_has_no_cursor() {
        assert_eq!(build_page(2, 2).next_cursor, None);
    }

    #[test]
    fn malformed_cursor_is_rejected() {
        for text in ["", "1", "1_", "a_1", "1_2_3"] {
            assert!(parse_page_cursor(text).is_err(), "{text}");
        }
    }
}
