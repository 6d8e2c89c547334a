//! The device's own limit, by the quickest raw method that we know: direct 1 MiB writes from
//! huge pages into allocated space, eight at a time.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use memmap2::{Advice, MmapMut};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{FallocateFlags, OFlags, fallocate};

use super::trial::{BULK_BYTES, BULK_WINDOW, Sample, Trial};

const DEPTH: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
/// Writes into allocated space need not extend the file, and so can run side by side.
const ALLOCATION_STEP: u64 = 256;

/// With our promise: syncs run beside the writes, which get no further ahead than ours may.
pub fn synced_throughout(trial: &Trial) -> Result<Sample> {
    run(trial, Some(BULK_WINDOW as u64))
}

/// With none: nothing is durable until one sync at the end.
pub fn synced_once(trial: &Trial) -> Result<Sample> {
    run(trial, None)
}

/// Counted in writes.
#[derive(Default)]
struct Progress {
    begun: u64,
    under_way: BTreeSet<u64>,
    durable: u64,
    has_failed: bool,
}

struct Run<'a> {
    file: File,
    buffer: &'a [u8],
    window: Option<u64>,
    deadline: Instant,
    progress: Mutex<Progress>,
    changed: Condvar,
}

fn run(trial: &Trial, window: Option<u64>) -> Result<Sample> {
    let mut options = OpenOptions::new();
    options
        .write(true)
        .create_new(true)
        .custom_flags(OFlags::DIRECT.bits() as i32);
    let file = options
        .open(trial.dir().join("raw"))
        .context("O_DIRECT is refused here")?;
    let mut memory = MmapMut::map_anon(2 * HUGE_PAGE)?;
    // Without huge pages the figure is lower, and still this host's.
    let _ = memory.advise(Advice::HugePage);
    fastrand::fill(&mut memory);
    let buffer = &memory[memory.as_ptr().align_offset(HUGE_PAGE)..][..BULK_BYTES];

    let (started, progress, changed) = (Instant::now(), Mutex::default(), Condvar::new());
    let run = &Run {
        file,
        buffer,
        window,
        deadline: started + trial.duration,
        progress,
        changed,
    };
    run.allocate_from(0)?;
    thread::scope(|scope| {
        let mut threads: Vec<_> = (0..DEPTH)
            .map(|_| scope.spawn(|| run.repeat(Run::write)))
            .collect();
        threads.extend(window.map(|_| scope.spawn(|| run.repeat(Run::sync))));
        let mut joined = threads.into_iter().map(|thread| thread.join());
        joined.try_for_each(|result| result.map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    run.file.sync_data()?;
    let bytes = run.progress.lock().begun * BULK_BYTES as u64;
    Ok(Sample::megabytes_per_second(bytes, started.elapsed()))
}

impl Run<'_> {
    fn repeat(&self, step: fn(&Self) -> Result<()>) -> Result<()> {
        while Instant::now() < self.deadline && !self.progress.lock().has_failed {
            step(self).inspect_err(|_| self.progress.lock().has_failed = true)?;
        }
        Ok(())
    }

    fn write(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        if self
            .window
            .is_some_and(|window| progress.begun - progress.durable >= window)
        {
            self.changed.wait_until(&mut progress, self.deadline);
            return Ok(());
        }
        let number = progress.begun;
        progress.begun += 1;
        progress.under_way.insert(number);
        drop(progress);
        if number.is_multiple_of(ALLOCATION_STEP) {
            self.allocate_from(number + ALLOCATION_STEP)?;
        }
        self.file
            .write_all_at(self.buffer, number * BULK_BYTES as u64)?;
        self.progress.lock().under_way.remove(&number);
        self.changed.notify_all();
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        let written = progress
            .under_way
            .first()
            .copied()
            .unwrap_or(progress.begun);
        if written == progress.durable {
            self.changed.wait_until(&mut progress, self.deadline);
            return Ok(());
        }
        drop(progress);
        self.file.sync_data()?;
        self.progress.lock().durable = written;
        self.changed.notify_all();
        Ok(())
    }

    fn allocate_from(&self, number: u64) -> Result<()> {
        let [start, len] = [number, ALLOCATION_STEP].map(|writes| writes * BULK_BYTES as u64);
        Ok(fallocate(&self.file, FallocateFlags::empty(), start, len)?)
    }
}
