//! What a cluster's processes use during the part of a trial that counts.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::compare::suite::{CPU_SECONDS_PER_GB, Sample, seconds_per_gb};
use crate::servers::{Cluster, Usage};

/// The name of the figure for the most anonymous memory that all processes held together.
pub const ANONYMOUS_MB: &str = "anonymous_mb";

const MEMORY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Meter<'a> {
    cluster: &'a Cluster,
    servers: Usage,
    generator: Usage,
    started: Instant,
    memory_max: u64,
    memory_due: Duration,
}

impl<'a> Meter<'a> {
    pub fn start(cluster: &'a Cluster) -> Result<Self> {
        Ok(Self {
            cluster,
            servers: cluster.usage()?,
            generator: Usage::own()?,
            started: Instant::now(),
            memory_max: 0,
            memory_due: MEMORY_INTERVAL,
        })
    }

    /// Looks at the memory if that is due, and returns the time so far.
    pub fn tick(&mut self) -> Result<Duration> {
        let elapsed = self.started.elapsed();
        if elapsed >= self.memory_due {
            self.memory_max = self.memory_max.max(self.cluster.usage()?.anonymous_bytes);
            self.memory_due = elapsed + MEMORY_INTERVAL;
        }
        Ok(elapsed)
    }

    /// Ends with a rate in MB/s.
    pub fn megabytes(self, bytes: u64) -> Result<Sample> {
        self.describe(Sample::megabytes(bytes, self.started.elapsed()), bytes)
    }

    /// Ends with a rate in appends a second.
    pub fn appends(self, count: usize, bytes_each: usize) -> Result<Sample> {
        let rate = count as f64 / self.started.elapsed().as_secs_f64();
        self.describe(Sample::new(rate), (count * bytes_each) as u64)
    }

    fn describe(&self, sample: Sample, bytes: u64) -> Result<Sample> {
        let (servers, generator) = (self.cluster.usage()?, Usage::own()?);
        let memory_max = self.memory_max.max(servers.anonymous_bytes);
        let per_gb = |now: Usage, then: Usage| seconds_per_gb(now.cpu - then.cpu, bytes);
        Ok(sample
            .with(ANONYMOUS_MB, memory_max as f64 / 1e6)
            .with(CPU_SECONDS_PER_GB, per_gb(servers, self.servers))
            .with(
                "generator_cpu_seconds_per_gb",
                per_gb(generator, self.generator),
            ))
    }
}
