//! The log, which goes to standard error and never makes the server wait for a reader.

use std::{
    io::{self, Write},
    mem, panic,
    sync::Arc,
    thread,
};

use anyhow::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{limits, logs::Stream, telemetry};

/// Of the lines that wait for a reader. Later ones are dropped, and counted.
const QUEUE_BYTES: usize = limits::MIB;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// When dropped, it gives the reader a moment to take the last lines.
pub(super) struct Log(Arc<Stderr>);

struct Stderr {
    stream: Stream,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    entries: Vec<Vec<u8>>,
    /// Counts those that the thread has taken and not yet written, too.
    bytes: usize,
    /// Since the log last said so.
    dropped: u64,
}

pub(super) fn start(format: LogFormat, level: Level) -> Result<Log> {
    let stream = Stream::of(io::stderr())?;
    let stderr = Arc::new(Stderr { stream, queue: Mutex::default(), changed: Condvar::new() });
    let for_thread = Arc::clone(&stderr);
    thread::Builder::new().name("log".into()).spawn(move || for_thread.write_for_ever())?;

    // Below a warning, other crates could log what passes through them.
    let filter =
        Targets::new().with_default(level.min(Level::WARN)).with_target("dispatch_", level);
    let lines = fmt::layer().with_writer(Arc::clone(&stderr));
    let lines = lines.with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    // The default hook writes to standard error by itself.
    panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a thread panicked")));
    Ok(Log(stderr))
}

impl Log {
    /// Adds lines that are no event.
    pub(super) fn print(&self, lines: &str) {
        self.0.add(lines.as_bytes());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        self.0.changed.wait_while_for(&mut queue, |queue| queue.bytes > 0, limits::FLUSH_TIME);
    }
}

impl Stderr {
    fn add(&self, entry: &[u8]) {
        // A file has no reader to wait for, and a crash then loses no line.
        if self.stream.is_file() {
            self.write(entry);
            return;
        }
        let mut queue = self.queue.lock();
        if queue.bytes >= QUEUE_BYTES {
            queue.drop_line();
            return;
        }
        queue.bytes += entry.len();
        queue.entries.push(entry.to_vec());
        self.changed.notify_all();
    }

    fn write(&self, entry: &[u8]) -> bool {
        self.stream.print(entry).inspect_err(|_| self.queue.lock().drop_line()).is_ok()
    }

    fn write_for_ever(&self) {
        let mut queue = self.queue.lock();
        loop {
            self.changed.wait_while(&mut queue, |queue| queue.entries.is_empty());
            let mut is_read = false;
            for entry in mem::take(&mut queue.entries) {
                is_read = MutexGuard::unlocked(&mut queue, || self.write(&entry));
                queue.bytes -= entry.len();
            }
            if is_read && queue.dropped > 0 && queue.bytes < QUEUE_BYTES {
                let lines = mem::take(&mut queue.dropped);
                MutexGuard::unlocked(&mut queue, || {
                    tracing::warn!(lines, "dropped lines of this log while it was not being read");
                });
            }
            self.changed.notify_all();
        }
    }
}

impl Queue {
    fn drop_line(&mut self) {
        self.dropped += 1;
        telemetry::dropped_log_lines().increment(1);
    }
}

/// The formatter writes each event whole.
impl Write for &Stderr {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.add(entry);
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
