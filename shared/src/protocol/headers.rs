//! Message headers: the state that changes between deliveries of the same body.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::concurrency::Concurrency;
use crate::text::truncate;

/// `error` is truncated to this length, so that the headers fit any broker.
pub const MAX_ERROR_BYTES: usize = 2048;
/// The limit on the names and values of all unknown headers together. A retry adds headers to those of the publisher,
/// and the result must still fit one AMQP frame.
pub const MAX_UNKNOWN_BYTES: usize = 16 << 10;
/// Limits the per-header overhead in an AMQP frame, and the cost of summing the sizes in `set_unknown`.
const MAX_UNKNOWN_COUNT: usize = 1024;
/// AMQP's limit on a header name.
const MAX_NAME_BYTES: usize = 255;
/// The W3C trace context standard allows a receiver to drop a longer value.
const MAX_SHORT_VALUE_BYTES: usize = 512;
/// Counters are clamped to this value, so that incrementing one cannot overflow.
const MAX_COUNT: u32 = 1 << 30;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headers {
    /// The number of attempts since the message was published or last redriven.
    pub attempts: u32,
    pub redrive_count: u32,
    /// The number of workers that crashed while running only this message.
    pub crashes: u32,
    /// The error of the last attempt.
    pub error: Option<String>,
    /// On a dead letter: its original queue, unless that is the default queue.
    pub queue_name: Option<String>,
    /// On a dead letter: when it was dead-lettered.
    pub dead_at: Option<Timestamp>,
    /// Whether the store has the message body, so that reports can omit it.
    pub is_stored: bool,
    /// Overrides the message's `concurrency`.
    pub concurrency: Option<Concurrency>,
    /// Runs with one concurrency key start in ascending order of this Unix time in microseconds, across workers.
    pub position: Option<i64>,
    /// Whether an earlier attempt may have committed, and no worker has read the receipt since.
    pub is_in_doubt: bool,
    /// W3C trace context.
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    /// Headers from another publisher or a newer sqlstamp. They pass through retries, dead letters and redrives.
    pub unknown: BTreeMap<String, String>,
}

