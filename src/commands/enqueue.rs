//! `sqlstamp enqueue`: validates the messages in a JSON Lines input and publishes their bytes unchanged.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::json;
use shared::broker::{self, Broker, OutgoingMessage, PublishOperation, Queue, QueueName};
use shared::error::ValidationError;
use shared::protocol::message::Message;
use shared::telemetry::trace;
use tokio::sync::mpsc;

use super::common::options::GlobalOptions;
use crate::output::stdout::{print_json, print_line};

const READ_BUFFER_BYTES: usize = 128 << 10;
/// How many chunks are read ahead while the broker confirms a batch. Together they form the next batch.
const MAX_CHUNKS_PER_BATCH: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
pub struct Args {
    /// File with one JSON message per line; `-` is standard input [default: standard input]
    file: Option<PathBuf>,
    /// Name of the work queue to publish to
    #[arg(long = "queue", value_name = "NAME", default_value = "default", value_parser = QueueName::new)]
    queue_name: QueueName,
}

pub async fn execute(args: Args, global: &GlobalOptions) -> Result<()> {
    let settings = global.load_settings()?;
    let broker = broker::open(&settings)?;
    let mut reader = MessageReader::open(args.file, broker.clone())?;
    reader.validate_if_seekable().context("nothing was published")?;

    let (sender, mut receiver) = mpsc::channel(MAX_CHUNKS_PER_BATCH);
    let read_task =
        tokio::task::spawn_blocking(move || reader.read_chunks(|chunk| sender.blocking_send(chunk).is_ok()));
    let (queue, headers) = (Queue::Work(args.queue_name), trace::read_inherited_context());
    let (mut published_count, mut chunks) = (0, Vec::new());
    // Batches are published one at a time to preserve the order of the messages.
    while receiver.recv_many(&mut chunks, MAX_CHUNKS_PER_BATCH).await > 0 {
        let bodies = chunks.drain(..).flatten();
        let mut batch: Vec<_> = bodies.map(|body| OutgoingMessage::new(queue.clone(), body, headers.clone())).collect();
        broker::publish_traced(PublishOperation::Send, &*broker, &settings.name, &mut batch)
            .await
            .with_context(|| format!("stopped with at least {published_count} published"))?;
        published_count += batch.len();
    }
    read_task.await?.with_context(|| format!("stopped with {published_count} published"))?;
    if global.json {
        print_json(json!({"published": published_count}))
    } else {
        print_line(format_args!("{published_count} published"))
    }
}

struct MessageReader {
    input_name: String,
    file: File,
    broker: Arc<dyn Broker>,
}

impl MessageReader {
    /// Opens `path`, or standard input if it is `None` or `-`.
    fn open(path: Option<PathBuf>, broker: Arc<dyn Broker>) -> Result<Self, ValidationError> {
        let (input_name, file) = match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => ("standard input".into(), std::io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        };
        let file = file.map_err(|error| ValidationError(format!("cannot read {input_name}: {error}")))?;
        Ok(Self { input_name, file, broker })
    }

    /// Validates every line of a regular file, and rewinds it. A pipe cannot be read twice, so it is skipped.
    fn validate_if_seekable(&mut self) -> Result<()> {
        if self.file.metadata()?.is_file() {
            let start_position = self.file.stream_position()?;
            self.read_chunks(|_| true)?;
            self.file.seek(SeekFrom::Start(start_position))?;
        }
        Ok(())
    }

    /// Passes chunks of message bodies to `on_chunk`, until it returns false, the input ends or a line is invalid.
    fn read_chunks(&self, mut on_chunk: impl FnMut(Vec<Bytes>) -> bool) -> Result<(), ValidationError> {
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, &self.file);
        let (mut chunk, mut line_buffer) = (Vec::new(), Vec::new());
        for line_number in 1u64.. {
            // The chunk is passed on before a read that may block, so that no message waits for further input.
            let may_block = !reader.buffer().contains(&b'\n');
            if may_block && !chunk.is_empty() && !on_chunk(std::mem::take(&mut chunk)) {
                break;
            }
            match self.read_line(&mut reader, &mut line_buffer) {
                Ok(Some(body)) if body.trim_ascii().is_empty() => {}
                Ok(Some(body)) => chunk.push(Bytes::copy_from_slice(body)),
                Ok(None) => break,
                Err(error) => {
                    on_chunk(chunk);
                    return Err(ValidationError(format!("{}, line {line_number}: {error:#}", self.input_name)));
                }
            }
        }
        Ok(())
    }

    /// Reads a valid message or a blank line into `buffer`. Returns `None` at the end of the input.
    fn read_line<'a>(&self, reader: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let max_body_bytes = self.broker.limits().max_body_bytes;
        // Bounds the memory used by an input that has no line endings.
        let max_line_bytes = 2 * max_body_bytes;
        buffer.clear();
        let byte_count = reader.take(max_line_bytes as u64).read_until(b'\n', buffer).context("cannot read")?;
        if byte_count == 0 {
            return Ok(None);
        }
        ensure!(
            byte_count < max_line_bytes,
            "the message is over {max_line_bytes} bytes, and the broker's limit is {max_body_bytes} bytes"
        );
        let body = strip_line_framing(buffer);
        if !body.trim_ascii().is_empty() {
            self.broker.validate_body(body)?;
            validate_message(body)?;
        }
        Ok(Some(body))
    }
}

/// Removes a leading byte order mark and a trailing LF or CRLF.
fn strip_line_framing(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// Accepts a message that requires features this build lacks, because the worker may be newer.
fn validate_message(body: &[u8]) -> Result<(), ValidationError> {
    str::from_utf8(body).map_err(|_| ValidationError::new("the line is not valid UTF-8; save the file as UTF-8"))?;
    // The JSON parser sees only one line, so its line number would contradict the input's.
    Message::validate_for_publishing(body)
        .map_err(|error| ValidationError(error.to_string().replace(" at line 1 column ", " at column ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_byte_order_mark_and_line_ending_are_stripped() {
        assert_eq!(strip_line_framing("\u{feff} {} \r\n".as_bytes()), b" {} ");
        assert_eq!(strip_line_framing(b"{}"), b"{}");
    }

    #[test]
    fn message_that_requires_an_unknown_feature_is_accepted() {
        let body =
            r#"{"v":2,"requires":["future"],"id":"r1","task":"t","datasource":"db","sql":"select 1","future":1}"#;
        assert_eq!(validate_message(body.as_bytes()), Ok(()));
    }

    #[test]
    fn syntax_error_has_a_column_but_no_line_number() {
        let error = validate_message(br#"{"id": }"#).unwrap_err().0;
        assert!(error.contains("at column 8") && !error.contains("line 1"), "{error}");
        assert!(validate_message(b"{\"id\": \"\xff\"}").unwrap_err().0.contains("not valid UTF-8"));
    }
}
