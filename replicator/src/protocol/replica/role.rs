//! Taking, playing and leaving the role that the record gives a trusted replica.

use std::mem;

use strandline_engine::Epoch;

use super::Replica;
use crate::protocol::action::{Action, DiskOp};
use crate::protocol::election::{living_leader, patience};
use crate::protocol::follower::Follower;
use crate::protocol::leader::Leader;
use crate::protocol::record::PartitionRecord;
use crate::protocol::transition::Edit;
use crate::protocol::turn::Turn;
use crate::protocol::views::LogView;

pub(super) enum Role {
    /// Also the role at a restart, whatever came before.
    None,
    Following(Follower),
    /// Elected, and readying the log with this operation.
    Ascending(Epoch, Rung),
    Leading(Leader),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rung {
    Flush,
    BeginEpoch,
}

impl Replica {
    pub(super) fn take_role(&mut self, record: &PartitionRecord, turn: &mut Turn) {
        let Some((leader, epoch)) = record.leader.zip(record.epoch) else {
            return self.leave_role(record.epoch, turn);
        };
        let current = match &self.role {
            Role::None => None,
            Role::Following(follower) => Some(follower.epoch),
            Role::Ascending(epoch, _) => Some(*epoch),
            Role::Leading(leader) => Some(leader.epoch()),
        };
        if current == Some(epoch) {
            return;
        }
        self.leave_role(record.epoch, turn);
        if leader.node != turn.me.node {
            self.role = Role::Following(Follower::new(leader.node, epoch, self.sessions));
        } else if leader == turn.me.leadership() && self.led != Some((record.log_id, epoch)) {
            // What an unclean winner holds becomes the truth, so it had better stay.
            let unclean = record.unclean_epoch == record.epoch;
            self.role = Role::Ascending(
                epoch,
                if unclean {
                    Rung::Flush
                } else {
                    Rung::BeginEpoch
                },
            );
        }
    }

    pub(super) fn leave_role(&mut self, latest: Option<Epoch>, turn: &mut Turn) {
        match mem::replace(&mut self.role, Role::None) {
            Role::Following(mut follower) => {
                self.sessions = follower.sessions();
                follower.close(latest, turn);
            }
            Role::Leading(mut leader) => {
                turn.actions.push(Action::StepDown);
                leader.close(latest, turn);
            }
            Role::None | Role::Ascending(..) => {}
        }
    }

    pub(super) fn play_role(
        &mut self,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> Option<Edit> {
        match &mut self.role {
            Role::None => return self.stand(record, turn),
            Role::Following(follower) => {
                let trim = follower.step(record, log, self.disk.is_free(turn), turn);
                let rejoined = follower.is_matched() && record.isr.contains(&turn.me.node);
                let discard =
                    (rejoined && self.repair.has_salvage).then_some(DiskOp::DiscardSalvaged);
                self.disk.try_start(trim.or(discard), turn);
                return self.stand(record, turn);
            }
            Role::Ascending(_, Rung::Flush) => self.disk.try_start(Some(DiskOp::Flush), turn),
            Role::Ascending(epoch, _) => {
                self.disk.try_start(Some(DiskOp::BeginEpoch(*epoch)), turn)
            }
            Role::Leading(leader) => {
                self.offers.retain(|&from, &mut (channel, offer)| {
                    let due =
                        channel.epoch == leader.epoch() && record.token(from) == Some(offer.token);
                    let is_answered =
                        due && leader.handle_offer(from, (channel, offer), record, log, turn);
                    !is_answered && channel.epoch >= leader.epoch()
                });
                self.vacant_since = None;
                return leader.step(record, log, turn);
            }
        }
        None
    }

    fn stand(&mut self, record: &PartitionRecord, turn: &mut Turn) -> Option<Edit> {
        let leader = living_leader(record, self.ledger.version, turn.cluster);
        let vacant = leader.is_none_or(|leader| leader == turn.me.node);
        let Some(patience) = vacant
            .then(|| patience(record, self.is_matched(), turn))
            .flatten()
        else {
            self.vacant_since = None;
            return None;
        };
        let since = *self.vacant_since.get_or_insert(turn.now);
        turn.is_due(since + patience)
            .then_some(Edit::Elect(turn.me.leadership()))
    }
}
