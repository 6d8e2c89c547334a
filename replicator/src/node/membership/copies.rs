//! Chooses among a node's copies of one replica, when it starts.
//!
//! A disk that was out can come back with a log that has been created again on another. The
//! partition's state shows which copy counts. The other is removed only if it adds nothing.

use strandline_engine::{Claim, Log, Offset, PartitionName, ReplicaLog};

use crate::protocol::{NodeId, PartitionState};

pub fn settle(node: NodeId, claim: &Claim, name: &PartitionName, record: &PartitionState) {
    let copies = claim.copies(name);
    let better = |best, copy| match is_better(node, record, copy, best) {
        true => copy,
        false => best,
    };
    let Some(best) = copies.iter().reduce(better) else {
        return;
    };
    best.serve();
    for other in copies.iter().filter(|it| it.dir() != best.dir()) {
        let (served, dir) = (best.dir(), other.dir());
        let (served, dir) = (served.display(), dir.display());
        if record.is_stranded(node, other.id())
            || is_unused(other, best, record)
            || is_superseded(node, record, other, best)
        {
            tracing::info!(%node, "removing {dir}, which adds nothing to {served}");
            // If that fails, the next start finds it again.
            drop(other.delete());
        } else {
            tracing::warn!(
                %node,
                "{served} is served, and {dir} is kept, as it may hold records that no other log \
                 does. A later start removes it if the partition shows otherwise. To give it up \
                 now, stop this node and remove that directory"
            );
        }
    }
}

fn is_better(node: NodeId, record: &PartitionState, one: &ReplicaLog, other: &ReplicaLog) -> bool {
    let rank = |log: &Log| {
        // A log that is to be removed must be served first, or it never would be.
        let is_retired = record.retiring.get(&node) == Some(&log.id());
        let is_complete = record.awaits_disk(node, log.disk_id())
            || (is_seated(node, record, log) && record.is_complete(node));
        (is_retired, log.id() == record.log_id, is_complete)
    };
    let (ours, theirs) = (record.reach_of(one), record.reach_of(other));
    let goes_further =
        ours.outranks(theirs) || (!theirs.outranks(ours) && is_seated(node, record, one));
    (rank(one), goes_further) > (rank(other), false)
}

fn is_seated(node: NodeId, record: &PartitionState, log: &Log) -> bool {
    (record.seats.get(&node)).is_some_and(|seat| seat.disk == log.disk_id())
}

fn is_unused(other: &Log, served: &Log, record: &PartitionState) -> bool {
    let is_empty = other.bounds().end == Offset::ZERO && other.health().offline.is_none();
    is_empty && served.id() == record.log_id
}

/// Whether two replicas are in sync, and `served` holds all that `other` knows to be committed.
fn is_superseded(node: NodeId, record: &PartitionState, other: &Log, served: &Log) -> bool {
    let health = served.health();
    let is_sound = health.loss.is_none() && health.damage.is_none() && health.offline.is_none();
    let is_in_sync = record.can_commit() && record.isr.len() > 1;
    let (bounds, epoch) = (other.bounds(), other.last_epoch());
    let shared_end = epoch.and_then(|epoch| served.end_of_epoch(epoch));
    (is_sound && is_in_sync && is_seated(node, record, served))
        && [other.id(), served.id()] == [record.log_id; 2]
        && record.unclean_epoch <= epoch
        && (served.bounds().start >= bounds.end
            || shared_end.is_some_and(|(_, end)| end >= bounds.high_watermark))
}
