//! Which replica to ask next for damaged batches. One request is under way at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use strandline_engine::Offset;

use crate::protocol::ids::{NodeId, SessionId};
use crate::protocol::message::{Body, Channel};
use crate::protocol::partition_state::PartitionState;
use crate::protocol::step_context::StepContext;

#[derive(Default)]
pub(super) struct Sources {
    /// Who has been asked, and when.
    request: Option<(NodeId, Channel, Duration)>,
    /// Those that have not helped with the batches that are wanted now.
    setbacks: BTreeMap<NodeId, (Setback, Duration)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setback {
    Silent,
    /// It may be damaged there too, and about to repair that.
    Lacks,
    /// Its batches are not ours, so it is not asked again.
    Differs,
}

impl Sources {
    /// Asks the replica that has been left alone for longest. `requests` counts all that were sent.
    pub fn step(
        &mut self,
        record: &PartitionState,
        offsets: Range<Offset>,
        requests: &mut u64,
        context: &mut StepContext,
    ) {
        if let Some((peer, channel, asked_at)) = self.request {
            let is_connected = context.cluster.peer(peer).link == Some(channel.link);
            if is_connected && !context.is_due(asked_at + context.settings.silence_limit()) {
                return;
            }
            self.request = None;
            self.note(peer, Setback::Silent, context);
        }
        let candidates = others(record, context.me.node).filter_map(|peer| {
            let rests_until = match self.setbacks.get(&peer) {
                Some((Setback::Differs, _)) => return None,
                Some((_, at)) => *at + context.settings.retry_interval(),
                None => Duration::ZERO,
            };
            Some((rests_until, peer, context.cluster.peer(peer).link?))
        });
        let Some((rests_until, peer, link)) = candidates.min_by_key(|it| it.0) else {
            return;
        };
        if context.is_due(rests_until) {
            *requests += 1;
            let channel = Channel {
                link,
                log_id: record.log_id,
                epoch: record.epoch.unwrap_or_default(),
                session: SessionId::new(*requests),
            };
            self.request = Some((peer, channel, context.now));
            context.send(peer, channel, Body::RepairRequest(offsets));
            context.is_due(context.now + context.settings.silence_limit());
        }
    }

    /// Whether this answers the request under way, which is then over.
    pub fn take_request(&mut self, from: NodeId, channel: Channel) -> bool {
        let is_answered = |request: &mut (_, _, _)| (request.0, request.1) == (from, channel);
        self.request.take_if(is_answered).is_some()
    }

    pub fn note(&mut self, peer: NodeId, setback: Setback, context: &StepContext) {
        self.setbacks.insert(peer, (setback, context.now));
    }

    /// Other batches are wanted now.
    pub fn note_progress(&mut self) {
        self.setbacks.retain(|_, it| it.0 == Setback::Differs);
    }

    /// Whether a replica that should hold all that is committed has answered, and not helped.
    pub fn has_been_refused(&self, record: &PartitionState) -> bool {
        let mut setbacks = self.setbacks.iter();
        setbacks.any(|(&peer, it)| it.0 != Setback::Silent && record.is_complete(peer))
    }

    /// Whether there is nobody left to ask.
    pub fn are_exhausted(&self, record: &PartitionState, me: NodeId) -> bool {
        let differs = |peer| (self.setbacks.get(&peer)).is_some_and(|it| it.0 == Setback::Differs);
        others(record, me).all(differs)
    }
}

pub(super) fn others(record: &PartitionState, me: NodeId) -> impl Iterator<Item = NodeId> {
    (record.replicas.iter().copied()).filter(move |&node| node != me)
}
