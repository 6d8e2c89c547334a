//! The device's own limit, by the quickest raw method that we know: direct 1 MiB writes from
//! huge pages into allocated space, eight at a time, and direct reads of what they wrote.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{FallocateFlags, OFlags, fallocate};
use tempfile::Builder;

use crate::latency::Latencies;
use crate::stopwatch::{Spent, Stopwatch};

pub const WRITE_BYTES: usize = 1 << 20;
const DEPTH: usize = 8;
const STAMP_BYTES: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
/// Writes into allocated space need not extend the file, and so can run side by side.
const ALLOCATION_STEP: u64 = 256;

/// A run of raw writes. It ends with its duration or at `max_bytes`, whichever comes first.
#[derive(Clone, Copy)]
pub struct Probe {
    pub duration: Duration,
    /// Rounded up to whole writes. The file takes no more space than this.
    pub max_bytes: u64,
    /// Has syncs run beside the writes. With `None`, nothing is durable until one sync at the
    /// end, which gives the device's ceiling.
    pub window: Option<Window>,
}

/// Counted in writes.
#[derive(Clone, Copy)]
pub struct Window {
    pub unsynced_max: u64,
    /// A sync waits until it would cover this many. Some devices write slowly while they flush.
    pub per_sync_min: u64,
}

/// What a probe wrote, in a file without a name that is gone when this is dropped.
pub struct Written {
    file: File,
    noise: Vec<u8>,
    writes: u64,
    pub spent: Spent,
    /// From the start of each write to the end of the sync that covers it.
    pub latencies: Latencies,
}

impl Probe {
    /// Finds the most that the device takes, in at most 2 GiB of space.
    pub fn ceiling(duration: Duration) -> Self {
        Self {
            duration,
            max_bytes: 2 << 30,
            window: None,
        }
    }

    pub fn run(self, dir: &Path) -> Result<Written> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true);
        options.custom_flags(OFlags::DIRECT.bits() as i32);
        let file = Builder::new()
            .prefix("strandline-probe-")
            .make_in(dir, |path| options.open(path))
            .with_context(|| format!("cannot create a file with O_DIRECT in {}", dir.display()))?
            .into_file();
        let mut noise = vec![0; WRITE_BYTES];
        fastrand::fill(&mut noise);
        let mut memory = huge_pages(DEPTH)?;
        let mut buffers: Vec<_> = buffers(&mut memory, DEPTH).collect();
        (buffers.iter_mut()).for_each(|buffer| buffer.copy_from_slice(&noise));

        let stopwatch = Stopwatch::start();
        let run = &Run {
            file: &file,
            window: self.window,
            deadline: stopwatch.started() + self.duration,
            max_writes: self.max_bytes.div_ceil(WRITE_BYTES as u64),
            progress: Mutex::default(),
            changed: Condvar::new(),
        };
        run.allocate_from(0)?;
        thread::scope(|scope| {
            let mut threads: Vec<_> = (buffers.into_iter())
                .map(|buffer| scope.spawn(|| run.repeat(|| run.write(buffer))))
                .collect();
            threads.extend(
                self.window
                    .map(|it| scope.spawn(move || run.repeat(|| run.sync(it.per_sync_min)))),
            );
            join(threads)
        })?;
        file.sync_data()?;
        let (spent, mut progress) = (stopwatch.spent(), run.progress.lock());
        let writes = progress.begun;
        progress.note_durable(writes);
        Ok(Written {
            file,
            noise,
            writes,
            spent,
            latencies: std::mem::take(&mut progress.latencies),
        })
    }
}

impl Written {
    pub fn bytes(&self) -> u64 {
        self.writes * WRITE_BYTES as u64
    }

    pub fn megabytes_per_second(&self) -> f64 {
        self.bytes() as f64 / 1e6 / self.spent.elapsed.as_secs_f64()
    }

    /// Reads every write back from the device, and compares it.
    pub fn check(&self) -> Result<()> {
        let is_sound = |rest: &[u8]| rest == &self.noise[STAMP_BYTES..];
        (self.read_all(DEPTH, &Mutex::default(), is_sound)).map(drop)
    }

    /// Reads the file from its start with `depth` reads in flight, and checks only their stamps.
    pub fn read(&self, depth: usize, latencies: &Mutex<Latencies>) -> Result<Spent> {
        self.read_all(depth, latencies, |_| true)
    }

