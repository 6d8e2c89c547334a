//! Fetches windows of a file before a sequential reader comes to them.
//!
//! A cached window is mapped, which would otherwise take a third of the reader's time. A cold one is
//! read past the page cache: filling new pages costs more than the checksums do, and one pass over
//! an old log would push out what others are reading.

mod buffers;
mod reader;

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;

pub(super) use self::buffers::WindowBuffer;
use self::reader::Reader;

/// One huge page.
pub(super) const WINDOW_BYTES: usize = 2 << 20;
/// A reader that begins with less is not held up by page faults, and one that takes more would
/// need too many windows at once.
const READ_BYTES: RangeInclusive<usize> = 64 << 10..=8 << 20;
/// The readers of one disk that are told apart.
const READERS_MAX: usize = 64;
/// A read blocks its thread, so this is how many windows are in flight. It is half of a reader's, so
/// that a thread finds its next window waiting, and the device is busy while the reader catches up.
const THREADS: usize = 4;
const QUEUED_MAX: usize = 64;
/// A reader that has paused for this long loses its windows.
const IDLE_MAX: Duration = Duration::from_secs(3);

/// A file that can be read ahead.
pub(super) trait Windows: Send + Sync {
    /// If it fails, the reader's own attempt will say why.
    fn load(&self, window: Range<usize>) -> Option<Loaded>;
}

pub(super) enum Loaded {
    /// Its pages were faulted in at that time.
    Mapped(Instant),
    Buffered(Bytes),
}

struct Window {
    file: Weak<dyn Windows>,
    range: Range<usize>,
    /// Set by a thread, or by the reader if that comes first.
    loaded: OnceLock<Option<Loaded>>,
}

impl Window {
    fn load(&self) -> Option<&Loaded> {
        let load = || self.file.upgrade()?.load(self.range.clone());
        self.loaded.get_or_init(load).as_ref()
    }
}

type Readers = Mutex<Vec<Reader>>;

/// Its threads start with the first request, and end when the last clone is dropped.
#[derive(Clone, Default)]
pub(super) struct ReadAhead {
    /// The one that has been idle longest is first.
    readers: Arc<Readers>,
    requests: Arc<OnceLock<Sender<Weak<Window>>>>,
}

impl ReadAhead {
    /// Notes a read of `file`, which has `len` bytes. If the reader is sequential, this waits for the
    /// windows of that read, and returns what they have for it.
    pub fn read(
        &self,
        file: &Arc<impl Windows + 'static>,
        len: usize,
        read: &Range<usize>,
    ) -> Option<Loaded> {
        if read.len() > *READ_BYTES.end() {
            return None;
        }
        let file = Arc::downgrade(file) as Weak<dyn Windows>;
        let mut readers = self.readers.lock();
        let mut reader = match readers
            .iter()
            .rposition(|it| it.is_followed_by(&file, read))
        {
            Some(index) => readers.remove(index),
            None if READ_BYTES.contains(&read.len()) => Reader::new(file, read),
            None => return None,
        };
        let new = reader.advance(read, len);
        let windows = reader.windows_of(read);
        let _forgotten = (readers.len() == READERS_MAX).then(|| readers.remove(0));
        readers.push(reader);
        drop(readers);

        for window in new {
            let requests = self.requests.get_or_init(|| start_threads(&self.readers));
            // If too much waits, or no thread could be started, the reader loads it.
            let _ = requests.try_send(window);
        }
        join(&windows, read)
    }
}

/// `None` unless `windows` cover `read`, and are all of one kind.
fn join(windows: &[Arc<Window>], read: &Range<usize>) -> Option<Loaded> {
    let (first, last) = (windows.first()?, windows.last()?);
    if first.range.start > read.start || last.range.end < read.end {
        return None;
    }
    let (mut times, mut pieces) = (Vec::new(), Vec::new());
    for window in windows {
        let Range { start, end } = window.range;
        match window.load()? {
            Loaded::Mapped(time) => times.push(*time),
            Loaded::Buffered(bytes) => {
                pieces.push(bytes.slice(read.start.max(start) - start..read.end.min(end) - start));
            }
        }
    }
    match (times.into_iter().min(), &pieces[..]) {
        (Some(time), []) => Some(Loaded::Mapped(time)),
        (Some(_), _) => None,
        (None, [only]) => Some(Loaded::Buffered(only.clone())),
        (None, pieces) => Some(Loaded::Buffered(pieces.concat().into())),
    }
}

