//! A run on nodes in this process.

mod appender;
mod backlog;
mod cluster;
mod space;
mod tail;
mod tickets;
mod verify;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use strandline_engine::Durability;
use tempfile::TempDir;

use self::appender::{Appender, Work};
use self::backlog::Stored;
use self::cluster::Cluster;
use self::space::{Needs, RESERVE_BYTES};
use self::tail::Tail;
use super::load::Load;
use super::outcome::{DeviceUse, Outcome, Syncs, Warnings};
use super::plan::{DEFAULT_REPLICAS, Nodes};
use super::{progress, readers};
use crate::device::Probe;
use crate::host::Host;
use crate::{interrupt, scratch};

const PROBE_DURATION: Duration = Duration::from_secs(1);
/// Fewer would measure little but the first write's latency.
const PROBE_BYTES_MIN: u64 = 64 << 20;

/// `limit` is the device's, in MB/s. It is measured after the run, unless an earlier one has.
pub fn run(
    load: &Load<'_>,
    nodes: &Nodes,
    limit: &mut Option<f64>,
    mut warnings: Warnings,
) -> Result<Outcome> {
    let plan = load.plan;
    let replicas = plan.replicas.unwrap_or(DEFAULT_REPLICAS);
    let needs = Needs {
        replicas: replicas.into(),
        partitions: plan.partitions.into(),
        batch_bytes_max: load.batch_bytes_max() as u64,
    };
    let place = nodes.dir.as_deref().unwrap_or(Path::new("."));
    let host = Host::of(place);
    if let Some(warning) = host.sync_warning() {
        warnings.raise(warning);
    }
    scratch::require_free(place, needs.to_start(load, nodes.durability))?;

    let create = || {
        fs::create_dir_all(place).with_context(|| format!("cannot create {}", place.display()))?;
        scratch::folder(place)
    };
    let temporary = ((!nodes.keeps_logs).then(create).transpose())
        .context("the logs need a folder; name one with --dir")?;
    let dir = temporary.as_ref().map_or(place, TempDir::path);
    let cluster = Cluster::start(dir, replicas, load, nodes, &mut warnings)?;
    let tails = (0..plan.readers).flat_map(|_| Tail::of_each_leader(&cluster));
    let (measured, (work, trails)) = thread::scope(|scope| {
        let tails = tails.collect();
        let appender = Appender::start(scope, load, &cluster, needs, host.device.as_ref());
        readers::beside(load, appender, tails, Stored::new(&cluster))
    });
    let read_back = load.go_on(|| match plan.retention_bytes {
        Some(_) => verify::retained(&cluster, &trails),
        None => verify::whole(&cluster, load.input.open()?, &measured.totals),
    });
    let io_backend = cluster.io_backend().to_string();
    load.check(cluster.stop());

    // Last, so that it cannot disturb the run, nor the removal of the logs disturb it.
    let is_in_memory = host.device.is_none() && host.sync_warning().is_some();
    if nodes.probes && limit.is_none() && !is_in_memory && measured.totals.records > 0 {
        load.go_on(|| {
            let probed = probe(dir);
            interrupt::check()?;
            match probed {
                Ok(probed) => *limit = Some(probed),
                Err(error) => warnings.raise(format!("the device's limit is not known: {error:#}")),
            }
            Ok(())
        });
    }
    if limit.is_some() && nodes.durability != Durability::Fsync {
        warnings.raise(
            "the logs' share of the device counts bytes that may still be in the page cache",
        );
    }

    let read_back = read_back.unwrap_or_default();
    let outcome = Outcome::new(load, measured, read_back, replicas, host, warnings);
    let (writes, seconds) = (work.journal_writes, outcome.appended.seconds);
    Ok(Outcome {
        io_backend: Some(io_backend),
        appends_per_journal_write: (writes > 0)
            .then(|| work.journalled_appends as f64 / writes as f64),
        direct_syncs: Some(work.direct_syncs),
        syncs: (work.syncs > 0).then(|| Syncs {
            count: work.syncs,
            mean_us: work.sync_time.as_secs_f64() * 1e6 / work.syncs as f64,
        }),
        device: (limit.filter(|_| seconds > 0.0)).map(|limit| device_use(&work, seconds, limit)),
        ..outcome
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

fn device_use(work: &Work, seconds: f64, limit: f64) -> DeviceUse {
    let rate = |bytes: u64| bytes as f64 / 1e6 / seconds;
    let logs = rate(work.appended_bytes);
    let total = work.device_bytes.map(rate);
    DeviceUse {
        limit_megabytes_per_second: limit,
        logs_megabytes_per_second: logs,
        logs_share: logs / limit,
        total_megabytes_per_second: total,
        total_share: total.map(|total| total / limit),
    }
}
