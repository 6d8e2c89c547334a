//! Finds where a follower's log parts from its leader's, by epochs.
//!
//! Two logs with the same epoch at an offset agree on everything before it. So the follower
//! offers its last epoch, cuts what the answer shows the leader to lack, and offers again until
//! the two match. The high watermark never says where to cut; it only forbids cuts.

use strandline_engine::{Epoch, Offset};

use super::action::DiskOp;
use super::history::Reach;
use super::ids::Token;
use super::partition_state::PartitionState;
use super::repair::Halt;
use super::views::LogView;

/// Where a follower's log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The token that this session's acknowledgements are made under.
    pub token: Token,
    /// The epoch of its last batch; `None` if it holds none.
    pub last_epoch: Option<Epoch>,
    /// Its end, which may not be durable yet.
    pub end: Offset,
    /// It is empty, and has not been told of the producers that wrote before its start.
    pub lacks_producers: bool,
    /// How far it goes in the partition's history.
    pub reach: Reach,
    /// Its disk refuses appends, or has stalled.
    pub is_ill: bool,
    /// The epoch of the record just below its start, if it knows that.
    pub last_deleted_epoch: Option<Epoch>,
}

/// How an [`Offer`] compares with the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The follower's log is a prefix of the leader's, in which nothing from this offset on is
    /// committed yet. Pushes follow.
    Matched(Offset),
    /// It is not, or it ends too early to tell.
    Diverged {
        /// The leader's greatest epoch up to the one offered.
        epoch: Epoch,
        /// Where that epoch ends on the leader.
        end: Offset,
        /// The leader's log start.
        log_start: Offset,
        /// The base of the batch that holds the log start, where a fresh copy begins.
        first_base: Offset,
        /// The epoch of the record just below that, if the leader knows it.
        last_deleted_epoch: Option<Epoch>,
    },
    /// The follower's empty log must begin at this offset instead, after a record of this epoch.
    Restart(Offset, Option<Epoch>),
    /// The follower has been somewhere that the leader knows nothing of.
    Undefined,
}

/// The leader's half. A follower that `is_electable` holds all that is committed.
pub(super) fn answer(
    offer: &Offer,
    is_electable: bool,
    commit_end: Offset,
    record: &PartitionState,
    log: &dyn LogView,
) -> Answer {
    let (extent, matched) = (log.extent(), Answer::Matched(commit_end));
    // Its log is then a prefix, though no batch is left to compare. A fresh copy would cost it its
    // producers, and it could be elected before it had them back.
    let has_nothing_to_compare = match offer.last_epoch {
        Some(epoch) => offer.end == extent.start && log.end_of_epoch(epoch).is_some(),
        None => (extent.start..=extent.end).contains(&offer.end),
    };
    // One that lacks committed records is an old copy, and may end in an abandoned epoch.
    if is_electable && has_nothing_to_compare && offer.end >= extent.high_watermark {
        return matched;
    }
    let Some(offered) = offer.last_epoch else {
        // With no batch to compare, its position is good only if no history was abandoned.
        let same_history = record.unclean_epoch.is_none() || is_electable;
        let position = if same_history {
            offer.end.max(extent.start)
        } else {
            extent.start
        };
        if position > extent.end {
            return Answer::Undefined;
        }
        let base = batch_base(log, position);
        let epoch = log.lineage().before(base);
        // Until it has a batch, that epoch is what elections rank it by.
        let has_epoch = is_electable || epoch.is_none() || epoch == offer.last_deleted_epoch;
        return match base == offer.end && has_epoch {
            true => matched,
            false => Answer::Restart(base, epoch),
        };
    };
    match log.end_of_epoch(offered) {
        None => Answer::Undefined,
        Some((epoch, end)) if epoch == offered && end >= offer.end && offer.end > extent.start => {
            matched
        }
        Some((epoch, end)) => {
            let first_base = batch_base(log, extent.start);
            Answer::Diverged {
                epoch,
                end,
                log_start: extent.start,
                first_base,
                last_deleted_epoch: log.lineage().before(first_base),
            }
        }
    }
}

/// A log start can fall inside a batch, but only whole batches are copied.
fn batch_base(log: &dyn LogView, offset: Offset) -> Offset {
    if offset == Offset::ZERO {
        return offset;
    }
    log.read(offset, 1)
        .map_or(offset, |chunk| chunk.base.min(offset))
}

/// The follower's half: what to do to its log before offering again. `None` once they match.
pub(super) fn reconcile(
    answer: Answer,
    is_electable: bool,
    record: &PartitionState,
    log: &dyn LogView,
) -> Result<Option<DiskOp>, Halt> {
    let last_epoch = log.last_epoch();
    let (epoch, end, log_start, first_base, last_deleted_epoch) = match answer {
        Answer::Matched(_) => return Ok(None),
        Answer::Restart(at, epoch) if last_epoch.is_none() => {
            return Ok(Some(DiskOp::Reset(at, epoch)));
        }
        Answer::Diverged {
            epoch,
            end,
            log_start,
            first_base,
            last_deleted_epoch,
        } if Some(epoch) <= last_epoch => (epoch, end, log_start, first_base, last_deleted_epoch),
        _ => return Err(Halt::UnknownToLeader),
    };
    let extent = log.extent();
    let (own_epoch, own_end) = log.end_of_epoch(epoch).ok_or(Halt::UnknownToLeader)?;
    let cut = if own_epoch == epoch {
        own_end.min(end)
    } else {
        own_end
    };

    // One damaged leader must not erase the good copies.
    let drops_committed = cut.max(log_start).max(extent.start) < extent.high_watermark;
    if drops_committed && record.unclean_epoch <= last_epoch {
        let high_watermark = extent.high_watermark;
        return Err(Halt::LeaderLacksCommitted {
            from: cut,
            high_watermark,
        });
    }
    // What lies below the leader's start cannot be checked, so it cannot be kept.
    let keeps_its_start = cut == first_base && cut == extent.start;
    // Unless the leader vouches for it, once the rest is gone.
    let may_match = is_electable && cut == log_start && (extent.start..extent.end).contains(&cut);
    let keeps_its_head = cut > log_start || keeps_its_start || may_match;
    Ok(Some(match keeps_its_head {
        true => DiskOp::Truncate(cut),
        false => DiskOp::Reset(first_base, last_deleted_epoch),
    }))
}
