//! Spreads the work on many logs over threads, and keeps its results in order.

use std::panic::resume_unwind;
use std::thread;

use parking_lot::Mutex;

use crate::config::Settings;
use crate::error::Result;
use crate::fs::{Disk, open_files_limit};

/// They mostly wait for the device, so there may be more of them than cores.
const THREADS_MAX: usize = 32;
/// The most descriptors that the work on one log holds at once.
const FILES_PER_THREAD: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Threads {
    count: usize,
}

impl Threads {
    /// They share the descriptors that the engine will later keep open for its segments.
    pub fn new(disk: &Disk, settings: &Settings) -> Self {
        if !disk.backend().allows_threads() {
            return Self { count: 1 };
        }
        let share = usize::try_from(open_files_limit() / 8).unwrap_or(usize::MAX);
        let files = settings.max_open_files.map_or(share, |max| max.min(share));
        let count = (files / FILES_PER_THREAD).clamp(1, THREADS_MAX);
        Self { count }
    }

    /// Runs `work` on each item, and begins no more after a failure. Items are begun in order, so
    /// the error is that of the first item which fails, however the threads are scheduled.
    pub fn map<T: Send, R: Send>(
        self,
        items: Vec<T>,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let count = self.count.min(items.len());
        let queue = Mutex::new(Some(items.into_iter().enumerate()));
        let next = || queue.lock().as_mut()?.next();
        let drain = || {
            let mut done = Vec::new();
            while let Some((index, item)) = next() {
                done.push((index, work(item).inspect_err(|_| *queue.lock() = None)));
            }
            done
        };
        let mut done = thread::scope(|scope| {
            let builder = || thread::Builder::new().name("strandline-recovery".into());
            // If the system refuses a thread, the others do its share.
            let spawned = (1..count).map_while(|_| builder().spawn_scoped(scope, drain).ok());
            let others: Vec<_> = spawned.collect();
            let mut done = drain();
            for other in others {
                done.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            }
            done
        });
        done.sort_unstable_by_key(|&(index, _)| index);
        done.into_iter().map(|(_, result)| result).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::error::Error;

    #[test]
    fn items_run_together_and_come_back_in_order() {
        let together = Barrier::new(4);
        let doubled = Threads { count: 4 }.map((0..40).collect(), |item: u32| {
            together.wait();
            Ok(2 * item)
        });
        assert!(doubled.unwrap().into_iter().eq((0..80).step_by(2)));
    }

    #[test]
    fn the_first_item_that_fails_gives_the_error_and_ends_the_work() {
        let (together, begun) = (Barrier::new(4), Mutex::new(0));
        let failed = Threads { count: 4 }.map((0..40).collect(), |limit: usize| {
            *begun.lock() += 1;
            together.wait();
            Err::<(), _>(Error::TooManyLogs { limit })
        });
        assert!(matches!(failed, Err(Error::TooManyLogs { limit: 0 })));
        assert_eq!(begun.into_inner(), 4);
    }
}
