//! A snapshot of a node's counters, and a census of its partitions.

use crate::error::{Cause, Result};
use crate::node::{Node, Slot};
use crate::protocol::{Standing, living_leader};

/// A node's totals since it started, and how it stands now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Its engine's.
    pub engine: strandline_engine::Metrics,
    /// Its partitions.
    pub partitions: Census,
    /// Other nodes that it is connected to.
    pub peers: u64,
    /// Bytes of batches sent to followers.
    pub pushed_bytes: u64,
    /// Bytes of batches appended as a follower.
    pub copied_bytes: u64,
    /// Times that an ISR which it leads lost members.
    pub isr_shrinks: u64,
    /// Times that one gained members.
    pub isr_expansions: u64,
    /// Epochs that it has begun to lead.
    pub elections_won: u64,
    /// Reads left to the reader threads.
    pub cold_reads: u64,
    /// Times that a send, a read or another call has gone to a partition's leader again.
    pub retried_calls: u64,
    /// The cluster's feature level.
    pub feature_level: u32,
    /// Whether the store has raised an [alarm](crate::store::MetadataStore::alarm).
    pub has_store_alarm: bool,
    /// Whether its lease in the store is running. It lapses while the store cannot be reached.
    pub has_lease: bool,
}

/// Counts over the partitions, as one node sees them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Census {
    /// All in the cluster.
    pub total: u64,
    /// Those with no living leader.
    pub leaderless: u64,
    /// Those of which this node is a replica.
    pub held: u64,
    /// Copies here that are being repaired, withheld or halted.
    pub unsound: u64,
    /// Those that this node leads. The remaining figures are over these.
    pub led: u64,
    /// Those with a replica outside the ISR.
    pub under_replicated: u64,
    /// Those with too small an ISR to commit.
    pub below_min_isr: u64,
    /// Writes that wait for their acks.
    pub waiting_writes: u64,
    /// The most offsets that a connected follower has yet to acknowledge.
    pub max_follower_lag: u64,
}

impl Metrics {
    pub(super) fn of(node: &Node) -> Result<Self> {
        let inventory = node.partitions().inventory();
        let mut partitions = Census {
            total: inventory.others,
            leaderless: inventory.leaderless_others,
            ..Census::default()
        };
        for slot in inventory.slots {
            partitions.count(node, &slot);
        }
        let counters = node.context().counters();
        Ok(Self {
            engine: node
                .context()
                .storage()
                .engine()
                .ok_or(Cause::Closed)?
                .metrics(),
            partitions,
            peers: node.context().cluster().links().len() as u64,
            pushed_bytes: counters.pushed_bytes.get(),
            copied_bytes: counters.copied_bytes.get(),
            isr_shrinks: counters.isr_shrinks.get(),
            isr_expansions: counters.isr_expansions.get(),
            elections_won: counters.elections_won.get(),
            cold_reads: counters.cold_reads.get(),
            retried_calls: counters.retried_calls.get(),
            feature_level: node.membership().feature_level(),
            has_store_alarm: node.has_store_alarm(),
            has_lease: node.context().cluster().has_lease(node.context().now()),
        })
    }
}

impl Census {
    fn count(&mut self, node: &Node, slot: &Slot) {
        let state = slot.lock();
        let replica = state.replica();
        self.unsound += u64::from(matches!(
            replica.standing(),
            Standing::Repairing | Standing::Withheld | Standing::Halted(_)
        ));
        let Some(record) = replica.live_state() else {
            return;
        };
        self.total += 1;
        self.held += u64::from(record.replicas.contains(&node.id()));
        let Some((leader, log)) = replica.leader().zip(state.log()) else {
            let leader = living_leader(record, replica.version(), &slot.cluster());
            self.leaderless += u64::from(leader.is_none_or(|leader| leader == node.id()));
            return;
        };
        self.led += 1;
        self.under_replicated += u64::from(record.isr.len() < record.replicas.len());
        self.below_min_isr += u64::from(record.isr.len() < record.min_isr());
        self.waiting_writes += state.waiters().count() as u64;
        let end = log.bounds().end.get();
        let acked = leader.positions().filter_map(|(_, acked)| acked);
        let lags = acked.map(|acked| end.saturating_sub(acked.get()));
        self.max_follower_lag = lags.fold(self.max_follower_lag, u64::max);
    }
}
