//! A run on nodes in this process.

mod appender;
mod cluster;
mod space;
mod tail;
mod tickets;
mod verify;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strandline_engine::Durability;
use tempfile::TempDir;

use self::appender::{Appender, Work};
use self::cluster::Cluster;
use self::space::{Needs, RESERVE_BYTES};
use self::tail::Tail;
use super::load::Load;
use super::options::DEFAULT_REPLICAS;
use super::outcome::{DeviceUse, Outcome, Warnings};
use super::{progress, readers};
use crate::device::Probe;
use crate::host::Host;
use crate::{interrupt, scratch};

const PROBE_DURATION: Duration = Duration::from_secs(1);
/// Fewer would measure little but the first write's latency.
const PROBE_BYTES_MIN: u64 = 64 << 20;

pub fn run(load: &Load<'_>, mut warnings: Warnings) -> Result<Outcome> {
    let options = load.options;
    let replicas = options.replicas.unwrap_or(DEFAULT_REPLICAS);
    let needs = Needs {
        replicas: replicas.into(),
        partitions: options.partitions.into(),
        batch_bytes_max: load.batch_bytes_max() as u64,
    };
    let place = options.dir.as_deref().unwrap_or(Path::new("."));
    let host = Host::of(place);
    if let Some(warning) = host.sync_warning() {
        warnings.raise(warning);
    }
    scratch::require_free(place, needs.to_start(load))?;

    let create = || scratch::folder(place);
    let temporary = (options.dir.is_none().then(create).transpose())
        .context("the logs need a folder; name one with --dir")?;
    let dir = temporary.as_ref().map_or(place, TempDir::path);
    let cluster = Cluster::start(dir, replicas, options, &mut warnings)?;
    let tails = (0..options.readers).flat_map(|_| Tail::of_each_leader(&cluster));
    let (measured, work) = thread::scope(|scope| {
        let tails = tails.collect();
        let appender = Appender::start(scope, load, &cluster, needs, host.device.as_ref());
        readers::beside(load, appender, tails)
    })?;
    let difference = verify::first_difference(&cluster, load.input.open()?, &measured.totals)?;
    let io_backend = cluster.io_backend().to_string();
    cluster.stop()?;

    // Last, so that it cannot disturb the run, nor the removal of the logs disturb it.
    let is_in_memory = host.device.is_none() && host.sync_warning().is_some();
    let limit = (!options.no_probe && !is_in_memory && measured.totals.records > 0)
        .then(|| probe(dir))
        .transpose();
    interrupt::check()?;
    let limit = limit.unwrap_or_else(|error| {
        warnings.raise(format!("the device's limit is not known: {error:#}"));
        None
    });
    if limit.is_some() && options.durability() != Durability::Fsync {
        warnings.raise(
            "the logs' share of the device counts bytes that may still be in the page cache",
        );
    }

    let sum = |count: fn(&_) -> u64| work.nodes.iter().map(count).sum::<u64>();
    let writes = sum(|node| node.journal_writes);
    let journalled = sum(|node| node.journalled_appends);
    Ok(Outcome {
        io_backend: Some(io_backend),
        appends_per_journal_write: (writes > 0).then(|| journalled as f64 / writes as f64),
        direct_syncs: Some(sum(|node| node.direct_syncs)),
        device: limit.map(|limit| device_use(&work, measured.totals.elapsed, limit)),
        difference,
        ..Outcome::new(load, &measured, replicas, host, warnings)
    })
}

/// The most that the device takes, in MB/s.
fn probe(dir: &Path) -> Result<f64> {
    interrupt::check()?;
    let mut probe = Probe::ceiling(PROBE_DURATION);
    probe.max_bytes =
        (probe.max_bytes).min(scratch::free_bytes(dir)?.saturating_sub(RESERVE_BYTES));
    ensure!(
        probe.max_bytes >= PROBE_BYTES_MIN,
        "too little space is left to probe it"
    );
    let started = Instant::now();
    let status = || {
        let fraction = started.elapsed().div_duration_f64(PROBE_DURATION);
        (fraction, "the device's limit".to_owned())
    };
    Ok(progress::during("probing", status, || probe.run(dir))?.megabytes_per_second())
}

fn device_use(work: &Work, elapsed: Duration, limit: f64) -> DeviceUse {
    let rate = |bytes: u64| bytes as f64 / 1e6 / elapsed.as_secs_f64();
    let logs = rate(work.nodes.iter().map(|node| node.appended_bytes).sum());
    let total = work.device_bytes.map(rate);
    DeviceUse {
        limit_megabytes_per_second: limit,
        logs_megabytes_per_second: logs,
        logs_share: logs / limit,
        total_megabytes_per_second: total,
        total_share: total.map(|total| total / limit),
    }
}
