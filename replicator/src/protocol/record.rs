//! What the store holds for each partition.

use std::collections::{BTreeMap, BTreeSet};

use strandline_engine::tagged::Unknown;
use strandline_engine::{DiskId, Epoch, LogConfig, LogId, Offset};

use super::ids::{Incarnation, NodeId, Token};

const REPLICAS_MAX: usize = 64;

/// Who holds a partition, who leads it, and who may lead it next.
///
/// Only [`transition`](super::transition()) changes one.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionRecord {
    /// Tells this partition from an earlier one of the same name.
    pub log_id: LogId,
    /// The settings of every replica's log.
    pub config: LogConfig,
    /// Who won the latest election and has not given way.
    pub leader: Option<Leadership>,
    /// The epoch of the latest election.
    pub epoch: Option<Epoch>,
    /// The epoch of the latest election that may have lost committed records.
    pub unclean_epoch: Option<Epoch>,
    /// Every node that keeps the log, the preferred leader first. Empty in a tombstone.
    pub replicas: Vec<NodeId>,
    /// The in-sync replicas: each holds all that is committed.
    pub isr: BTreeSet<NodeId>,
    /// The eligible leader replicas: they left the ISR when it fell short, after which nothing
    /// more was committed.
    pub elr: BTreeSet<NodeId>,
    /// Replicas that held all that is committed until they lost data, and what they have left.
    pub listed: BTreeMap<NodeId, Remnant>,
    /// A replica without a seat has never acknowledged anything.
    pub seats: BTreeMap<NodeId, Seat>,
    /// The setting behind [`min_isr`](Self::min_isr); `None` for a majority.
    pub min_isr_setting: Option<u32>,
    /// Who has been asked to lead next.
    pub successor: Option<Successor>,
    /// What `replicas` becomes when the move under way ends.
    pub target: Option<Vec<NodeId>>,
    /// The replicas which that move brought in.
    pub adding: BTreeSet<NodeId>,
    /// Nodes that must remove this log before they do anything else under its name.
    pub retiring: BTreeMap<NodeId, LogId>,
    /// The fields of later releases, which every rewrite keeps.
    pub unknown: Unknown,
}

/// The run of a node that leads an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    /// The node.
    pub node: NodeId,
    /// Its run. A later one must win an epoch of its own.
    pub incarnation: Incarnation,
}

/// The copy of the log that a replica's acknowledgements speak for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Changed whenever that copy loses data.
    pub token: Token,
    /// Where it lives.
    pub disk: DiskId,
}

/// A request that a replica lead next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Successor {
    /// The replica.
    pub node: NodeId,
    /// Whether it is to lead even at the cost of committed records.
    pub forced: bool,
}

/// What is left of a log that lost data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remnant {
    /// The epoch of its last batch.
    pub last_epoch: Option<Epoch>,
    /// Its end.
    pub end: Offset,
    /// Only a torn tail went, which most likely was never acknowledged.
    pub torn: bool,
    /// The log cannot be used as it is, so its replica does not stand.
    pub withheld: bool,
    /// The log failed to open, so `end` is only its mark, and its files may hold more.
    pub unopened: bool,
}

impl Remnant {
    /// Whether this log reaches further into the partition's history than `other`.
    pub fn outranks(&self, other: &Self) -> bool {
        match (self.last_epoch, other.last_epoch) {
            (Some(ours), Some(theirs)) => (ours, self.end) > (theirs, other.end),
            // A log whose records were all deleted has no epoch, yet may be the furthest on.
            _ => self.end > other.end,
        }
    }
}

impl PartitionRecord {
    /// How many replicas must be in sync for anything to be committed. Those that a move is
    /// still bringing in do not raise it.
    pub fn min_isr(&self) -> usize {
        self.min_isr_of(self.replicas.len().saturating_sub(self.adding.len()))
    }

    pub(super) fn min_isr_of(&self, replicas: usize) -> usize {
        self.min_isr_setting
            .map_or(replicas / 2 + 1, |setting| setting as usize)
            .min(replicas)
    }

    /// Whether the high watermark may move. While anyone outside the ISR could be elected, it
    /// must not, or they would lack committed records.
    pub fn can_commit(&self) -> bool {
        self.isr.len() >= self.min_isr() && self.elr.is_empty() && self.listed.is_empty()
    }

    /// Whether the partition is deleted, and only remembered for the nodes yet to hear of it.
    pub fn is_tombstone(&self) -> bool {
        self.replicas.is_empty()
    }

    /// Whether `node` is known to hold all that is committed.
    pub fn is_complete(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.elr.contains(&node)
    }

    /// Whether every electable replica has lost data, and `node` lists the most that is usable.
    pub(super) fn lists_as_longest(&self, node: NodeId) -> bool {
        let own = self.listed.get(&node).filter(|own| !own.withheld);
        // A withheld log wins a tie, as it is discarded once another leads.
        let is_unbeaten = own.is_some_and(|own| {
            self.listed.values().all(|other| match other.withheld {
                true => own.outranks(other),
                false => !other.outranks(own),
            })
        });
        is_unbeaten && self.isr.is_empty() && self.elr.is_empty()
    }

    /// The token that `node` must show.
    pub fn token(&self, node: NodeId) -> Option<Token> {
        self.seats.get(&node).map(|seat| seat.token)
    }

    /// Names the first thing that no record may say, if this one does.
    pub fn check(&self) -> Result<(), &'static str> {
        let ensure = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let distinct =
            |nodes: &[NodeId]| nodes.iter().collect::<BTreeSet<_>>().len() == nodes.len();
        let target = self.target.as_deref();

        ensure(
            self.replicas.len() <= REPLICAS_MAX,
            "there are more than 64 replicas",
        )?;
        ensure(
            distinct(&self.replicas) && target.is_none_or(distinct),
            "a node is named twice among the replicas",
        )?;
        ensure(
            target.is_none_or(|target| !target.is_empty())
                && (self.is_tombstone() || self.adding.len() < self.replicas.len()),
            "a partition needs at least one replica",
        )?;
        ensure(
            self.min_isr_setting != Some(0),
            "min ISR must be at least 1",
        )?;
        ensure(
            self.config.check().is_ok(),
            "the log's settings are out of range",
        )?;
        ensure(
            (self.isr.iter().chain(&self.elr).chain(&self.adding))
                .chain(self.listed.keys().chain(self.seats.keys()))
                .chain(target.into_iter().flatten())
                .chain(self.successor.iter().map(|successor| &successor.node))
                .all(|node| self.replicas.contains(node)),
            "it gives a part to a node that is not a replica",
        )?;
        ensure(
            self.isr.is_disjoint(&self.elr) && !self.listed.keys().any(|&n| self.is_complete(n)),
            "a replica is in two of the ISR, the ELR and the list",
        )?;
        ensure(
            self.leader.is_none_or(|Leadership { node, .. }| {
                self.epoch.is_some() && self.isr.contains(&node) && self.seats.contains_key(&node)
            }),
            "the leader lacks an epoch, a seat or a place in the ISR",
        )?;
        ensure(
            self.unclean_epoch <= self.epoch && self.epoch <= Some(Epoch::MAX),
            "an epoch is out of range",
        )
    }
}
