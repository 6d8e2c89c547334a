//! Taking, playing and leaving the role that the record gives a trusted replica.

use std::mem;

use strandline_engine::{Epoch, Offset};

use super::Replica;
use crate::protocol::action::{Action, DiskOp};
use crate::protocol::election::{Prospects, living_leader};
use crate::protocol::fitness::Illness;
use crate::protocol::follower::Follower;
use crate::protocol::handshake::Offer;
use crate::protocol::leader::Leader;
use crate::protocol::message::Channel;
use crate::protocol::partition_state::PartitionState;
use crate::protocol::step_context::StepContext;
use crate::protocol::transition::Edit;
use crate::protocol::views::LogView;

pub(super) enum Role {
    /// Also the role at a restart, whatever came before.
    None,
    Following(Follower),
    /// Elected, and readying the log with this operation.
    BecomingLeader(Epoch, Promotion),
    Leading(Leader),
}

impl Role {
    pub fn leader(&self) -> Option<&Leader> {
        match self {
            Self::Leading(leader) => Some(leader),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Promotion {
    Flush,
    BeginEpoch,
}

impl Replica {
    pub(super) fn take_role(&mut self, record: &PartitionState, context: &mut StepContext) {
        let leadership = record.leader.zip(record.epoch);
        let Some((leader, epoch)) = leadership.filter(|_| !self.is_outdated()) else {
            return self.leave_role(record.epoch, context);
        };
        let current = match &self.role {
            Role::None => None,
            Role::Following(follower) => Some(follower.epoch),
            Role::BecomingLeader(epoch, _) => Some(*epoch),
            Role::Leading(leader) => Some(leader.epoch()),
        };
        if current == Some(epoch) {
            return;
        }
        self.leave_role(record.epoch, context);
        if leader.node != context.me.node {
            self.role = Role::Following(Follower::new(leader.node, epoch, self.sessions));
        } else if leader == context.me.leadership() && self.memory.led != Some(epoch) {
            // What an unclean winner holds becomes the truth, so it had better stay.
            let is_unclean = record.unclean_epoch == record.epoch;
            // So had what confirms a leader, which may have copied it only a moment ago.
            let extent = context.log.map(LogView::extent).unwrap_or_default();
            let promotion =
                match is_unclean || (!record.is_confirmed() && extent.durable_end < extent.end) {
                    true => Promotion::Flush,
                    false => Promotion::BeginEpoch,
                };
            self.role = Role::BecomingLeader(epoch, promotion);
        }
    }

    pub(super) fn leave_role(&mut self, latest: Option<Epoch>, context: &mut StepContext) {
        match mem::replace(&mut self.role, Role::None) {
            Role::Following(mut follower) => {
                self.sessions = follower.sessions();
                follower.close(latest, context);
            }
            Role::Leading(mut leader) => {
                context.actions.push(Action::StepDown);
                leader.close(latest, context);
            }
            Role::None | Role::BecomingLeader(..) => {}
        }
    }

    pub(super) fn play_role(
        &mut self,
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Option<Edit> {
        let (me, illness) = (context.me.node, self.fitness.illness());
        let has_lapsed = record.leader == Some(context.me.leadership())
            && self.memory.led == record.epoch
            && !self.is_outdated();
        match &mut self.role {
            // Its log has been offline since it led, and an epoch is led only once.
            Role::None if has_lapsed => Some(Edit::Resign {
                by: context.me.leadership(),
                successor: None,
                leaves_isr: false,
            }),
            Role::None => self.stand(record, log, context),
            Role::Following(follower) => {
                let disk_is_free = self.disk.is_free(context);
                let trim = follower.step(record, log, disk_is_free, illness, context);
                self.memory.knows_start |= follower.has_leaders_start(log.extent().start);
                if follower.has_caught_up() {
                    self.memory.caught_up_in = Some(follower.epoch);
                }
                self.disk.try_start(trim, context);
                self.stand(record, log, context)
            }
            Role::BecomingLeader(epoch, promotion) => {
                let op = match promotion {
                    Promotion::Flush => DiskOp::Flush,
                    Promotion::BeginEpoch => DiskOp::BeginEpoch(*epoch),
                };
                let op = drop_abandoned(record, log).unwrap_or(op);
                self.disk.try_start(Some(op), context);
                let mut others = record.isr.union(&record.elr).filter(|&&node| node != me);
                let is_stuck = illness == Some(Illness::Stalled)
                    && others.any(|&node| context.cluster.peer(node).is_live());
                is_stuck.then_some(Edit::Resign {
                    by: context.me.leadership(),
                    successor: None,
                    leaves_isr: true,
                })
            }
            Role::Leading(leader) => {
                self.candidate.note_leading(record, context);
                let epoch = leader.epoch();
                self.offers.retain(|&from, (channel, _)| {
                    channel.epoch >= epoch && context.cluster.peer(from).link == Some(channel.link)
                });
                let is_due = |from, channel: &Channel, offer: &Offer| {
                    channel.epoch == epoch && record.token(from) == Some(offer.token)
                };
                if !record.is_confirmed() {
                    let offers = (self.offers.iter())
                        .filter(|&(&from, (channel, offer))| is_due(from, channel, offer))
                        .map(|(&from, &(_, offer))| (from, offer))
                        .collect();
                    let has_caught_up = self.memory.caught_up_in.is_some();
                    return leader.seek_confirmation(&offers, has_caught_up, record, log, context);
                }
                (self.memory.caught_up_in, self.memory.knows_start) = (Some(epoch), true);
                self.offers.retain(|&from, &mut (channel, offer)| {
                    !is_due(from, &channel, &offer)
                        || !leader.handle_offer(from, channel, offer, record, log, context)
                });
                let missed = leader.missed_start(record, log.extent());
                self.disk
                    .try_start(missed.map(DiskOp::DeleteBefore), context);
                leader.step(record, self.cached.version, log, illness, context)
            }
        }
    }

    fn stand(
        &mut self,
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Option<Edit> {
        let illness = self.fitness.illness();
        let can_begin_epoch = illness != Some(Illness::Stalled) || self.disk.running.is_none();
        if !can_begin_epoch || self.is_outdated() {
            self.candidate.withdraw();
            return None;
        }
        let prospects = Prospects {
            leader: living_leader(record, self.cached.version, context.cluster),
            hears_leader: self.is_matched(),
            has_caught_up: self.memory.caught_up_in == record.epoch,
            illness,
        };
        self.candidate.step(&prospects, record, log, context)
    }
}

/// The truncation that a winner needs if its log is a copy from before an unclean election. Its
/// high watermark would otherwise pass records off as committed that no other replica holds.
fn drop_abandoned(record: &PartitionState, log: &dyn LogView) -> Option<DiskOp> {
    let (unclean, _) = record.history.unclean_start()?;
    // A later unclean winner keeps all that it has.
    let is_old_copy = !record.is_confirmed()
        && record.unclean_epoch == Some(unclean)
        && log.last_epoch().is_some_and(|last| last < unclean);
    let (extent, end) = (log.extent(), record.reach_of(log).end);
    (is_old_copy && end < extent.high_watermark).then_some(match end > extent.start {
        true => DiskOp::Truncate(end),
        // Its start belongs to the abandoned history too.
        false => DiskOp::Reset(Offset::ZERO, None),
    })
}
