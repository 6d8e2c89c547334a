//! Passes each message to the role and the session that it is meant for.

use super::Replica;
use super::role::Role;
use crate::protocol::handshake::Offer;
use crate::protocol::ids::{LinkId, NodeId};
use crate::protocol::message::{Body, Channel, Message};
use crate::protocol::record::PartitionRecord;
use crate::protocol::turn::Turn;

impl Replica {
    /// Takes in a message that came from `from` over `link`.
    pub fn handle_message(
        &mut self,
        from: NodeId,
        link: LinkId,
        message: Message,
        turn: &mut Turn,
    ) {
        let channel = Channel::of(link, &message);
        let Some(record) = self.ledger.record.clone() else {
            return;
        };
        if record.log_id != message.log_id || turn.cluster.peer(from).link != Some(link) {
            return;
        }
        let latest_epoch = match message.body {
            // An offset and an epoch name the same batch for ever, so a repair needs no role.
            Body::RepairRequest(offsets) => {
                return self.lender.handle_request(from, channel, offsets, turn);
            }
            Body::RepairResponse(batches) => {
                return self.mender.handle_response(from, channel, batches, turn);
            }
            Body::Close(latest) => latest,
            _ => Some(message.epoch),
        };
        if latest_epoch > record.epoch {
            self.ledger.doubt(turn);
            self.memory.heard_epoch = self.memory.heard_epoch.max(latest_epoch);
        }
        match (&mut self.role, message.body, turn.log) {
            (_, Body::Offer(offer), _) => self.handle_offer(from, channel, offer, &record, turn),
            (Role::Leading(leader), body, _) if leader.channel(from) == Some(channel) => match body
            {
                Body::Ack(end) => leader.handle_ack(from, end, turn),
                Body::Trimmed(start) => leader.handle_trimmed(from, start),
                _ => drop(leader.forget(from, turn.now)),
            },
            (Role::Following(follower), body, Some(log)) if follower.channel() == Some(channel) => {
                match body {
                    Body::Answer(answer) => {
                        let cut = follower.handle_answer(answer, turn.me.node, &record, log);
                        self.disk.try_start(cut, turn);
                    }
                    Body::Producers(snapshot) => self
                        .disk
                        .try_start(follower.handle_producers(snapshot), turn),
                    Body::Push(push) => follower.handle_push(push, log, turn),
                    _ => follower.handle_closed(turn),
                }
            }
            (_, Body::Close(_), _) => {}
            // Of a session that is over. The reply tells a deposed leader that it is.
            _ => turn.send(from, channel, Body::Close(record.epoch)),
        }
    }

    fn handle_offer(
        &mut self,
        from: NodeId,
        channel: Channel,
        offer: Offer,
        record: &PartitionRecord,
        turn: &mut Turn,
    ) {
        if Some(channel.epoch) < record.epoch {
            return turn.send(from, channel, Body::Close(record.epoch));
        }
        if let Role::Leading(leader) = &mut self.role {
            leader.forget(from, turn.now);
        }
        if record.token(from) != Some(offer.token) {
            self.ledger.doubt(turn);
        }
        self.offers.insert(from, (channel, offer));
    }
}
