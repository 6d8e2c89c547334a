//! Maps pages before a sequential reader comes to them.
//!
//! Small appends leave small folios, and mapping those takes a third of a read from the cache.
//! On another thread that time overlaps the reader's checksums, and so does any wait for the disk.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use memmap2::{Advice, MmapRaw};

const WINDOW_BYTES: usize = 2 << 20;
/// A reader that takes less at a time is not held up by page faults.
const READ_BYTES_MIN: usize = 64 << 10;
const QUEUED_MAX: usize = 16;

type Window = (Weak<MmapRaw>, Range<usize>);

/// Its thread starts with the first long read, and ends when the last clone is dropped.
#[derive(Clone, Default)]
pub(super) struct MapAhead(Arc<OnceLock<SyncSender<Window>>>);

impl MapAhead {
    /// This is only advice. It is dropped if too much waits, or if no thread could be started.
    /// `asked` is the start of the map's last window, as one read may take several views.
    pub fn note_read(&self, map: &Arc<MmapRaw>, asked: &AtomicUsize, read: &Range<usize>) {
        if let Some(window) = window_after(read, map.len())
            && asked.swap(window.start, Relaxed) != window.start
        {
            let windows = self.0.get_or_init(start);
            let _ = windows.try_send((Arc::downgrade(map), window));
        }
    }
}

fn start() -> SyncSender<Window> {
    let (sender, windows) = sync_channel(QUEUED_MAX);
    let thread = thread::Builder::new().name("strand-ahead".to_owned());
    let _ = thread.spawn(move || windows.into_iter().for_each(populate));
    sender
}

/// A read that enters a window asks for as much again, from the next window on.
fn window_after(read: &Range<usize>, map_len: usize) -> Option<Range<usize>> {
    let start = read.end.next_multiple_of(WINDOW_BYTES);
    let entered = start - read.start.next_multiple_of(WINDOW_BYTES);
    let window = start..map_len.min(start + entered);
    (read.len() >= READ_BYTES_MIN && !window.is_empty()).then_some(window)
}

fn populate((map, window): Window) {
    if let Some(map) = map.upgrade() {
        // Past the file's end, or on bad media, this fails where a touch would raise `SIGBUS`.
        let _ = map.advise_range(Advice::PopulateRead, window.start, window.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequential_reader_asks_for_all_that_follows_once() {
        let map_len = 9 * WINDOW_BYTES + 5;
        for size in [READ_BYTES_MIN, 1_000_000, 2 * WINDOW_BYTES + 1] {
            let reads = (0..map_len).step_by(size).map(|at| at..at + size);
            let windows = Vec::from_iter(reads.filter_map(|read| window_after(&read, map_len)));
            assert!(windows.windows(2).all(|pair| pair[0].end >= pair[1].start));
            assert!(windows.is_sorted_by(|a, b| a.start < b.start));
            assert_eq!(windows.last().map(|last| last.end), Some(map_len));
        }
    }

    #[test]
    fn a_short_read_asks_for_nothing() {
        assert_eq!(window_after(&(0..READ_BYTES_MIN - 1), usize::MAX), None);
    }
}
