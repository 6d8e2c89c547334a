//! The two loads that stay in the page cache, written once for any log.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::suite::Sample;
use super::trial::Trial;
use crate::payload::{BATCH_BYTES, Digest, RECORD_BYTES, Values};

/// Small enough for a log that copies to find its copy in the processor's cache.
pub const READ_BYTES: usize = 256 << 10;
/// Far more than a processor's cache holds.
const READ_LOG_BYTES: u64 = 1 << 30;
const SEED: u64 = 0;

/// One log that acknowledges without a sync.
pub trait CachedLog: Sized {
    /// Creates it, or opens it again.
    fn open(trial: &Trial) -> Result<Self>;

    /// Builds a batch of the next values, with its checksums, and appends it.
    fn append(&mut self, values: &mut Values) -> Result<()>;

    /// Visits every value in order, after checking its checksum.
    fn scan(&self, visit: impl FnMut(&[u8])) -> Result<()>;

    /// Adds to `sample` what the log has to tell of its appends.
    fn describe(&self, sample: Sample) -> Result<Sample> {
        Ok(sample)
    }

    fn close(self) -> Result<()>;
}

pub fn append<L: CachedLog>(trial: &Trial) -> Result<Sample> {
    let (mut log, mut values) = (L::open(trial)?, Values::new(RECORD_BYTES, SEED));
    let (started, mut bytes) = (Instant::now(), 0);
    while trial.goes_on(started, bytes) {
        log.append(&mut values)?;
        bytes += BATCH_BYTES;
    }
    let sample = log.describe(Sample::megabytes(bytes, started.elapsed()))?;
    log.close()?;
    check::<L>(trial, bytes)?;
    Ok(sample)
}

/// Every pass opens the log anew, outside the time taken, so that none finds pages mapped already.
pub fn read<L: CachedLog>(trial: &Trial) -> Result<Sample> {
    let (mut log, mut values) = (L::open(trial)?, Values::new(RECORD_BYTES, SEED));
    let batches = trial.max_bytes.min(READ_LOG_BYTES) / BATCH_BYTES;
    (0..batches).try_for_each(|_| log.append(&mut values))?;
    log.close()?;
    trial.settle()?;
    let bytes = batches * BATCH_BYTES;
    check::<L>(trial, bytes)?;

    let mut expected = Trail::default();
    replay(bytes, |value| expected.follow(value));
    let (mut passes, mut spent) = (0, Duration::ZERO);
    while spent < trial.duration {
        let (log, mut trail) = (L::open(trial)?, Trail::default());
        let started = Instant::now();
        log.scan(|value| trail.follow(value))?;
        spent += started.elapsed();
        ensure!(
            trail == expected,
            "a pass read other records than were written"
        );
        log.close()?;
        passes += 1;
    }
    Ok(Sample::megabytes(passes * bytes, spent).with("passes", passes as f64))
}

fn check<L: CachedLog>(trial: &Trial, bytes: u64) -> Result<()> {
    let (log, mut written, mut read) = (L::open(trial)?, Digest::default(), Digest::default());
    replay(bytes, |value| written.add(value));
    log.scan(|value| read.add(value))?;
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

        fn scan(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
            let mut is_first = true;
            self.0.scan(|value| {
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
        for load in [append::<Lossy>, read::<Lossy>] {
            let trial = Trial::new(&std::env::temp_dir(), Duration::from_secs(60), 1 << 20)?;
            let complaint = load(&trial).err().map(|error| error.to_string());
            assert!(complaint.is_some_and(|text| text.contains("but read back")));
        }
        Ok(())
    }
}
