//! Logging to stderr, as text or JSON lines, filtered by `RUST_LOG`.

mod format;
mod writer;

use std::cell::Cell;
use std::io::IsTerminal;
use std::str::FromStr;

use format::{LineStyle, format_event};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};
pub use writer::flush_logs;

use crate::error::ValidationError;

/// Disables lapin and opentelemetry, whose errors sqlstamp logs itself, with a rate limit.
const DEFAULT_FILTER: &str = "error,lapin=off,opentelemetry=off,sqlstamp=info";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = ValidationError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.trim().to_ascii_lowercase().as_str() {
            "text" | "" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(ValidationError::new("the log formats are `text` and `json`")),
        }
    }
}

pub fn init(format: LogFormat) {
    let uses_color =
        std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let style = match format {
        LogFormat::Json => LineStyle::Json,
        LogFormat::Text => LineStyle::Text { uses_color },
    };
    let directives = std::env::var("RUST_LOG").ok().filter(|directives| !directives.trim().is_empty());
    let filter = directives.and_then(|directives| EnvFilter::try_new(directives).ok());
    writer::start_writer_thread();
    let filter = filter.unwrap_or_else(|| EnvFilter::new(DEFAULT_FILTER));
    tracing_subscriber::registry().with(filter).with(StderrLayer(style)).init();
}

struct StderrLayer(LineStyle);

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        thread_local!(static LINE_BUFFER: Cell<String> = const { Cell::new(String::new()) });
        let mut line = LINE_BUFFER.try_with(Cell::take).unwrap_or_default();
        line.clear();
        format_event(&mut line, self.0, event, crate::clock::now());
        writer::enqueue_line(&line);
        let _ = LINE_BUFFER.try_with(|buffer| buffer.set(line));
    }
}
