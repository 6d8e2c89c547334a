//! Passes each message to the role and the session that it is meant for.

use super::Replica;
use super::role::Role;
use crate::protocol::handshake::Offer;
use crate::protocol::ids::{LinkId, NodeId};
use crate::protocol::message::{Body, Channel, Message};
use crate::protocol::partition_state::PartitionState;
use crate::protocol::step_context::StepContext;

impl Replica {
    /// Takes in a message that came from `from` over `link`.
    pub fn handle_message(
        &mut self,
        from: NodeId,
        link: LinkId,
        message: Message,
        context: &mut StepContext,
    ) {
        let channel = Channel::of(link, &message);
        let Some(record) = self.cached.record.clone() else {
            return;
        };
        if record.log_id != message.log_id || context.cluster.peer(from).link != Some(link) {
            return;
        }
        let latest_epoch = match message.body {
            // An offset and an epoch name the same batch for ever, so a repair needs no role.
            Body::RepairRequest(offsets) => {
                return self.lender.handle_request(from, channel, offsets, context);
            }
            Body::RepairResponse(batches) => {
                return self.mender.handle_response(from, channel, batches, context);
            }
            Body::Close(latest) => latest,
            _ => Some(message.epoch),
        };
        if latest_epoch > record.epoch {
            self.cached.doubt(context);
            self.memory.heard_epoch = self.memory.heard_epoch.max(latest_epoch);
        }
        match (&mut self.role, message.body, context.log) {
            (_, Body::Offer(offer), _) => self.handle_offer(from, channel, offer, &record, context),
            (Role::Leading(leader), body, _) if leader.channel(from) == Some(channel) => match body
            {
                Body::Ack(end) => leader.handle_ack(from, end, context),
                Body::Trimmed(start) => leader.handle_trimmed(from, start),
                _ => drop(leader.forget(from, context.now)),
            },
            (Role::Following(follower), body, Some(log)) if follower.channel() == Some(channel) => {
                match body {
                    Body::Answer(answer) => {
                        let cut = follower.handle_answer(answer, context.me.node, &record, log);
                        self.disk.try_start(cut, context);
                    }
                    Body::Producers(snapshot) => self
                        .disk
                        .try_start(follower.handle_producers(snapshot), context),
                    Body::Push(push) => follower.handle_push(push, log, context),
                    _ => follower.handle_closed(context),
                }
            }
            (_, Body::Close(_), _) => {}
            // Of a session that is over. The reply tells a deposed leader that it is.
            _ => context.send(from, channel, Body::Close(record.epoch)),
        }
    }

    fn handle_offer(
        &mut self,
        from: NodeId,
        channel: Channel,
        offer: Offer,
        record: &PartitionState,
        context: &mut StepContext,
    ) {
        if Some(channel.epoch) < record.epoch {
            return context.send(from, channel, Body::Close(record.epoch));
        }
        if let Role::Leading(leader) = &mut self.role {
            leader.forget(from, context.now);
        }
        if record.token(from) != Some(offer.token) {
            self.cached.doubt(context);
        }
        self.offers.insert(from, (channel, offer));
    }
}