fn start_threads(readers: &Arc<Readers>) -> Sender<Weak<Window>> {
    let (sender, requests) = bounded(QUEUED_MAX);
    for _ in 0..THREADS {
        let (requests, readers) = (requests.clone(), Arc::clone(readers));
        let thread = thread::Builder::new().name("strand-ahead".to_owned());
        let _ = thread.spawn(move || serve(&requests, &readers));
    }
    sender
}

fn serve(requests: &Receiver<Weak<Window>>, readers: &Readers) {
    loop {
        // It wakes for as long as there are readers, so that the last one's memory is given back too.
        let request = match forget_idle(readers) {
            true => requests.recv_timeout(IDLE_MAX),
            false => requests.recv().map_err(Into::into),
        };
        match request.map(|window| window.upgrade()) {
            Ok(Some(window)) => _ = window.load(),
            Ok(None) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    readers.lock().clear();
    WindowBuffer::free_spares();
}

/// Returns whether any reader is left.
fn forget_idle(readers: &Readers) -> bool {
    let mut readers = readers.lock();
    let idle = readers.partition_point(|reader| reader.idle_for() >= IDLE_MAX);
    let forgotten: Vec<_> = readers.drain(..idle).collect();
    let is_any_left = !readers.is_empty();
    drop((readers, forgotten));
    if !is_any_left {
        WindowBuffer::free_spares();
    }
    is_any_left
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ_BYTES_MIN: usize = *READ_BYTES.start();
    const LEN: usize = 40 * WINDOW_BYTES + 5;

    /// Each byte is the number of its window.
    #[derive(Default)]
    struct File(Mutex<Vec<usize>>);

    impl Windows for File {
        fn load(&self, window: Range<usize>) -> Option<Loaded> {
            let number = window.start / WINDOW_BYTES;
            self.0.lock().push(number);
            Some(Loaded::Buffered(vec![number as u8; window.len()].into()))
        }
    }

    #[test]
    fn a_sequential_reader_gets_its_bytes_and_each_window_is_loaded_once() {
        for size in [READ_BYTES_MIN, 1_000_000, 2 * WINDOW_BYTES + 1] {
            let (ahead, file) = (ReadAhead::default(), Arc::new(File::default()));
            for start in (0..LEN - READ_BYTES_MIN).step_by(size) {
                // A read takes a little more than the batches that it returns.
                let read = start..LEN.min(start + size + 100);
                let Some(Loaded::Buffered(bytes)) = ahead.read(&file, LEN, &read) else {
                    panic!("{read:?} was not read ahead");
                };
                let numbers = [start, read.end - 1].map(|at| (at / WINDOW_BYTES) as u8);
                assert_eq!(bytes.len(), read.len());
                assert_eq!([bytes[0], bytes[bytes.len() - 1]], numbers);
            }
            let mut loaded = file.0.lock().clone();
            loaded.sort_unstable();
            assert!(loaded.iter().copied().eq(0..loaded.len()), "{loaded:?}");
        }
    }

    #[test]
    fn what_a_large_read_has_loaded_can_be_read_again_in_small_pieces() {
        let (ahead, file) = (ReadAhead::default(), Arc::new(File::default()));
        ahead.read(&file, LEN, &(0..2 * WINDOW_BYTES));
        for start in (0..2 * WINDOW_BYTES).step_by(9000) {
            assert!(ahead.read(&file, LEN, &(start..start + 9100)).is_some());
        }
    }

    #[test]
    fn short_scattered_or_repeated_reads_load_nothing() {
        let (ahead, file) = (ReadAhead::default(), Arc::new(File::default()));
        let short = (0..100).map(|n| n * 60_000..(n + 1) * 60_000);
        let scattered = (1..100).map(|n| n * 5_000_000..n * 5_000_000 + WINDOW_BYTES);
        let repeated = (0..100).map(|_| 1..WINDOW_BYTES);
        for read in short.chain(scattered).chain(repeated) {
            assert!(ahead.read(&file, 1 << 30, &read).is_none());
        }
        assert!(file.0.lock().is_empty());
        assert_eq!(ahead.readers.lock().len(), READERS_MAX);
    }

    #[test]
    fn a_reader_that_stops_is_forgotten_with_its_windows() {
        let (ahead, file) = (ReadAhead::default(), Arc::new(File::default()));
        ahead.read(&file, LEN, &(0..READ_BYTES_MIN));
        let deadline = Instant::now() + Duration::from_secs(60);
        while !ahead.readers.lock().is_empty() {
            assert!(Instant::now() < deadline, "it is still there");
            thread::sleep(Duration::from_millis(10));
        }
    }
}
