//! The figures that each node has one of.

use strandline_engine::{DiskStatus, Engine};
use strandline_replicator::Metrics;

use super::Watched;
use super::exposition::{Kind, Page};
use super::replicas::Replicas;
use crate::connection::Traffic;

struct Reading<'a> {
    labels: String,
    node: Metrics,
    clients: &'a Traffic,
    replicas: &'a Replicas,
    engine: &'a Engine,
}

/// A name, its help, and its value. A counter's name, and only a counter's, ends in `_total`.
type Row = (&'static str, &'static str, fn(&Reading) -> u64);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("client_received_bytes_total", "Bytes of clients' requests.",
        |r| r.clients.received_bytes.get()),
    ("client_sent_bytes_total", "Bytes of replies to clients.",
        |r| r.clients.sent_bytes.get()),
    ("client_connections", "Clients that are connected.",
        |r| r.clients.connections.get()),
    ("client_connections_refused_total", "Connections closed because too many were open.",
        |r| r.clients.refused_connections.get()),
    ("client_handshake_failures_total", "TLS handshakes that failed or took too long.",
        |r| r.clients.failed_handshakes.get()),

    ("appended_batches_total", "Batches appended, as leader or follower.",
        |r| r.node.engine.appends),
    ("appended_bytes_total", "Bytes appended, as leader or follower.",
        |r| r.node.engine.appended_bytes),
    ("queued_bytes", "Bytes appended and not yet durable.",
        |r| r.node.engine.queued_bytes),
    ("direct_syncs_total", "Times that a log's appends were synced in its segments, past the journal.",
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

    ("partitions", "Partitions in the cluster.",
        |r| r.node.partitions.total),
    ("offline_partitions", "Partitions in the cluster with no living leader, as this node sees it.",
        |r| r.node.partitions.leaderless),
    ("replicas", "Partitions of which this node keeps a copy.",
        |r| r.node.partitions.held),
    ("damaged_replicas", "Copies here that have bad bytes, or are being repaired, withheld or halted.",
        |r| r.replicas.damaged().max(r.node.partitions.unsound)),
    ("duplicate_replicas", "Old copies that are kept and not served, after a disk has come back.",
        |r| r.engine.duplicates().len() as u64),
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

type DiskRow = (&'static str, &'static str, fn(&DiskStatus) -> Option<u64>);

/// A disk's label is its place among the node's directories, from 0.
#[rustfmt::skip]
const DISK_ROWS: &[DiskRow] = &[
    ("disk_offline", "1 if this directory has failed, or was missing at the start.",
        |disk| Some(disk.failure.is_some().into())),
    ("disk_logs", "Logs in this directory.",
        |disk| Some(disk.logs as u64)),
    ("disk_free_bytes", "Free space in this directory, if the node has several.",
        |disk| disk.free_bytes),
];

pub fn write(page: &mut Page, nodes: &[Watched], replicas: &[Replicas]) {
    // A node that has closed has no figures.
    let readings = nodes.iter().zip(replicas).filter_map(|(node, replicas)| {
        Some(Reading {
            labels: format!("node=\"{}\"", node.replicator.id()),
            node: node.replicator.metrics().ok()?,
            clients: &node.traffic,
            replicas,
            engine: &node.engine,
        })
    });
    let readings: Vec<_> = readings.collect();
    for &(name, help, read) in ROWS {
        let kind = match name.ends_with("_total") {
            true => Kind::Counter,
            false => Kind::Gauge,
        };
        let mut family = page.family(name, kind, help);
        (readings.iter()).for_each(|reading| family.sample(&reading.labels, read(reading)));
    }
    for &(name, help, read) in DISK_ROWS {
        let mut family = page.family(name, Kind::Gauge, help);
        for Reading { labels, engine, .. } in &readings {
            for (index, disk) in engine.disks().iter().enumerate() {
                if let Some(value) = read(disk) {
                    family.sample(&format!("{labels},disk=\"{index}\""), value);
                }
            }
        }
    }

    let help = "Waits for the device, each for a durable write or a group of syncs.";
    let mut family = page.family("sync_duration_seconds", Kind::Summary, help);
    for Reading { labels, node, .. } in &readings {
        family.observations(
            labels,
            node.engine.sync_time.as_secs_f64(),
            node.engine.syncs,
        );
    }
    let help = "Batches that share one write of the journal.";
    let mut family = page.family("commit_group_batches", Kind::Summary, help);
    for Reading { labels, node, .. } in &readings {
        family.observations(
            labels,
            node.engine.journalled_appends,
            node.engine.journal_writes,
        );
    }
}