impl Headers {
    /// Returns the name and value of each header that is set: the known headers first, then the unknown ones.
    pub fn to_pairs(&self) -> impl Iterator<Item = (&str, String)> {
        let format_count = |count: u32| (count > 0).then(|| count.to_string());
        [
            ("sqlstamp-attempts", format_count(self.attempts)),
            ("sqlstamp-round", format_count(self.redrive_count)),
            ("sqlstamp-crashes", format_count(self.crashes)),
            ("sqlstamp-error", self.error.as_deref().map(|error| truncate(error, MAX_ERROR_BYTES))),
            ("sqlstamp-lane", self.queue_name.clone()),
            ("sqlstamp-dead-at", self.dead_at.map(|dead_at| dead_at.to_string())),
            ("sqlstamp-stored", format_count(self.is_stored.into())),
            ("sqlstamp-concurrency", self.concurrency.as_ref().map(Concurrency::to_string)),
            ("sqlstamp-position", self.position.map(|position| position.to_string())),
            ("sqlstamp-in-doubt", format_count(self.is_in_doubt.into())),
            ("traceparent", self.traceparent.clone()),
            ("tracestate", self.tracestate.clone()),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)))
        .chain(self.unknown.iter().map(|(name, value)| (name.as_str(), value.clone())))
    }

    /// Sets one header that a broker delivered. Any system may publish, so an invalid value of a known header reads as
    /// unset. The caller must omit the headers that the transport itself adds or interprets.
    pub fn set(&mut self, name: &str, value: &str) {
        let parse_count = || value.parse::<u32>().unwrap_or(0).min(MAX_COUNT);
        let copy_if_short = || (value.len() <= MAX_SHORT_VALUE_BYTES).then(|| value.to_owned());
        match name.to_ascii_lowercase().as_str() {
            "sqlstamp-attempts" => self.attempts = parse_count(),
            "sqlstamp-round" => self.redrive_count = parse_count(),
            "sqlstamp-crashes" => self.crashes = parse_count(),
            "sqlstamp-error" => self.error = Some(value.to_owned()),
            "sqlstamp-lane" => self.queue_name = copy_if_short(),
            "sqlstamp-dead-at" => self.dead_at = value.parse().ok(),
            "sqlstamp-stored" => self.is_stored = parse_count() > 0,
            "sqlstamp-concurrency" => self.concurrency = value.parse().ok(),
            "sqlstamp-position" => self.position = value.parse().ok().filter(|position| *position >= 0),
            "sqlstamp-in-doubt" => self.is_in_doubt = parse_count() > 0,
            "traceparent" => self.traceparent = copy_if_short(),
            "tracestate" => self.tracestate = copy_if_short(),
            _ => self.set_unknown(name, value),
        }
    }

    /// Drops the header if it would exceed [`MAX_UNKNOWN_COUNT`], [`MAX_NAME_BYTES`] or [`MAX_UNKNOWN_BYTES`].
    fn set_unknown(&mut self, name: &str, value: &str) {
        if self.unknown.len() >= MAX_UNKNOWN_COUNT && !self.unknown.contains_key(name) {
            return;
        }
        let other_headers = self.unknown.iter().filter(|(other_name, _)| *other_name != name);
        let used_bytes: usize = other_headers.map(|(name, value)| name.len() + value.len()).sum();
        if (1..=MAX_NAME_BYTES).contains(&name.len()) && used_bytes + name.len() + value.len() <= MAX_UNKNOWN_BYTES {
            self.unknown.insert(name.to_owned(), value.to_owned());
        }
    }

    /// Returns the headers for redriving a dead letter: increments `redrive_count` and clears the failure state.
    pub fn to_redrive_headers(&self) -> Self {
        Self {
            attempts: 0,
            redrive_count: self.redrive_count + 1,
            crashes: 0,
            error: None,
            queue_name: None,
            dead_at: None,
            position: None,
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const ALL_HEADERS: [(&str, &str); 14] = [
        ("sqlstamp-attempts", "1"),
        ("sqlstamp-round", "2"),
        ("sqlstamp-crashes", "3"),
        ("sqlstamp-error", "timeout"),
        ("sqlstamp-lane", "slow"),
        ("sqlstamp-dead-at", "2020-08-31T09:05:00Z"),
        ("sqlstamp-stored", "1"),
        ("sqlstamp-concurrency", "2:refresh"),
        ("sqlstamp-position", "1598864700000000"),
        ("sqlstamp-in-doubt", "1"),
        ("traceparent", "00-a-b-01"),
        ("tracestate", "a=b"),
        ("X-Tenant", "north"),
        ("sqlstamp-future", ""),
    ];

    fn parse_headers(pairs: &[(&str, &str)]) -> Headers {
        let mut headers = Headers::default();
        pairs.iter().for_each(|(name, value)| headers.set(name, value));
        headers
    }

    #[test]
    fn known_and_unknown_headers_round_trip() {
        let expected = ALL_HEADERS.map(|(name, value)| (name, value.to_owned()));
        assert_eq!(parse_headers(&ALL_HEADERS).to_pairs().collect_vec(), expected);
    }

    #[test]
    fn a_redrive_clears_the_failure_state_and_keeps_unknown_headers() {
        let expected = Headers { redrive_count: 3, position: None, ..parse_headers(&ALL_HEADERS[6..]) };
        assert_eq!(parse_headers(&ALL_HEADERS).to_redrive_headers(), expected);
    }

    #[test]
    fn an_invalid_known_header_is_unset_and_not_kept_as_unknown() {
        assert_eq!(parse_headers(&[("SQLSTAMP-ATTEMPTS", "-1"), ("sqlstamp-dead-at", "soon")]), Headers::default());
    }

    #[test]
    fn unknown_headers_over_the_limits_are_dropped() {
        let (value, long_name) = ("v".repeat(MAX_UNKNOWN_BYTES / 2), "n".repeat(MAX_NAME_BYTES + 1));
        let headers = parse_headers(&[("a", &value), ("b", &value), (&long_name, "1"), ("", "1"), ("c", "1")]);
        assert_eq!(headers.unknown.keys().collect_vec(), ["a", "c"]);
    }

    #[test]
    fn unknown_headers_over_the_count_limit_are_dropped() {
        let mut headers = Headers::default();
        (0..2 * MAX_UNKNOWN_COUNT).for_each(|index| headers.set(&index.to_string(), ""));
        headers.set("0", "replaced");
        headers.set("sqlstamp-attempts", "1");
        assert_eq!(
            (headers.unknown.len(), &*headers.unknown["0"], headers.attempts),
            (MAX_UNKNOWN_COUNT, "replaced", 1)
        );
    }
}