    /// `is_sound` is given what follows each write's stamp.
    fn read_all(
        &self,
        depth: usize,
        latencies: &Mutex<Latencies>,
        is_sound: impl Fn(&[u8]) -> bool + Sync,
    ) -> Result<Spent> {
        let next = AtomicU64::new(0);
        let read_into = |buffer: &mut [u8]| loop {
            let (number, began) = (next.fetch_add(1, Relaxed), Instant::now());
            if number >= self.writes {
                return Ok(());
            }
            let position = number * WRITE_BYTES as u64;
            self.file.read_exact_at(buffer, position)?;
            latencies.lock().record(began.elapsed(), 1);
            let (stamp, rest) = buffer.split_at(STAMP_BYTES);
            ensure!(
                stamp == number.to_le_bytes() && is_sound(rest),
                "the write at byte {position} reads back wrong"
            );
        };
        let mut memory = huge_pages(depth)?;
        // So that no page fault is timed.
        memory.fill(0xff);
        let stopwatch = Stopwatch::start();
        thread::scope(|scope| {
            let threads = buffers(&mut memory, depth).map(|it| scope.spawn(|| read_into(it)));
            join(threads.collect())
        })?;
        Ok(stopwatch.spent())
    }
}

fn huge_pages(buffers: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(buffers * WRITE_BYTES + HUGE_PAGE)?;
    // Without huge pages the figure is lower, and still this host's.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

fn buffers(memory: &mut [u8], count: usize) -> impl Iterator<Item = &mut [u8]> {
    let start = memory.as_ptr().align_offset(HUGE_PAGE);
    memory[start..].chunks_exact_mut(WRITE_BYTES).take(count)
}

/// Makes each write unlike the others, so that a misplaced one shows.
fn stamp(buffer: &mut [u8], number: u64) {
    buffer[..STAMP_BYTES].copy_from_slice(&number.to_le_bytes());
}

fn join(threads: Vec<thread::ScopedJoinHandle<Result<()>>>) -> Result<()> {
    let mut joined = threads.into_iter().map(|thread| thread.join());
    joined.try_for_each(crate::threads::joined)
}

/// Counted in writes.
#[derive(Default)]
struct Progress {
    begun: u64,
    under_way: BTreeSet<u64>,
    durable: u64,
    is_over: bool,
    /// When each write past the durable ones began.
    starts: VecDeque<Instant>,
    latencies: Latencies,
}

impl Progress {
    fn note_durable(&mut self, writes: u64) {
        for start in self.starts.drain(..(writes - self.durable) as usize) {
            self.latencies.record(start.elapsed(), 1);
        }
        self.durable = writes;
    }
}

struct Run<'a> {
    file: &'a File,
    window: Option<Window>,
    deadline: Instant,
    max_writes: u64,
    progress: Mutex<Progress>,
    changed: Condvar,
}

impl Run<'_> {
    fn repeat(&self, mut step: impl FnMut() -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        while result.is_ok() && Instant::now() < self.deadline && !self.progress.lock().is_over {
            result = step();
        }
        self.progress.lock().is_over = true;
        self.changed.notify_all();
        result
    }

    fn write(&self, buffer: &mut [u8]) -> Result<()> {
        let mut progress = self.progress.lock();
        progress.is_over |= progress.begun == self.max_writes;
        if progress.is_over {
            return Ok(());
        }
        let unsynced = progress.begun - progress.durable;
        if self.window.is_some_and(|it| unsynced >= it.unsynced_max) {
            self.changed.wait_until(&mut progress, self.deadline);
            return Ok(());
        }
        let number = progress.begun;
        progress.begun += 1;
        progress.under_way.insert(number);
        progress.starts.push_back(Instant::now());
        drop(progress);
        if number.is_multiple_of(ALLOCATION_STEP) {
            self.allocate_from(number + ALLOCATION_STEP)?;
        }
        stamp(buffer, number);
        self.file
            .write_all_at(buffer, number * WRITE_BYTES as u64)?;
        self.progress.lock().under_way.remove(&number);
        self.changed.notify_all();
        Ok(())
    }

    fn sync(&self, writes_min: u64) -> Result<()> {
        let mut progress = self.progress.lock();
        let written = *progress.under_way.first().unwrap_or(&progress.begun);
        if written < progress.durable + writes_min {
            if !progress.is_over {
                self.changed.wait_until(&mut progress, self.deadline);
            }
            return Ok(());
        }
        drop(progress);
        self.file.sync_data()?;
        self.progress.lock().note_durable(written);
        self.changed.notify_all();
        Ok(())
    }

    fn allocate_from(&self, number: u64) -> Result<()> {
        let writes = ALLOCATION_STEP.min(self.max_writes.saturating_sub(number));
        let [start, len] = [number, writes].map(|writes| writes * WRITE_BYTES as u64);
        if len > 0 {
            fallocate(self.file, FallocateFlags::empty(), start, len)?;
        }
        Ok(())
    }
}
