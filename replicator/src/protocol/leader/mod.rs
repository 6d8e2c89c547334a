//! Leading one epoch: streams to the followers, and the high watermark.

mod ages;
mod handover;
mod isr;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use strandline_engine::{Epoch, Offset};

use self::ages::Ages;
use self::handover::Handover;
use self::stream::Stream;
use super::action::Action;
use super::handshake::{self, Answer, Offer};
use super::ids::{LinkId, NodeId};
use super::ledger::Settled;
use super::message::{Body, Channel};
use super::record::PartitionRecord;
use super::transition::Edit;
use super::turn::Turn;
use super::views::{ClusterView, Extent, LogView};

/// A replica's state while it leads.
pub struct Leader {
    epoch: Epoch,
    epoch_start: Offset,
    followers: BTreeMap<NodeId, Progress>,
    /// Everyone proposed for the ISR at the record's present version. A swap that seemed to
    /// fail can land for as long as that version stands, so until then they count as members.
    joining: BTreeSet<NodeId>,
    ages: Ages,
    handover: Handover,
}

struct Progress {
    stream: Option<Stream>,
    /// When its position was last known.
    known_at: Duration,
}

impl Progress {
    fn acked(&self) -> Option<Offset> {
        self.stream.as_ref()?.acked
    }

    fn forget(&mut self, now: Duration) -> Option<Channel> {
        if self.acked().is_some() {
            self.known_at = now;
        }
        self.stream.take().map(|stream| stream.channel)
    }
}

impl Leader {
    /// Knows no follower's position: what they held in earlier epochs may have been cut.
    pub(super) fn new(epoch: Epoch, epoch_start: Offset, now: Duration) -> Self {
        Self {
            epoch,
            epoch_start,
            followers: BTreeMap::new(),
            joining: BTreeSet::new(),
            ages: Ages::new(epoch_start, now),
            handover: Handover::default(),
        }
    }

    /// The epoch it leads.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The log end when it was elected. An earlier leader may have committed up to here.
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Whether it takes writes, which it does not while handing over.
    pub fn takes_writes(&self) -> bool {
        !self.handover.is_draining()
    }

    /// Each follower, and the end that it has acknowledged in its present session.
    pub fn positions(&self) -> impl Iterator<Item = (NodeId, Option<Offset>)> {
        self.followers
            .iter()
            .map(|(&node, progress)| (node, progress.acked()))
    }

    /// The bytes that each session has yet to acknowledge.
    pub fn in_flight(&self) -> impl Iterator<Item = (LinkId, usize)> {
        let streams = self
            .followers
            .values()
            .filter_map(|progress| progress.stream.as_ref());
        streams.map(|stream| (stream.channel.link, stream.in_flight_bytes))
    }

