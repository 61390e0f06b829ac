//! Parses ClickHouse's tab-separated output, in which an exception can follow the rows despite HTTP status 200.

use bytes::{Bytes, BytesMut};
use reqwest::Response;

use super::error::parse_exception;
use super::http::MAX_ERROR_BYTES;
use crate::driver::DbError;

/// Newer servers write this line before an exception. No row can end with it, since values escape carriage returns.
const EXCEPTION_MARKER: &[u8] = b"__exception__\r";

pub struct LineReader {
    response: Response,
    buffer: BytesMut,
    /// The length of the prefix of `buffer` that is known to contain no newline.
    scanned_length: usize,
    /// The server writes `EXCEPTION_MARKER`.
    has_exception_marker: bool,
    /// Whether the first line has more than one field. `None` until it has been read.
    has_tabs: Option<bool>,
}

impl LineReader {
    pub fn new(response: Response) -> Self {
        let has_exception_marker = response.headers().contains_key("x-clickhouse-exception-tag");
        Self { response, buffer: BytesMut::new(), scanned_length: 0, has_exception_marker, has_tabs: None }
    }

    /// Returns the next line without its newline, or the exception that starts there.
    pub async fn next_line(&mut self) -> Result<Option<Bytes>, DbError> {
        let line = loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.scanned_length..]) {
                let end = std::mem::take(&mut self.scanned_length) + offset;
                break self.buffer.split_to(end + 1).freeze().slice(..end);
            }
            self.scanned_length = self.buffer.len();
            match self.response.chunk().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => {
                    self.scanned_length = 0;
                    break self.buffer.split().freeze();
                }
            }
        };
        let has_tabs = || memchr::memchr(b'\t', &line).is_some();
        // An older server appends its exception without a marker. Only a single-column row could be mistaken for it.
        let is_unmarked_exception = !self.has_exception_marker
            && line.starts_with(b"Code: ")
            && !(self.has_tabs == Some(true) && has_tabs())
            && memchr::memmem::find(&line, b"Exception").is_some();
        if is_unmarked_exception || line.ends_with(EXCEPTION_MARKER) {
            return Err(self.read_error(&line).await);
        }
        self.has_tabs.get_or_insert_with(has_tabs);
        Ok(Some(line))
    }

    /// Reads and parses the exception that starts in `line`.
    pub async fn read_error(&mut self, line: &[u8]) -> DbError {
        while let Ok(Some(chunk)) = self.response.chunk().await
            && self.buffer.len() < MAX_ERROR_BYTES
        {
            self.buffer.extend_from_slice(&chunk);
        }
        let text = String::from_utf8_lossy(&[line, b"\n", &self.buffer].concat()).into_owned();
        let error =
            parse_exception(&text).unwrap_or_else(|| DbError::connection_lost("the response ended unexpectedly"));
        error.into_partially_applied()
    }
}
