//! Fetches and maps pages before a sequential reader comes to them.
//!
//! Left to itself, the kernel reads a cold mapping a few hundred KiB ahead, into small folios. Here
//! each window is one huge folio, and several are in flight. From the cache, mapping small folios
//! takes a third of a read, and on another thread that time overlaps the reader's checksums.

use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use parking_lot::Mutex;

/// One huge page.
pub(super) const WINDOW_BYTES: usize = 2 << 20;
/// A reader that takes less at a time is not held up by page faults.
const READ_BYTES_MIN: usize = 64 << 10;
/// A reader counts as sequential once it has come this far from its first read.
const RUN_BYTES_MIN: usize = 1 << 20;
/// Nothing is fetched further ahead of a reader than this, or than twice the way that it has come.
const AHEAD_BYTES_MAX: usize = 16 << 20;
/// The readers of one file that are told apart.
const READERS_MAX: usize = 8;
/// A fault blocks its thread, so this is how many windows are in flight.
const THREADS: usize = 4;
const QUEUED_MAX: usize = 64;

pub(super) trait Windows: Send + Sync {
    /// Fetches and maps the pages of `window`, if it can.
    fn prepare(&self, window: Range<usize>);
}

type Request = (Weak<dyn Windows>, Range<usize>);

/// Its threads start with the first request, and end when the last clone is dropped.
#[derive(Clone, Default)]
pub(super) struct MapAhead(Arc<OnceLock<SyncSender<Request>>>);

impl MapAhead {
    /// This is only advice. It is dropped if too much waits, or if no thread could be started.
    pub fn request(&self, file: &Arc<impl Windows + 'static>, range: Range<usize>) {
        for start in range.clone().step_by(WINDOW_BYTES) {
            let window = start..range.end.min(start + WINDOW_BYTES);
            let file = Arc::downgrade(file);
            let _ = self.0.get_or_init(start_threads).try_send((file, window));
        }
    }
}

fn start_threads() -> SyncSender<Request> {
    let (sender, requests) = sync_channel(QUEUED_MAX);
    let requests = Arc::new(Mutex::new(requests));
    for _ in 0..THREADS {
        let requests = Arc::clone(&requests);
        let thread = thread::Builder::new().name("strand-ahead".to_owned());
        let _ = thread.spawn(move || serve(&requests));
    }
    sender
}

fn serve(requests: &Mutex<Receiver<Request>>) {
    let next = || requests.lock().recv().ok();
    while let Some((file, window)) = next() {
        if let Some(file) = file.upgrade() {
            file.prepare(window);
        }
    }
}

/// Tells the sequential readers of one file from the others, by where their reads fall.
#[derive(Default)]
pub(super) struct Readers(Mutex<Vec<Reader>>);

struct Reader {
    last: Range<usize>,
    run_bytes: usize,
    asked_to: usize,
}

impl Readers {
    /// For a sequential reader, returns what to fetch ahead of `read` that has not been asked for.
    /// That starts at a window's edge, may be empty, and may lie past the file's end.
    pub fn note(&self, read: &Range<usize>) -> Option<Range<usize>> {
        if read.len() < READ_BYTES_MIN {
            return None;
        }
        let mut readers = self.0.lock();
        let follows = |it: &Reader| (it.last.start..=it.last.end).contains(&read.start);
        let mut reader = match readers.iter().rposition(follows) {
            Some(index) => readers.remove(index),
            None => Reader {
                last: read.clone(),
                // One who starts a segment has most likely come from the one before.
                run_bytes: if read.start == 0 { WINDOW_BYTES } else { 0 },
                asked_to: 0,
            },
        };
        let ahead = reader.advance(read);
        // The one that has been idle longest is first.
        if readers.len() == READERS_MAX {
            readers.remove(0);
        }
        readers.push(reader);
        ahead
    }
}

impl Reader {
    fn advance(&mut self, read: &Range<usize>) -> Option<Range<usize>> {
        self.run_bytes += read.start - self.last.start;
        self.last = read.clone();
        if self.run_bytes < RUN_BYTES_MIN {
            return None;
        }
        let next = read.end.next_multiple_of(WINDOW_BYTES);
        let ahead = (2 * self.run_bytes).min(AHEAD_BYTES_MAX) / WINDOW_BYTES * WINDOW_BYTES;
        let start = self.asked_to.max(next);
        self.asked_to = start.max(next + ahead);
        Some(start..self.asked_to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sequential_reader_asks_for_all_that_follows_once() {
        for size in [READ_BYTES_MIN, 1_000_000, 2 * WINDOW_BYTES + 1] {
            let (readers, mut asked_to) = (Readers::default(), [None; 2]);
            for step in (0..40 * WINDOW_BYTES).step_by(size) {
                for (first, asked_to) in [0, 1 << 30].into_iter().zip(&mut asked_to) {
                    // A read takes a little more than the batches that it returns.
                    let read = first + step..first + step + size + 100;
                    let Some(ahead) = readers.note(&read) else {
                        assert!(first > 0 && step < RUN_BYTES_MIN);
                        continue;
                    };
                    let next = read.end.next_multiple_of(WINDOW_BYTES);
                    assert_eq!(ahead.start, next.max(asked_to.unwrap_or(0)));
                    assert!(ahead.end > next && ahead.end <= next + AHEAD_BYTES_MAX);
                    assert!(step < AHEAD_BYTES_MAX || ahead.end == next + AHEAD_BYTES_MAX);
                    *asked_to = Some(ahead.end);
                }
            }
        }
    }

    #[test]
    fn short_scattered_or_repeated_reads_ask_for_nothing() {
        let readers = Readers::default();
        let short = (0..100).map(|n| n * 60_000..(n + 1) * 60_000);
        let scattered = (1..100).map(|n| n * 5_000_000..n * 5_000_000 + WINDOW_BYTES);
        let repeated = (0..100).map(|_| 1..WINDOW_BYTES);
        for read in short.chain(scattered).chain(repeated) {
            assert_eq!(readers.note(&read), None);
        }
        assert_eq!(readers.0.lock().len(), READERS_MAX);
    }
}