    /// Everyone whom the high watermark must wait for: the ISR, and those who may be in it.
    pub fn maximal_isr<'a>(&'a self, record: &'a PartitionRecord) -> impl Iterator<Item = NodeId> {
        record.isr.union(&self.joining).copied()
    }

    /// Whether a successor is unlikely: nobody stands against a registered leader, and whoever
    /// won would have ended its session. What involves no follower is answered only if so.
    pub fn is_assured(&self, record: &PartitionRecord, cluster: &dyn ClusterView) -> bool {
        let mut rivals = record
            .isr
            .iter()
            .chain(&record.elr)
            .filter_map(|n| self.followers.get(n));
        cluster.has_lease() || rivals.all(|progress| progress.stream.is_some())
    }

    fn acked(&self, node: NodeId) -> Option<Offset> {
        self.followers.get(&node)?.acked()
    }

    /// Answers an offer whose epoch and token are the record's. Returns false if the answer has
    /// to wait for room on the connection.
    pub(super) fn handle_offer(
        &mut self,
        from: NodeId,
        (channel, offer): (Channel, Offer),
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> bool {
        let is_electable = record.is_complete(from) || self.joining.contains(&from);
        let answer = handshake::answer(&offer, is_electable, record, log);
        let is_heir = answer == Answer::Matched && offer.lacks_producers && log.knows_producers();
        if is_heir && turn.cluster.room(from) == 0 {
            turn.actions.push(Action::AwaitRoom(from));
            return false;
        }
        if let Some(snapshot) = is_heir.then(|| log.producer_snapshot(offer.end)).flatten() {
            turn.send(from, channel, Body::Producers(snapshot));
            return true;
        }
        turn.send(from, channel, Body::Answer(answer));
        if answer == Answer::Matched {
            self.progress(from, turn.now).stream = Some(Stream::new(channel, &offer));
        }
        true
    }

    pub(super) fn channel(&self, follower: NodeId) -> Option<Channel> {
        Some(self.followers.get(&follower)?.stream.as_ref()?.channel)
    }

    pub(super) fn handle_ack(&mut self, from: NodeId, end: Offset, turn: &mut Turn) {
        let stream = self.stream(from);
        if stream.is_some_and(|stream| stream.handle_ack(end).is_err())
            && let Some(channel) = self.forget(from, turn.now)
        {
            turn.send(from, channel, Body::Close(Some(self.epoch)));
        }
    }

    pub(super) fn handle_trimmed(&mut self, from: NodeId, start: Offset) {
        if let Some(stream) = self.stream(from) {
            stream.start = start;
        }
    }

    pub(super) fn handle_read_ahead(&mut self, follower: NodeId, bytes: usize) {
        if let Some(stream) = self.stream(follower) {
            stream.warm_bytes = bytes.max(1);
        }
    }

    fn stream(&mut self, follower: NodeId) -> Option<&mut Stream> {
        self.followers.get_mut(&follower)?.stream.as_mut()
    }

    /// Ends the session with `follower`, and with it all knowledge of its position.
    pub(super) fn forget(&mut self, follower: NodeId, now: Duration) -> Option<Channel> {
        self.followers.get_mut(&follower)?.forget(now)
    }

    pub(super) fn close(&mut self, latest: Option<Epoch>, turn: &mut Turn) {
        for (&node, progress) in &mut self.followers {
            if let Some(channel) = progress.forget(turn.now) {
                turn.send(node, channel, Body::Close(latest));
            }
        }
    }

    /// The record has a new version, so no swap made on an earlier one can land any more.
    pub(super) fn handle_new_version(&mut self) {
        self.joining.clear();
    }

    pub(super) fn handle_proposed(&mut self, edit: &Edit) {
        self.handover.is_resigning = matches!(edit, Edit::Resign { .. });
        if let Edit::SetIsr { add, .. } = edit {
            self.joining.extend(add.iter().map(|&(node, _)| node));
        }
    }

    pub(super) fn handle_settled(&mut self, settled: Settled, turn: &Turn) {
        self.handover.is_resigning = false;
        if settled == Settled::Unknown {
            self.handover.postpone(turn);
        }
    }

    /// Returns the edit that it wants, which must be proposed in this turn or not at all.
    pub(super) fn step(
        &mut self,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> Option<Edit> {
        let mut extent = log.extent();
        self.ages
            .note(extent.end, turn.now, turn.settings.lag_limit);
        self.review_followers(record, turn);

        if let Some(committed) = self.committed(record, extent, turn)
            && committed > extent.high_watermark
        {
            extent.high_watermark = committed;
            turn.actions.push(Action::Commit(committed));
        }
        for (&node, progress) in &mut self.followers {
            if let Some(stream) = &mut progress.stream
                && stream.pump(node, extent, log, turn).is_err()
                && let Some(channel) = progress.forget(turn.now)
            {
                turn.send(node, channel, Body::Close(Some(self.epoch)));
            }
        }
        let resignation = self.step_handover(record, extent, turn);
        self.revise_isr(record, extent, turn).or(resignation)
    }

    fn progress(&mut self, node: NodeId, now: Duration) -> &mut Progress {
        self.followers.entry(node).or_insert(Progress {
            stream: None,
            known_at: now,
        })
    }

    /// Keeps to the record's replicas, and to sessions whose connection and token still stand.
    fn review_followers(&mut self, record: &PartitionRecord, turn: &mut Turn) {
        self.followers
            .retain(|node, _| record.replicas.contains(node));
        let me = turn.me.node;
        for &node in record.replicas.iter().filter(|&&node| node != me) {
            let progress = self.progress(node, turn.now);
            if let Some(stream) = &progress.stream
                && (Some(stream.channel.link) != turn.cluster.peer(node).link
                    || Some(stream.token) != record.token(node))
                && let Some(channel) = progress.forget(turn.now)
            {
                turn.send(node, channel, Body::Close(record.epoch));
            }
        }
    }

    /// The end of what every replica that could be elected holds durably.
    fn committed(
        &self,
        record: &PartitionRecord,
        extent: Extent,
        turn: &mut Turn,
    ) -> Option<Offset> {
        if !record.can_commit() {
            return None;
        }
        let mut committed = extent.durable_end;
        for node in self
            .maximal_isr(record)
            .filter(|&node| node != turn.me.node)
        {
            committed = committed.min(self.acked(node)?);
        }
        // An outsider that is close behind is waited for, or it would never reach a moving mark.
        for &node in self
            .followers
            .keys()
            .filter(|node| !record.isr.contains(node))
        {
            if let Some(acked) = self.caught_up(node, turn) {
                committed = committed.min(acked);
            }
        }
        Some(committed)
    }

    /// The position of a follower that is live, holds all that an earlier leader may have
    /// committed, and is only a moment behind.
    fn caught_up(&self, node: NodeId, turn: &mut Turn) -> Option<Offset> {
        let acked = self
            .acked(node)
            .filter(|&acked| acked >= self.epoch_start)?;
        let limit = turn.settings.caught_up_limit();
        let lags = self
            .ages
            .behind_since(acked)
            .is_some_and(|since| turn.is_due(since + limit));
        (!lags && turn.cluster.peer(node).is_live()).then_some(acked)
    }
}
