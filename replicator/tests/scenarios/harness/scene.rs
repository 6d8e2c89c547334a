//! How things stand when a test begins.

use std::collections::{BTreeMap, BTreeSet};

use strandline_engine::{Durability, Epoch, LogConfig, LogId};
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{Edit, Leadership, Seat, Token, transition};

use super::SECOND;
use super::cluster::Cluster;
use super::host::{Host, Setup};

/// Unless told otherwise: fsync, min ISR 1, and every replica in the ISR.
#[derive(Default)]
#[must_use]
pub struct Scene {
    logs: BTreeMap<NodeId, (&'static str, u64)>,
    setup: Setup,
    min_isr: Option<u32>,
    isr: Option<BTreeSet<NodeId>>,
    elr: BTreeSet<NodeId>,
    without_epoch_cache: Option<NodeId>,
}

impl Scene {
    pub fn new() -> Self {
        Self::default()
    }

    /// A replica that has synced `log`, and checkpointed `high_watermark`.
    pub fn replica(mut self, node: NodeId, log: &'static str, high_watermark: u64) -> Self {
        self.logs.insert(node, (log, high_watermark));
        self
    }

    pub fn replicas(self, nodes: &[NodeId], log: &'static str, high_watermark: u64) -> Self {
        let add = |scene: Self, &node| scene.replica(node, log, high_watermark);
        nodes.iter().fold(self, add)
    }

    pub fn min_isr(mut self, setting: u32) -> Self {
        self.min_isr = Some(setting);
        self
    }

    pub fn isr(mut self, nodes: &[NodeId]) -> Self {
        self.isr = Some(nodes.iter().copied().collect());
        self
    }

    pub fn elr(mut self, nodes: &[NodeId]) -> Self {
        self.elr = nodes.iter().copied().collect();
        self
    }

    pub fn no_fsync(mut self) -> Self {
        self.setup.durability = Durability::PageCache;
        self
    }

    /// Syncs the segment for every write, as for large ones, so the journal holds no copy.
    pub fn direct_syncs(mut self) -> Self {
        self.setup.direct_syncs = true;
        self
    }

    /// Pushes one batch for each acknowledgement, so that followers acknowledge every offset.
    pub fn in_lockstep(mut self) -> Self {
        self.setup.in_lockstep = true;
        self
    }

    pub fn preferring_the_first_replica(mut self) -> Self {
        self.setup.preferred_leader_delay = Some(10 * SECOND);
        self
    }

    /// One letter for each offset: the key of the record there.
    pub fn keys(mut self, keys: &'static str) -> Self {
        self.setup.keys = keys.as_bytes();
        self
    }

    pub fn without_epoch_cache(mut self, node: NodeId) -> Self {
        self.without_epoch_cache = Some(node);
        self
    }

    /// Every node is started, and none has taken a step.
    pub fn led_by(self, leader: NodeId, epoch: u32) -> Cluster {
        let host = |&node| (node, Host::new(node, self.setup));
        let mut hosts: BTreeMap<_, _> = self.logs.keys().map(host).collect();
        let mut log_id = LogId::new(1);
        if let Some(node) = self.without_epoch_cache {
            let host = hosts.get_mut(&node).unwrap();
            host.plant(log_id, self.logs[&node]);
            log_id = host.keep_only_records_and_offsets();
        }
        for (&node, host) in &mut hosts {
            if Some(node) != self.without_epoch_cache {
                host.plant(log_id, self.logs[&node]);
            }
        }

        let create = Edit::Create {
            log_id,
            config: LogConfig::default(),
            replicas: hosts.keys().copied().collect(),
            min_isr: self.min_isr.or(Some(1)),
            unclean_elections: false,
        };
        let mut record = transition(None, &create).unwrap().unwrap();
        let mut cluster = Cluster::new(hosts);
        for &node in self.logs.keys() {
            cluster.start(node);
            let seat = Seat {
                token: Token::new(node.get().into()),
                disk: cluster.node(node).identity().disk,
            };
            record.seats.insert(node, seat);
        }
        record.leader = Some(Leadership {
            node: leader,
            incarnation: cluster.node(leader).identity().incarnation,
        });
        (record.epoch, record.successor) = (Some(Epoch::new(epoch)), None);
        record.history = record.epoch.into_iter().collect();
        (record.isr, record.elr) = (self.isr.unwrap_or(record.isr), self.elr);
        cluster.store.write_record(&record);
        cluster
    }
}
