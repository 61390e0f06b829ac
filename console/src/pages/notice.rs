//! The confirmation message shown after a form submission, which a redirect passes in the `done` query parameter.

use std::fmt;

use axum::response::Redirect;
use itertools::Itertools;

use crate::components::format::{format_integer, pluralize};
use crate::extract::FormFields;

#[derive(Debug, Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum NoticeKind {
    Redrive,
    Rerun,
    Purge,
    Trigger,
    Backfill,
    Cancel,
    #[strum(serialize = "stop")]
    CancelRequested,
    Pause,
    Resume,
}

/// The URL carries only a kind and two numbers, so a crafted link cannot inject text into a page.
#[derive(Debug, PartialEq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub count: usize,
    pub skipped_count: usize,
}

impl Notice {
    pub fn new(kind: NoticeKind, count: usize) -> Self {
        Self { kind, count, skipped_count: 0 }
    }

    pub fn from_fields(fields: &FormFields) -> Option<Self> {
        let (kind, count, skipped_count) = fields.get("done")?.split('.').next_tuple()?;
        Some(Self { kind: kind.parse().ok()?, count: count.parse().ok()?, skipped_count: skipped_count.parse().ok()? })
    }

    /// Redirects to the page at `url`, which then shows this notice.
    pub fn redirect_to(&self, url: &str) -> Redirect {
        let separator = if url.contains('?') { '&' } else { '?' };
        Redirect::to(&format!("{url}{separator}done={}.{}.{}", self.kind, self.count, self.skipped_count))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_count = |noun| pluralize(self.count, noun);
        match self.kind {
            NoticeKind::Redrive => write!(formatter, "Redrove {}.", format_count("dead letter")),
            NoticeKind::Rerun => write!(formatter, "Started {} from the current definition.", format_count("rerun")),
            NoticeKind::Purge => write!(formatter, "Purged {}.", format_count("dead letter")),
            NoticeKind::Trigger if self.count == 0 => formatter.write_str("This run already exists."),
            NoticeKind::Trigger | NoticeKind::Backfill => write!(formatter, "Created {}.", format_count("run")),
            NoticeKind::Cancel => write!(formatter, "Cancelled {}.", format_count("run")),
            NoticeKind::CancelRequested => formatter.write_str("A cancel request was sent to the worker."),
            NoticeKind::Pause => formatter.write_str("The task is paused."),
            NoticeKind::Resume => formatter.write_str("The task is resumed."),
        }?;
        if self.skipped_count > 0 {
            write!(formatter, " Skipped {}; open a run to see the reason.", format_integer(self.skipped_count))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_notice(query: &str) -> Option<Notice> {
        Notice::from_fields(&FormFields::from_urlencoded(query.as_bytes()))
    }

    #[test]
    fn notice_round_trips_through_the_redirect_url() {
        let notice = Notice { kind: NoticeKind::Redrive, count: 1, skipped_count: 2 };
        let redirect = notice.redirect_to("/dead-letters?task=t");
        assert_eq!(redirect.location(), "/dead-letters?task=t&done=redrive.1.2");
        assert_eq!(notice.to_string(), "Redrove 1 dead letter. Skipped 2; open a run to see the reason.");
        assert_eq!(parse_notice("task=t&done=redrive.1.2"), Some(notice));
    }

    #[test]
    fn malformed_notice_is_ignored() {
        for query in ["", "done=hello.1.0", "done=purge.many.0", "done=purge.1"] {
            assert_eq!(parse_notice(query), None, "{query}");
        }
    }
}
