//! Writes text and JSON Lines to standard output.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

/// The reader closed the pipe, as `head` does. The command stops with exit code 0.
#[derive(Debug)]
pub struct StdoutClosed;

impl Display for StdoutClosed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("standard output is closed")
    }
}

impl std::error::Error for StdoutClosed {}

pub fn print_line(text: impl Display) -> Result<()> {
    write_buffered(|writer| writeln!(writer, "{text}"))
}

pub fn print_text(text: &str) -> Result<()> {
    write_buffered(|writer| writer.write_all(text.as_bytes()))
}

pub fn print_json(value: impl Serialize) -> Result<()> {
    print_json_lines([value])
}

pub fn print_json_lines(values: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    write_buffered(|writer| {
        values.into_iter().try_for_each(|value| {
            serde_json::to_writer(&mut *writer, &value)?;
            writeln!(writer)
        })
    })
}

fn write_buffered(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut writer = io::BufWriter::new(io::stdout().lock());
    write(&mut writer).and_then(|()| writer.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => error.into(),
    })
}
