//! The loads on one log that does not sync, written once for any log.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::suite::Sample;
use super::trial::Trial;
use crate::latency::Latencies;
use crate::page_cache::{drop_cache, fetched_bytes};
use crate::payload::{BATCH_BYTES, Digest, RECORD_BYTES, Values};
use crate::stopwatch::{Spent, Stopwatch};

/// Small enough for a log that copies to find its copy in the processor's cache.
pub const READ_BYTES: usize = 256 << 10;
/// Far more than a processor's cache holds.
const READ_LOG_BYTES: u64 = 1 << 30;
const SEED: u64 = 0;
/// What the kernel fetched during cold passes, over what they read.
pub const FROM_DEVICE: &str = "share_from_device";

/// One log that acknowledges without a sync.
pub trait CachedLog: Sized {
    /// Creates it, or opens it again.
    fn open(trial: &Trial) -> Result<Self>;

    /// Builds a batch of the next values, with its checksums, and appends it.
    fn append(&mut self, values: &mut Values) -> Result<()>;

    /// The offset after its last record.
    fn end(&self) -> u64;

    /// Visits the values of one read, after checking their checksums. Returns the next offset.
    fn read(&self, from: u64, visit: &mut impl FnMut(&[u8])) -> Result<u64>;

    /// Adds to `sample` what the log has to tell of its appends.
    fn describe(&self, sample: Sample) -> Result<Sample> {
        Ok(sample)
    }

    fn close(self) -> Result<()>;
}

pub fn append<L: CachedLog>(trial: &Trial) -> Result<Sample> {
    let (mut log, mut values) = (L::open(trial)?, Values::new(RECORD_BYTES, SEED));
    let (mut bytes, mut latencies) = (0, Latencies::default());
    let stopwatch = Stopwatch::start();
    let mut now = stopwatch.started();
    while bytes < trial.max_bytes && now - stopwatch.started() < trial.duration {
        log.append(&mut values)?;
        let sent = std::mem::replace(&mut now, Instant::now());
        latencies.record(now - sent, 1);
        bytes += BATCH_BYTES;
    }
    let sample = log.describe(Sample::throughput(bytes, stopwatch.spent(), &latencies))?;
    log.close()?;
    check::<L>(trial, bytes)?;
    Ok(sample)
}

pub fn read<L: CachedLog>(trial: &Trial) -> Result<Sample> {
    let bytes = fill::<L>(trial, trial.max_bytes.min(READ_LOG_BYTES))?;
    time_passes::<L>(trial, bytes, || Ok(())).map(|(sample, _)| sample)
}

pub fn read_cold<L: CachedLog>(trial: &Trial) -> Result<Sample> {
    let bytes = fill::<L>(trial, trial.max_bytes)?;
    let (sample, from_device) = time_passes::<L>(trial, bytes, || drop_cache(trial.dir()))?;
    Ok(sample.with(FROM_DEVICE, from_device))
}

/// Returns how much it wrote.
fn fill<L: CachedLog>(trial: &Trial, max_bytes: u64) -> Result<u64> {
    let (mut log, mut values) = (L::open(trial)?, Values::new(RECORD_BYTES, SEED));
    let batches = max_bytes / BATCH_BYTES;
    (0..batches).try_for_each(|_| log.append(&mut values))?;
    log.close()?;
    trial.settle()?;
    let bytes = batches * BATCH_BYTES;
    check::<L>(trial, bytes).map(|()| bytes)
}

/// Every pass opens the log anew, outside the time taken, so that none finds pages mapped already.
/// Returns also the share of the bytes that came from the device.
fn time_passes<L: CachedLog>(
    trial: &Trial,
    bytes: u64,
    before_pass: impl Fn() -> Result<()>,
) -> Result<(Sample, f64)> {
    let mut expected = Trail::default();
    replay(bytes, |value| expected.follow(value));
    let (mut passes, mut fetched) = (0, 0);
    let (mut spent, mut latencies) = (Spent::default(), Latencies::default());
    while spent.elapsed < trial.duration {
        before_pass()?;
        let (log, mut trail) = (L::open(trial)?, Trail::default());
        let (fetched_before, stopwatch) = (fetched_bytes(), Stopwatch::start());
        scan(&log, &mut latencies, |value| trail.follow(value))?;
        spent += stopwatch.spent();
        fetched += (fetched_bytes().zip(fetched_before)).map_or(0, |(now, before)| now - before);
        ensure!(
            trail == expected,
            "a pass read other records than were written"
        );
        log.close()?;
        passes += 1;
    }
    let sample = Sample::throughput(passes * bytes, spent, &latencies);
    let from_device = fetched as f64 / (passes * bytes) as f64;
    Ok((sample.with("passes", passes as f64), from_device))
}

fn scan(
    log: &impl CachedLog,
    latencies: &mut Latencies,
    mut visit: impl FnMut(&[u8]),
) -> Result<()> {
    let (mut next, end, mut now) = (0, log.end(), Instant::now());
    while next < end {
        next = log.read(next, &mut visit)?;
        let asked = std::mem::replace(&mut now, Instant::now());
        latencies.record(now - asked, 1);
    }
    Ok(())
}

fn check<L: CachedLog>(trial: &Trial, bytes: u64) -> Result<()> {
    let (log, mut written, mut read) = (L::open(trial)?, Digest::default(), Digest::default());
    replay(bytes, |value| written.add(value));
    scan(&log, &mut Latencies::default(), |value| read.add(value))?;
    ensure!(read == written, "wrote {written:?}, but read back {read:?}");
    log.close()
}

fn replay(bytes: u64, mut visit: impl FnMut(&[u8])) {
    let mut values = Values::new(RECORD_BYTES, SEED);
    (0..bytes / RECORD_BYTES as u64).for_each(|_| visit(values.draw()));
}

/// Proves that each record was visited, in order, at next to no cost.
#[derive(Default, PartialEq)]
struct Trail(u64);

impl Trail {
    fn follow(&mut self, value: &[u8]) {
        let first = value.first_chunk().copied().map_or(0, u64::from_le_bytes);
        self.0 = (self.0.wrapping_mul(31) ^ first).wrapping_add(value.len() as u64);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use strandline_engine::IoMode;

    use super::*;
    use crate::compare::ours::Unsynced;

    /// Never shows its first record.
    struct Lossy(Unsynced);

    impl CachedLog for Lossy {
        fn open(trial: &Trial) -> Result<Self> {
            Unsynced::open(trial).map(Self)
        }

        fn append(&mut self, values: &mut Values) -> Result<()> {
            self.0.append(values)
        }

        fn end(&self) -> u64 {
            self.0.end()
        }

        fn read(&self, from: u64, visit: &mut impl FnMut(&[u8])) -> Result<u64> {
            let mut is_first = from == 0;
            self.0.read(from, &mut |value| {
                if !std::mem::take(&mut is_first) {
                    visit(value);
                }
            })
        }

        fn close(self) -> Result<()> {
            self.0.close()
        }
    }

    #[test]
    fn a_log_that_loses_a_record_gets_no_figure() -> Result<()> {
        for load in [append::<Lossy>, read::<Lossy>, read_cold::<Lossy>] {
            let (dir, duration) = (std::env::temp_dir(), Duration::from_secs(60));
            let trial = Trial::new(&dir, duration, 1 << 20, IoMode::Auto)?;
            let complaint = load(&trial).err().map(|error| error.to_string());
            assert!(complaint.is_some_and(|text| text.contains("but read back")));
        }
        Ok(())
    }
}
