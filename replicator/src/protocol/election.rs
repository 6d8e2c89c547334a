//! Who may lead, and when to stand.
//!
//! A candidate elects itself, because only it knows whether its log can be trusted. The swap
//! picks one winner; liveness and the stagger only keep the candidates from crowding.

use std::time::Duration;

use super::ids::NodeId;
use super::record::{PartitionRecord, Successor};
use super::turn::Turn;
use super::views::ClusterView;
use crate::store::Version;

/// How many staggers the others leave a replica that was asked to lead.
const SUCCESSOR_HEAD_START: u32 = 4;
/// The same for a new partition. No write is waiting yet, and creating thousands takes a while.
const FIRST_HEAD_START: u32 = 20;
/// How many staggers a leader that still answers is left to register again.
const CONNECTED_LEADER_GRACE: u32 = 2;

/// The grounds on which a replica may lead, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    InSync,
    Eligible,
    /// It lost data, but reaches as far as min ISR torn logs. Fewer than that many replicas lose
    /// acknowledged records, so one of those holds all that is committed.
    Vouched,
    /// Every copy lost data, and none has more left. Unclean.
    Longest,
    /// An operator asked for it. Unclean.
    Forced,
}

impl Claim {
    pub(super) fn of(record: &PartitionRecord, node: NodeId) -> Option<Self> {
        if record.isr.contains(&node) {
            return Some(Self::InSync);
        }
        if record.elr.contains(&node) {
            return Some(Self::Eligible);
        }
        let remnants = || record.listed.values();
        let own = record.listed.get(&node).filter(|own| !own.withheld);
        let vouched = own.is_some_and(|own| {
            let witnesses = remnants().filter(|other| other.torn && !other.outranks(own));
            witnesses.count() >= record.min_isr()
        });
        // A log that failed to open may have lost nothing, so it is waited for as if it were down.
        let longest = record.lists_as_longest(node) && !remnants().any(|other| other.unopened);
        if vouched {
            Some(Self::Vouched)
        } else if record.successor == Some(Successor { node, forced: true }) {
            Some(Self::Forced)
        } else {
            longest.then_some(Self::Longest)
        }
    }
}

/// The leader that `record`, written at `version`, names, unless that run is known to be over.
pub fn living_leader(
    record: &PartitionRecord,
    version: Version,
    cluster: &dyn ClusterView,
) -> Option<NodeId> {
    let leader = record.leader?;
    // Registrations older than the record may predate the leader's own.
    let alive = cluster.version() < version
        || cluster.peer(leader.node).incarnation == Some(leader.incarnation);
    alive.then_some(leader.node)
}

/// How long after the leader's place fell vacant this node stands, if it does at all.
pub(super) fn patience(
    record: &PartitionRecord,
    hears_leader: bool,
    turn: &Turn,
) -> Option<Duration> {
    let me = turn.me.node;
    let is_live = |node| turn.cluster.peer(node).is_live();
    // Unregistered, it would be deposed at once.
    if !is_live(me) || turn.cluster.peer(me).incarnation != Some(turn.me.incarnation) {
        return None;
    }
    let claim = Claim::of(record, me)?;
    let successor = record.successor.map(|successor| successor.node);
    if successor == Some(me) {
        return Some(Duration::ZERO);
    }
    if !turn.settings.automatic_elections {
        return None;
    }
    let rivals = || {
        let live = record.replicas.iter().filter(|&&node| is_live(node));
        live.filter_map(|&node| Some((node, Claim::of(record, node)?)))
    };
    if rivals().any(|(_, rival)| rival < claim) {
        return None;
    }
    let equals = rivals().filter(|&(_, rival)| rival == claim);
    let mut staggers = equals.take_while(|&(node, _)| node != me).count() as u32;
    if successor.is_some_and(is_live) {
        staggers += record
            .epoch
            .map_or(FIRST_HEAD_START, |_| SUCCESSOR_HEAD_START);
    }
    if hears_leader {
        staggers += CONNECTED_LEADER_GRACE;
    }
    Some(turn.settings.election_stagger * staggers)
}
