//! Takes the log's lines to standard error on a thread of their own, so that a pipe which nobody reads stops nothing.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Lines that would take the queue past this are dropped. It holds tens of thousands.
const MOST_BYTES: usize = 4 << 20;

/// The process has one standard error, and so one queue.
static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), is_writing: false, dropped: 0 });
static FILLED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Queue {
    lines: Vec<u8>,
    /// The thread has taken lines that are not written yet.
    is_writing: bool,
    dropped: u64,
}

/// The queue's near end. Each write must be one whole line, and never waits or fails.
pub struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.lines.len() + line.len() > MOST_BYTES {
            queue.dropped += 1;
        } else {
            queue.lines.extend_from_slice(line);
            FILLED.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the thread. Call it only once.
pub fn start() -> io::Result<()> {
    std::thread::Builder::new().name("log".into()).spawn(write_for_ever).map(drop)
}

/// How many lines have found the queue full, or could not be written, as on a full disk.
pub fn dropped_lines() -> u64 {
    QUEUE.lock().dropped
}

/// Whether a line is sure to fit, unless very many others come first.
pub fn has_room() -> bool {
    QUEUE.lock().lines.len() < MOST_BYTES / 2
}

/// Waits until all lines are written, but no longer than `limit`.
pub fn drain(limit: Duration) {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
    WRITTEN.wait_while_for(&mut QUEUE.lock(), is_busy, limit);
}

fn write_for_ever() {
    loop {
        let mut queue = QUEUE.lock();
        FILLED.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let lines = std::mem::take(&mut queue.lines);
        queue.is_writing = true;
        drop(queue);
        let lost = match io::stderr().write_all(&lines) {
            Ok(()) => 0,
            Err(_) => lines.iter().filter(|byte| **byte == b'\n').count() as u64,
        };
        let mut queue = QUEUE.lock();
        queue.dropped += lost;
        queue.is_writing = false;
        WRITTEN.notify_all();
    }
}
