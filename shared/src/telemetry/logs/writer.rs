//! A buffered stderr writer with a background thread, so that a busy worker makes one system call for many lines.
//!
//! Unlike `tracing-appender`, it can be flushed repeatedly, which Lambda needs before the runtime freezes the process.

use std::io::Write;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(3);
/// Above this size [`enqueue_line`] writes synchronously: a slow reader slows the process, and no line is lost.
const MAX_PENDING_BYTES: usize = 256 << 10;

static PENDING: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static PENDING_NOT_EMPTY: Condvar = Condvar::new();
/// The bytes that are being written. The lock is held during the write, which keeps lines in order.
static WRITE_BUFFER: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Starts the background thread, and installs a panic hook that flushes before the panic message is printed.
pub fn start_writer_thread() {
    std::thread::spawn(|| {
        loop {
            PENDING_NOT_EMPTY.wait_while(&mut PENDING.lock(), |pending| pending.is_empty());
            flush_logs();
            std::thread::sleep(MIN_WRITE_INTERVAL);
        }
    });
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        flush_logs();
        previous_hook(panic);
    }));
}

pub fn enqueue_line(line: &str) {
    let previous_size = {
        let mut pending = PENDING.lock();
        pending.extend_from_slice(line.as_bytes());
        pending.len() - line.len()
    };
    match previous_size {
        0 => _ = PENDING_NOT_EMPTY.notify_one(),
        MAX_PENDING_BYTES.. => flush_logs(),
        _ => {}
    }
}

/// Returns once every line that was logged before the call has been written.
pub fn flush_logs() {
    let mut buffer = WRITE_BUFFER.lock();
    std::mem::swap(&mut *buffer, &mut *PENDING.lock());
    // A failure to write to stderr cannot be reported.
    let _ = std::io::stderr().write_all(&buffer);
    buffer.clear();
}
