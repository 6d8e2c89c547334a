//! The figures that each node has one of.

use std::time::Duration;

use rustix::fs::{StatVfs, statvfs};
use strandline_engine::DiskStatus;
use strandline_replicator::Metrics;

use super::Watched;
use super::page::{Page, Value};
use super::replicas::Replicas;
use crate::metrics::Traffic;

struct Reading<'a> {
    watched: &'a Watched,
    node: Metrics,
    clients: &'a Traffic,
    replicas: &'a Replicas,
}

/// A name, its help, and its value.
type Row = (&'static str, &'static str, fn(&Reading) -> u64);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("client_received_bytes_total", "Bytes of clients' requests.",
        |r| r.clients.received_bytes.get()),
    ("client_sent_bytes_total", "Bytes of replies to clients.",
        |r| r.clients.sent_bytes.get()),
    ("client_connections", "Clients that are connected.",
        |r| r.clients.connections.get().unsigned_abs()),
    ("client_connections_refused_total", "Connections closed at once, for a limit on their number or their rate.",
        |r| r.clients.refused_connections.get()),
    ("client_handshake_failures_total", "TLS handshakes that failed or took too long.",
        |r| r.clients.failed_handshakes.get()),
    ("client_login_failures_total", "SASL logins that were refused.",
        |r| r.clients.failed_logins.get()),
    ("client_denials_total", "Times that the ACLs have refused an operation on a resource.",
        |r| r.clients.denials.get()),
    ("client_throttled_requests_total", "Requests that left their client over its quota.",
        |r| r.clients.throttled_requests.get()),

    ("appended_batches_total", "Batches appended, as leader or follower.",
        |r| r.node.engine.appends),
    ("appended_bytes_total", "Bytes appended, as leader or follower.",
        |r| r.node.engine.appended_bytes),
    ("queued_bytes", "Bytes appended and not yet durable.",
        |r| r.node.engine.queued_bytes),
    ("direct_syncs_total", "Times that a log's appends were synced in its segments, bypassing the journal.",
        |r| r.node.engine.direct_syncs),
    ("checkpoints_total", "Checkpoints completed.",
        |r| r.node.engine.checkpoints),
    ("compaction_passes_total", "Passes of compaction completed, each over one log.",
        |r| r.node.engine.compaction_passes),
    ("scrub_read_bytes_total", "Bytes that the scrub has read.",
        |r| r.node.engine.scrubbed_bytes),
    ("scrub_passes_total", "Passes of the scrub completed, each over all logs.",
        |r| r.node.engine.scrub_passes),
    ("scrub_rewrites_total", "Batches or sectors found bad on the device and written again from the page cache.",
        |r| r.node.engine.scrub_rewrites),
    ("scrub_failures_total", "Segments that the scrub could not finish, as a system call failed.",
        |r| r.node.engine.scrub_failures),

    ("peers", "Other nodes that this one is connected to.",
        |r| r.node.peers),
    ("replication_sent_bytes_total", "Bytes of batches sent to followers.",
        |r| r.node.pushed_bytes),
    ("replication_received_bytes_total", "Bytes of batches appended as a follower.",
        |r| r.node.copied_bytes),
    ("isr_shrinks_total", "Times that an ISR which this node leads lost members.",
        |r| r.node.isr_shrinks),
    ("isr_expansions_total", "Times that an ISR which this node leads gained members.",
        |r| r.node.isr_expansions),
    ("elections_won_total", "Epochs that this node has begun to lead.",
        |r| r.node.elections_won),
    ("feature_level", "The cluster's feature level.",
        |r| r.node.feature_level.into()),
    ("metadata_store_alarm", "1 while etcd has an alarm, such as NOSPACE.",
        |r| r.node.has_store_alarm.into()),
    ("metadata_store_up", "1 while this node's lease is running, and 0 while it cannot reach the store.",
        |r| r.node.has_lease.into()),

    ("partitions", "Partitions in the cluster.",
        |r| r.node.partitions.total),
    ("offline_partitions", "Partitions in the cluster with no living leader, as this node sees it.",
        |r| r.node.partitions.leaderless),
    ("replicas", "Partitions of which this node has a replica.",
        |r| r.node.partitions.held),
    ("damaged_replicas", "Replicas here that have bad bytes, or are being repaired, withheld or halted.",
        |r| r.replicas.damaged().max(r.node.partitions.unsound)),
    ("duplicate_replicas", "Old replicas that are kept and not served, after a disk has come back.",
        |r| r.watched.engine.duplicates().len() as u64),
    ("led_partitions", "Partitions that this node leads.",
        |r| r.node.partitions.led),
    ("under_replicated_partitions", "Partitions led here with a replica outside the ISR.",
        |r| r.node.partitions.under_replicated),
    ("under_min_isr_partitions", "Partitions led here with too small an ISR to commit.",
        |r| r.node.partitions.below_min_isr),
    ("waiting_writes", "Writes that wait for their acknowledgement.",
        |r| r.node.partitions.waiting_writes),
    ("max_follower_lag_offsets", "The greatest lag of a connected follower, over the partitions led here.",
        |r| r.node.partitions.max_follower_lag),
];

