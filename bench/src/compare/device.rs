//! The device's own limit, by the quickest raw method that we know.

use std::fs::OpenOptions;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use memmap2::{Advice, MmapMut};
use rustix::fs::{FallocateFlags, OFlags, fallocate};

use super::trial::{BULK_BYTES, Sample, Trial};

const DEPTH: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
/// Writes into allocated space need not extend the file, and so can run side by side.
const ALLOCATION_STEP: u64 = 256 << 20;

/// Direct 1 MiB writes from huge pages, eight at a time, with one sync at the end.
pub fn bulk(trial: &Trial) -> Result<Sample> {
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

    let (written, started) = (AtomicU64::new(0), Instant::now());
    fallocate(&file, FallocateFlags::empty(), 0, ALLOCATION_STEP)?;
    let write = || {
        while started.elapsed() < trial.duration {
            let position = written.fetch_add(BULK_BYTES as u64, Ordering::Relaxed);
            if position % ALLOCATION_STEP == 0 {
                fallocate(
                    &file,
                    FallocateFlags::empty(),
                    position + ALLOCATION_STEP,
                    ALLOCATION_STEP,
                )?;
            }
            file.write_all_at(buffer, position)?;
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..DEPTH).map(|_| scope.spawn(write)).collect();
        let mut joined = threads.into_iter().map(|thread| thread.join());
        joined.try_for_each(|result| result.map_err(|_| anyhow!("a writer panicked"))?)
    })?;
    file.sync_data()?;
    Ok(Sample::megabytes_per_second(
        written.into_inner(),
        started.elapsed(),
    ))
}
