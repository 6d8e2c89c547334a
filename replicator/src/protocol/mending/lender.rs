//! Answers the replicas that ask for batches to repair their logs with.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use strandline_engine::Offset;

use crate::protocol::action::Action;
use crate::protocol::ids::NodeId;
use crate::protocol::message::{Body, Channel};
use crate::protocol::step_context::StepContext;

/// Each peer's latest request, while it is being read.
#[derive(Default)]
pub struct Lender(BTreeMap<NodeId, Channel>);

impl Lender {
    pub fn handle_request(
        &mut self,
        peer: NodeId,
        channel: Channel,
        offsets: Range<Offset>,
        context: &mut StepContext,
    ) {
        if context
            .log
            .is_none_or(|log| log.id() != Some(channel.log_id))
        {
            return context.send(peer, channel, Body::RepairResponse(Bytes::new()));
        }
        self.0.insert(peer, channel);
        context
            .actions
            .push(Action::ReadForRepair { peer, offsets });
    }

    pub fn handle_read(&mut self, peer: NodeId, batches: Bytes, context: &mut StepContext) {
        if let Some(channel) = self.0.remove(&peer) {
            context.send(peer, channel, Body::RepairResponse(batches));
        }
    }
}