type DiskRow = (
    &'static str,
    &'static str,
    fn(&DiskStatus, Option<&StatVfs>) -> Option<u64>,
);

/// A disk's label is its place among the node's directories, from 0.
#[rustfmt::skip]
const DISK_ROWS: &[DiskRow] = &[
    ("disk_offline", "1 if this directory has failed, or was missing at the start.",
        |disk, _| Some(disk.failure.is_some().into())),
    ("disk_logs", "Logs in this directory.",
        |disk, _| Some(disk.logs as u64)),
    ("disk_free_bytes", "Free space on this directory's file system.",
        |_, space| space.map(|it| it.f_bavail.saturating_mul(it.f_frsize))),
    ("disk_size_bytes", "The size of a data directory's file system.",
        |_, space| space.map(|it| it.f_blocks.saturating_mul(it.f_frsize))),
];

pub fn write(page: &mut Page, nodes: &[Watched], replicas: &[Replicas]) {
    // A node that has closed has no figures.
    let readings = nodes
        .iter()
        .zip(replicas)
        .filter_map(|(watched, replicas)| {
            Some(Reading {
                node: watched.broker.replicator().metrics().ok()?,
                clients: watched.broker.metrics().traffic(),
                watched,
                replicas,
            })
        });
    let readings: Vec<_> = readings.collect();
    for &(name, help, read) in ROWS {
        page.numbers(
            name,
            help,
            readings.iter().map(|it| (it.watched.labels([]), read(it))),
        );
    }
    let disks = Vec::from_iter(readings.iter().flat_map(|Reading { watched, .. }| {
        watched
            .engine
            .disks()
            .into_iter()
            .enumerate()
            .map(|(index, disk)| {
                let space = disk
                    .failure
                    .is_none()
                    .then(|| statvfs(&disk.dir).ok())
                    .flatten();
                (watched.labels([("disk", &index)]), disk, space)
            })
    }));
    for &(name, help, read) in DISK_ROWS {
        page.numbers(
            name,
            help,
            disks.iter().filter_map(|(labels, disk, space)| {
                Some((labels.clone(), read(disk, space.as_ref())?))
            }),
        );
    }

    let syncs = readings.iter().map(|Reading { watched, node, .. }| {
        let bounded = node
            .engine
            .sync_buckets
            .iter()
            .filter(|(bound, _)| *bound < Duration::MAX);
        let buckets = bounded
            .map(|(bound, count)| (bound.as_secs_f64(), *count))
            .collect();
        (
            watched.labels([]),
            Value::Buckets {
                sum: node.engine.sync_time.as_secs_f64(),
                count: node.engine.syncs,
                buckets,
            },
        )
    });
    page.histograms(
        "sync_duration_seconds",
        "Waits for the device, each for a durable write or a group of syncs.",
        syncs,
    );
    let groups = readings.iter().map(|Reading { watched, node, .. }| {
        let (sum, count) = (
            node.engine.journalled_appends as f64,
            node.engine.journal_writes,
        );
        (
            watched.labels([]),
            Value::Buckets {
                sum,
                count,
                buckets: Vec::new(),
            },
        )
    });
    page.histograms(
        "commit_group_batches",
        "Batches that share one write of the journal.",
        groups,
    );
}
