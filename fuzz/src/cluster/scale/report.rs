//! What was asked of the store, and what it sent.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use strandline_replicator::store::{Change, Entry, SwapOutcome};

/// The store's work in one phase. Bytes are those of keys and values.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    /// The changes to any key.
    pub writes: u64,
    /// Those that were to a partition's state.
    pub partition_writes: u64,
    /// Of all the writes.
    pub written_bytes: u64,
    /// The compare-and-swaps that were refused.
    pub conflicts: u64,
    /// The changes that watches brought, to all nodes together.
    pub events: u64,
    /// The most that came to any one node.
    pub events_per_node: u64,
    /// Of all the events.
    pub event_bytes: u64,
    /// The keys that were read or listed.
    pub reads: u64,
    /// Of all the reads.
    pub read_bytes: u64,
    #[serde(skip)]
    events_by_node: BTreeMap<usize, u64>,
}

impl Counts {
    pub(super) fn note_swap(&mut self, outcome: &SwapOutcome) {
        self.conflicts += u64::from(matches!(outcome, SwapOutcome::Conflict(_)));
    }

    pub(super) fn note_write(&mut self, change: &Change, is_of_partition: bool) {
        self.writes += 1;
        self.partition_writes += u64::from(is_of_partition);
        self.written_bytes += bytes_of(change);
    }

    pub(super) fn note_events(&mut self, node: usize, changes: &[Change]) {
        let own = self.events_by_node.entry(node).or_default();
        *own += changes.len() as u64;
        self.events_per_node = self.events_per_node.max(*own);
        self.events += changes.len() as u64;
        self.event_bytes += changes.iter().map(bytes_of).sum::<u64>();
    }

    pub(super) fn note_reads(&mut self, entries: &[Entry]) {
        let bytes = |entry: &Entry| (entry.key.len() + entry.value.len()) as u64;
        self.reads += entries.len() as u64;
        self.read_bytes += entries.iter().map(bytes).sum::<u64>();
    }
}

fn bytes_of(change: &Change) -> u64 {
    (change.key.len() + change.value.as_ref().map_or(0, |value| value.len())) as u64
}

/// One stretch of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    /// How long it took on the simulated clock.
    pub simulated_ms: u64,
    /// What it cost the store.
    #[serde(flatten)]
    pub counts: Counts,
}

impl Phase {
    pub(super) fn new(span: Duration, counts: Counts) -> Self {
        Self {
            simulated_ms: span.as_millis() as u64,
            counts,
        }
    }
}

/// The phases of a run, each of which begins where the one before it ends.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// In the cluster.
    pub nodes: usize,
    /// In the cluster, each of three replicas.
    pub partitions: usize,
    /// How many of them the node that dies holds.
    pub dead_replicas: usize,
    /// How many of those it leads.
    pub dead_leaders: usize,
    /// The store's writes while the cluster was brought up.
    pub creation_writes: u64,
    /// Nothing happens.
    pub idle: Phase,
    /// From the node's death until every partition has a live leader.
    pub failover: Phase,
    /// Until the node is in no ISR, and each of its partitions has committed a record without it.
    pub shrink: Phase,
    /// From its start until it is in all its ISRs again.
    pub rejoin: Phase,
    /// Until it leads its partitions again.
    pub hand_back: Phase,
}

type Figure = fn(&Phase) -> u64;

const ROWS: [(&str, Figure); 10] = [
    ("simulated ms", |it| it.simulated_ms),
    ("writes", |it| it.counts.writes),
    ("  to partitions", |it| it.counts.partition_writes),
    ("  bytes", |it| it.counts.written_bytes),
    ("conflicts", |it| it.counts.conflicts),
    ("watch events", |it| it.counts.events),
    ("  most for a node", |it| it.counts.events_per_node),
    ("  bytes", |it| it.counts.event_bytes),
    ("keys read", |it| it.counts.reads),
    ("  bytes", |it| it.counts.read_bytes),
];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} nodes and {} partitions were brought up with {} writes.\n\
             The node that died held {} replicas and led {}. Every partition recovered.\n",
            self.nodes,
            self.partitions,
            self.creation_writes,
            self.dead_replicas,
            self.dead_leaders
        )?;
        let phases = [
            ("idle", &self.idle),
            ("failover", &self.failover),
            ("shrink", &self.shrink),
            ("rejoin", &self.rejoin),
            ("hand-back", &self.hand_back),
        ];
        write!(f, "{:18}", "")?;
        (phases.iter()).try_for_each(|(name, _)| write!(f, "{name:>12}"))?;
        for (label, figure) in ROWS {
            write!(f, "\n{label:18}")?;
            (phases.iter()).try_for_each(|(_, phase)| write!(f, "{:>12}", figure(phase)))?;
        }
        Ok(())
    }
}
