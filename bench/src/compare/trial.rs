//! One contender's turn at one row, and the load that all contenders share.

use std::fs::File;
use std::path::Path;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use super::suite::Sample;
use crate::latency::Latencies;
use crate::payload::{Digest, Values};

pub const RECORD_BYTES: usize = 1024;
pub const BULK_BYTES: usize = crate::device::WRITE_BYTES;
/// How many bulk writes may be unacknowledged.
pub const BULK_WINDOW: usize = 48;

pub struct Trial {
    dir: TempDir,
    pub duration: Duration,
    pub writers: usize,
    pub partitions: usize,
}

impl Trial {
    pub fn new(
        parent: &Path,
        duration: Duration,
        writers: usize,
        partitions: usize,
    ) -> Result<Self> {
        let dir = TempDir::with_prefix_in("strandline-bench-", parent)
            .with_context(|| format!("cannot create a folder in {}", parent.display()))?;
        Ok(Self {
            dir,
            duration,
            writers,
            partitions,
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Removes the files and waits for the file system, so that the next trial pays nothing.
    pub fn clean_up(self) -> Result<()> {
        let handle = File::open(self.dir())?;
        self.dir.close()?;
        Ok(rustix::fs::syncfs(handle)?)
    }

    /// Has each writer call `append(writer, partition, value)`, which returns once the value is
    /// durable, again and again for random partitions.
    pub fn run_writers(
        &self,
        append: impl Fn(usize, usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<(Sample, Digest)> {
        let ready = Barrier::new(self.writers + 1);
        let write = |writer: usize| {
            let mut values = Values::new(RECORD_BYTES, writer as u64);
            let mut rng = fastrand::Rng::with_seed(writer as u64);
            let (mut digest, mut latencies) = (Digest::default(), Latencies::default());
            ready.wait();
            let mut now = Instant::now();
            let deadline = now + self.duration;
            while now < deadline {
                let value = values.draw();
                digest.add(value);
                append(writer, rng.usize(..self.partitions), value)?;
                let sent = std::mem::replace(&mut now, Instant::now());
                latencies.record(now - sent, 1);
            }
            anyhow::Ok((digest, latencies))
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.writers)
                .map(|i| scope.spawn(move || write(i)))
                .collect();
            ready.wait();
            let started = Instant::now();
            let (mut digest, mut latencies) = (Digest::default(), Latencies::default());
            for thread in threads {
                let written = thread.join().map_err(|_| anyhow!("a writer panicked"))??;
                digest.merge(written.0);
                latencies.merge(&written.1);
            }
            let rate = digest.values as f64 / started.elapsed().as_secs_f64();
            Ok((Sample::new(rate).p99(latencies.percentiles().p99), digest))
        })
    }
}
