//! What the store holds for each partition.

use std::collections::{BTreeMap, BTreeSet};

use strandline_engine::tagged::Unknown;
use strandline_engine::{DiskId, Epoch, LogConfig, LogId};

use super::history::{History, Reach};
use super::ids::{Incarnation, NodeId, Token};
use super::views::LogView;

const REPLICAS_MAX: usize = 64;

/// Who holds a partition, who leads it, and who may lead it next.
///
/// Only [`transition`](super::transition()) changes one.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionState {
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
    /// The epochs that committed records can have.
    pub history: History,
    /// While commits have stopped, a bound on them: a log that reaches it holds them all.
    pub commit_end: Option<Reach>,
    /// Every node that keeps the log, the preferred leader first. Empty in a tombstone.
    pub replicas: Vec<NodeId>,
    /// The in-sync replicas: each holds all that is committed.
    pub isr: BTreeSet<NodeId>,
    /// The eligible leader replicas: they left the ISR when it fell short, after which nothing
    /// more was committed.
    pub elr: BTreeSet<NodeId>,
    /// Replicas that may lack committed records, and what they say that they hold.
    pub listed: BTreeMap<NodeId, LogEndInfo>,
    /// A replica without a seat has never acknowledged anything.
    pub seats: BTreeMap<NodeId, Seat>,
    /// The setting behind [`min_isr`](Self::min_isr); `None` for a majority.
    pub min_isr_setting: Option<u32>,
    /// Whether a replica that may lack committed records is elected when no other can be.
    pub unclean_elections: bool,
    /// Who has been asked to lead next.
    pub successor: Option<Successor>,
    /// What `replicas` becomes when the move under way ends.
    pub target: Option<Vec<NodeId>>,
    /// The replicas which that move brought in.
    pub adding: BTreeSet<NodeId>,
    /// Nodes that must remove this log before they do anything else under its name.
    pub retiring: BTreeMap<NodeId, LogId>,
    /// Logs that a node was to remove while one of its disks was out, and that may be on that disk.
    /// Nothing waits for these.
    pub stranded: BTreeSet<(NodeId, LogId)>,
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

/// What is left of a log that may lack committed records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEndInfo {
    /// How far it goes.
    pub reach: Reach,
    /// Why it may lack them.
    pub shortfall: Shortfall,
    /// The log cannot be used as it is, so its replica does not stand.
    pub withheld: bool,
    /// The log failed to open, so its files may hold more than `reach` says.
    pub unopened: bool,
    /// Its engine acknowledges from the page cache, so any crash can cost it records.
    pub page_cache: bool,
    /// The disk that the replica had before the one that it reports from.
    pub former_disk: Option<FormerDisk>,
}

/// Why a replica may lack committed records, the least grave first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    /// It held them all until a torn tail went, which most likely was never acknowledged.
    Torn,
    /// It held them all until it lost data.
    Lost,
    /// Commits went on without it.
    Behind,
}

/// A disk that another has taken the place of, as when a volume was not mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FormerDisk {
    /// The disk.
    pub disk: DiskId,
    /// Whether it holds all that is committed.
    pub is_complete: bool,
}

impl PartitionState {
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
        let is_behind = |log_end_info: &LogEndInfo| log_end_info.shortfall == Shortfall::Behind;
        self.has_enough_in_sync() && self.elr.is_empty() && self.listed.values().all(is_behind)
    }

    /// Whether min ISR replicas are known to hold all that is committed, so that no others need
    /// be remembered.
    pub(super) fn has_enough_in_sync(&self) -> bool {
        self.is_confirmed() && self.isr.len() >= self.min_isr()
    }

    /// Whether the winner of the latest election is known to hold all that is committed. Until
    /// then it neither truncates nor feeds a follower.
    pub fn is_confirmed(&self) -> bool {
        self.history.latest() == self.epoch
    }

    /// Whether this follows from `former` by an election that its winner was first in line for.
    pub(crate) fn is_won_in_turn(&self, former: &Self) -> bool {
        let first_in_sync = self.replicas.iter().find(|node| self.isr.contains(node));
        let first = (former.successor.map(|it| it.node)).or(first_in_sync.copied());
        self.epoch > former.epoch && self.leader.map(|it| it.node) == first
    }

    /// Whether `node` may hold a log of this name that it is to remove.
    pub(crate) fn awaits_removal(&self, node: NodeId) -> bool {
        self.retiring.contains_key(&node) || self.stranded.iter().any(|&(own, _)| own == node)
    }

    /// Whether `node` was to remove this log while a disk was out, and has not been given it again.
    pub(crate) fn is_stranded(&self, node: NodeId, log_id: LogId) -> bool {
        self.stranded.contains(&(node, log_id))
            && !(log_id == self.log_id && self.replicas.contains(&node))
    }

    /// Whether the partition is deleted, and only remembered for the nodes yet to hear of it.
    pub fn is_tombstone(&self) -> bool {
        self.replicas.is_empty()
    }

    /// Whether `node` is known to hold all that is committed.
    pub fn is_complete(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.elr.contains(&node)
    }

    /// Whether `node` held all that is committed when commits stopped, whatever it has lost since.
    pub(super) fn held_last_commit(&self, node: NodeId) -> bool {
        let listed = self.listed.get(&node);
        self.is_complete(node) || listed.is_some_and(|it| it.shortfall != Shortfall::Behind)
    }

    /// Whether the state alone shows that a log with this `reach` holds all that is committed.
    pub(super) fn proves_complete(&self, reach: Reach) -> bool {
        // Nothing is committed while an electable replica has never acknowledged anything.
        let mut electable = self.isr.iter().chain(&self.elr);
        electable.any(|node| !self.seats.contains_key(node))
            || self.commit_end.is_some_and(|end| !end.outranks(reach))
    }

    /// Whether `disk` is one that `node` had before, and holds all that is committed.
    pub(crate) fn awaits_disk(&self, node: NodeId, disk: DiskId) -> bool {
        let former = self.listed.get(&node).and_then(|it| it.former_disk);
        former.is_some_and(|former| former.is_complete && former.disk == disk)
    }

    /// How far `log` goes in this partition's history.
    pub fn reach_of(&self, log: &dyn LogView) -> Reach {
        self.history.reach(&log.lineage(), log.extent().end)
    }

    /// Whether no replica is electable, and `node` lists the most that is usable.
    pub(super) fn lists_as_longest(&self, node: NodeId) -> bool {
        let own = self.listed.get(&node).filter(|own| !own.withheld);
        // A withheld log wins a tie, as it is discarded once another leads.
        let is_unbeaten = own.is_some_and(|own| {
            self.listed.values().all(|other| match other.withheld {
                true => own.reach.outranks(other.reach),
                false => !other.reach.outranks(own.reach),
            })
        });
        is_unbeaten && self.isr.is_empty() && self.elr.is_empty()
    }

    /// Whether every replica has reported, without fsync, from the disk that it had before. That
    /// is the loss which page-cache mode accepts, and no better copy can turn up.
    pub(super) fn has_lost_page_caches(&self) -> bool {
        self.seats.keys().all(|node| {
            let listed = self.listed.get(node);
            listed.is_some_and(|log_end_info| {
                log_end_info.page_cache && log_end_info.former_disk.is_none()
            })
        })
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
            self.history.is_ordered() && self.history.latest() <= self.epoch,
            "its history is out of order",
        )?;
        ensure(
            self.unclean_epoch <= self.epoch && self.epoch <= Some(Epoch::MAX),
            "an epoch is out of range",
        )
    }
}
