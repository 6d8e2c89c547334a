//! Tells a sequential reader from the others, by where its reads fall.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::{WINDOW_BYTES, Window, Windows};

/// A reader counts as sequential once it has come this far from its first read.
const RUN_BYTES_MIN: usize = 1 << 20;
/// Nothing is fetched further ahead of a reader than this, or than four times the way that it has come.
const AHEAD_BYTES_MAX: usize = 16 << 20;

pub(super) struct Reader {
    file: Weak<dyn Windows>,
    last: Range<usize>,
    last_time: Instant,
    run_bytes: usize,
    /// Consecutive, from the one in which the last read began.
    windows: VecDeque<Arc<Window>>,
}

impl Reader {
    pub fn new(file: Weak<dyn Windows>, read: &Range<usize>) -> Self {
        Self {
            file,
            last: read.clone(),
            last_time: Instant::now(),
            // One who starts a segment has most likely come from the one before.
            run_bytes: if read.start == 0 { WINDOW_BYTES } else { 0 },
            windows: VecDeque::new(),
        }
    }

    pub fn is_followed_by(&self, file: &Weak<dyn Windows>, read: &Range<usize>) -> bool {
        self.file.ptr_eq(file) && (self.last.start..=self.last.end).contains(&read.start)
    }

    pub fn idle_for(&self) -> Duration {
        self.last_time.elapsed()
    }

    /// Moves on to `read`, in a file of `len` bytes. Returns the windows that it has added.
    pub fn advance(&mut self, read: &Range<usize>, len: usize) -> Vec<Weak<Window>> {
        self.run_bytes += read.start - self.last.start;
        (self.last, self.last_time) = (read.clone(), Instant::now());
        if self.run_bytes < RUN_BYTES_MIN {
            return Vec::new();
        }
        self.windows.retain(|window| window.range.end > read.start);
        let first = read.start - read.start % WINDOW_BYTES;
        let from = self.windows.back().map_or(first, |last| last.range.end);
        let to = read.end + (4 * self.run_bytes).min(AHEAD_BYTES_MAX);
        // Only a window at the end of what was written is short, and the next makes up for it.
        let (mut start, mut new) = (from, Vec::new());
        while start < to.min(len) {
            let end = len.min((start + 1).next_multiple_of(WINDOW_BYTES));
            let window = Arc::new(Window {
                file: Weak::clone(&self.file),
                range: start..end,
                loaded: OnceLock::new(),
            });
            new.push(Arc::downgrade(&window));
            self.windows.push_back(window);
            start = end;
        }
        new
    }

    pub fn windows_of(&self, read: &Range<usize>) -> Vec<Arc<Window>> {
        let windows = self.windows.iter();
        (windows.take_while(|it| it.range.start < read.end).cloned()).collect()
    }
}
