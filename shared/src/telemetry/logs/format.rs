//! Formatting of an event as one line. Every string is redacted and escaped here, so that no caller can leak a secret
//! or forge a line. `tracing-subscriber`'s JSON formatter has no hook for rewriting an event's values.

use std::fmt::{Debug, Display, Write};

use jiff::Timestamp;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::config::secret::redact;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineStyle {
    Text { uses_color: bool },
    Json,
}

/// Appends `event` and a newline to `output`.
pub fn format_event(output: &mut String, style: LineStyle, event: &Event<'_>, now: Timestamp) {
    let level = *event.metadata().level();
    let _ = match style {
        LineStyle::Json => write!(output, r#"{{"timestamp":"{now:.3}","level":"{level}""#),
        LineStyle::Text { uses_color: false } => write!(output, "{now:.3} {level:>5}"),
        LineStyle::Text { uses_color: true } => {
            write!(output, "\x1b[2m{now:.3}\x1b[0m \x1b[{}m{level:>5}\x1b[0m", get_ansi_color(level))
        }
    };
    event.record(&mut FieldWriter { output, is_json: style == LineStyle::Json });
    output.push_str(if style == LineStyle::Json { "}\n" } else { "\n" });
}

fn get_ansi_color(level: Level) -> u8 {
    match level {
        Level::ERROR => 31,
        Level::WARN => 33,
        Level::INFO => 32,
        _ => 34,
    }
}

struct FieldWriter<'a> {
    output: &'a mut String,
    is_json: bool,
}

impl FieldWriter<'_> {
    fn write_name(&mut self, field: &Field) {
        let (prefix, suffix) = if self.is_json { (",\"", "\":") } else { (" ", "=") };
        self.output.extend([prefix, field.name(), suffix]);
    }

    /// Writes a number or boolean, which needs neither redaction nor quotes.
    fn write_literal(&mut self, field: &Field, value: impl Display) {
        if !is_log_crate_field(field) {
            self.write_name(field);
            let _ = write!(self.output, "{value}");
        }
    }

    fn write_string(&mut self, field: &Field, value: &str, needs_quotes: bool) {
        if is_log_crate_field(field) {
            return;
        }
        if field.name() == "message" && !self.is_json {
            self.output.push(' ');
            return write_escaped(self.output, &redact(value), false);
        }
        self.write_name(field);
        let quote = if needs_quotes || self.is_json { "\"" } else { "" };
        self.output.push_str(quote);
        write_escaped(self.output, &redact(value), true);
        self.output.push_str(quote);
    }
}

/// Returns true for the metadata fields that `tracing-log` adds to the events of libraries that use the `log` crate.
fn is_log_crate_field(field: &Field) -> bool {
    field.name().starts_with("log.")
}

impl Visit for FieldWriter<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.write_string(field, value, true);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        let is_delimiter = |character: char| character.is_whitespace() || matches!(character, '"' | '=');
        self.write_string(field, &text, text.is_empty() || text.contains(is_delimiter));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.write_literal(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.write_literal(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.write_literal(field, serde_json::Value::from(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.write_literal(field, value);
    }
}

/// Appends `text` with JSON escapes. Also escapes the characters that JSON allows but that terminals and log viewers
/// interpret: DEL, C1 controls, line separators and bidirectional controls.
fn write_escaped(output: &mut String, text: &str, escapes_quotes: bool) {
    // Unlike `all`, `fold` has no early exit, so the compiler can vectorize it.
    let is_safe = |byte: u8| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    if text.bytes().fold(true, |all_safe, byte| all_safe & is_safe(byte)) {
        return output.push_str(text);
    }
    for character in text.chars() {
        match character {
            '"' | '\\' if escapes_quotes => output.extend(['\\', character]),
            '\n' => output.push_str("\\n"),
            '\r' => output.push_str("\\r"),
            '\t' => output.push_str("\\t"),
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                let _ = write!(output, "\\u{:04x}", u32::from(character));
            }
            _ => output.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    use super::*;

    struct CaptureLayer(LineStyle, mpsc::Sender<String>);

    impl<S: tracing::Subscriber> Layer<S> for CaptureLayer {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            let mut line = String::new();
            format_event(&mut line, self.0, event, Timestamp::UNIX_EPOCH);
            self.1.send(line).unwrap();
        }
    }

    fn format_sample_event(style: LineStyle) -> String {
        let (sender, receiver) = mpsc::channel();
        tracing::subscriber::with_default(tracing_subscriber::registry().with(CaptureLayer(style, sender)), || {
            tracing::warn!(attempt = 2, task = %"load", error = "amqp://me:secret@host \"\u{202e}", "first\nsecond");
        });
        receiver.recv().unwrap()
    }

    #[test]
    fn a_text_line_is_redacted_and_escaped() {
        let expected =
            r#"1970-01-01T00:00:00.000Z  WARN first\nsecond attempt=2 task=load error="amqp://me:***@host \"\u202e""#;
        assert_eq!(format_sample_event(LineStyle::Text { uses_color: false }), format!("{expected}\n"));
    }

    #[test]
    fn a_json_line_is_redacted_and_keeps_value_types() {
        let actual: serde_json::Value = serde_json::from_str(&format_sample_event(LineStyle::Json)).unwrap();
        let expected = serde_json::json!({
            "timestamp": "1970-01-01T00:00:00.000Z",
            "level": "WARN",
            "message": "first\nsecond",
            "attempt": 2,
            "task": "load",
            "error": "amqp://me:***@host \"\u{202e}",
        });
        assert_eq!(actual, expected);
    }
}
