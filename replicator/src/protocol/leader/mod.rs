//! Leading one epoch: streams to the followers, and the high watermark.

mod ages;
mod confirmation;
mod handover;
mod isr;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use strandline_engine::{Epoch, Offset};

use self::ages::Ages;
use self::confirmation::Evidence;
use self::handover::Handover;
use self::stream::{Source, Stream};
use super::action::Action;
use super::fitness::Illness;
use super::handshake::{self, Answer, Offer};
use super::ids::{LinkId, NodeId};
use super::ledger::Settled;
use super::message::{Body, Channel};
use super::record::PartitionRecord;
use super::transition::Edit;
use super::turn::Turn;
use super::views::{ClusterView, Extent, LogView};
use crate::store::Version;

/// A replica's state while it leads.
pub struct Leader {
    epoch: Epoch,
    epoch_start: Offset,
    elected_at: Duration,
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
    /// What its latest offer said of its disk.
    is_ill: bool,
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
            elected_at: now,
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
    #[cfg(feature = "sim")]
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Whether its high watermark is at least that of every earlier leader.
    pub fn knows_committed(&self, record: &PartitionRecord, high_watermark: Offset) -> bool {
        let has_all = |end| high_watermark >= end;
        record.is_confirmed()
            && (has_all(self.epoch_start) || record.commit_end.is_some_and(|it| has_all(it.end)))
    }

    /// Nothing from here on is committed.
    fn commit_end(&self, extent: Extent) -> Offset {
        extent.high_watermark.max(self.epoch_start)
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
        cluster.has_lease() || self.rivals(record).all(|rival| rival.stream.is_some())
    }

    /// Whether it has neither a lease nor a session with any replica that could succeed it.
    pub(super) fn is_adrift(&self, record: &PartitionRecord, cluster: &dyn ClusterView) -> bool {
        !self.is_assured(record, cluster) && self.rivals(record).all(|it| it.stream.is_none())
    }

    fn rivals(&self, record: &PartitionRecord) -> impl Iterator<Item = &Progress> {
        let electable = record.isr.iter().chain(&record.elr);
        electable.filter_map(|node| self.followers.get(node))
    }

    fn is_ill(&self, node: NodeId) -> bool {
        self.followers.get(&node).is_some_and(|it| it.is_ill)
    }

    fn acked(&self, node: NodeId) -> Option<Offset> {
        self.followers.get(&node)?.acked()
    }

    /// Answers an offer whose epoch and token are the record's. Returns false if the answer has
    /// to wait for room on the connection.
    pub(super) fn handle_offer(
        &mut self,
        from: NodeId,
        channel: Channel,
        offer: Offer,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> bool {
        let is_electable = record.is_complete(from) || self.joining.contains(&from);
        let commit_end = self.commit_end(log.extent());
        let answer = handshake::answer(&offer, is_electable, commit_end, record, log);
        let is_matched = matches!(answer, Answer::Matched(_));
        let is_heir = is_matched && offer.lacks_producers && log.knows_producers();
        if is_heir && turn.cluster.room(from) == 0 {
            turn.actions.push(Action::AwaitRoom(from));
            return false;
        }
        if let Some(snapshot) = is_heir.then(|| log.producer_snapshot(offer.end)).flatten() {
            turn.send(from, channel, Body::Producers(snapshot));
            return true;
        }
        turn.send(from, channel, Body::Answer(answer));
        if is_matched {
            let progress = self.progress(from, turn.now);
            (progress.stream, progress.is_ill) = (Some(Stream::new(channel, &offer)), offer.is_ill);
        }
        true
    }

    pub(super) fn channel(&self, follower: NodeId) -> Option<Channel> {
        Some(self.followers.get(&follower)?.stream.as_ref()?.channel)
    }

    pub(super) fn handle_ack(&mut self, from: NodeId, end: Offset, turn: &mut Turn) {
        let stream = self.stream_to(from);
        if stream.is_some_and(|stream| stream.handle_ack(end).is_err())
            && let Some(channel) = self.forget(from, turn.now)
        {
            turn.send(from, channel, Body::Close(Some(self.epoch)));
        }
    }

    pub(super) fn handle_trimmed(&mut self, from: NodeId, start: Offset) {
        if let Some(stream) = self.stream_to(from) {
            stream.start = start;
        }
    }

    pub(super) fn handle_read_ahead(&mut self, follower: NodeId, bytes: usize) {
        if let Some(stream) = self.stream_to(follower) {
            stream.warm_bytes = bytes.max(1);
        }
    }

    fn stream_to(&mut self, follower: NodeId) -> Option<&mut Stream> {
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
        self.handover.is_resigning = matches!(edit, Edit::Resign { .. } | Edit::Yield { .. });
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

    /// In place of [`step`](Self::step), while the state does not show it as confirmed.
    pub(super) fn seek_confirmation(
        &mut self,
        offers: &BTreeMap<NodeId, Offer>,
        has_caught_up: bool,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> Option<Edit> {
        self.review_followers(record, turn);
        for &node in offers.keys() {
            // It is not to blame for the wait.
            self.progress(node, turn.now).known_at = turn.now;
        }
        self.handover.note_unconfirmed(turn);
        let evidence = Evidence {
            elected_at: self.elected_at,
            has_caught_up,
            offers,
        };
        (evidence.verdict(record, log, turn))
            .or_else(|| self.revise_isr(record, log.extent(), turn))
    }

    /// Returns the edit that it wants, which must be proposed in this turn or not at all.
    pub(super) fn step(
        &mut self,
        record: &PartitionRecord,
        version: Version,
        log: &dyn LogView,
        illness: Option<Illness>,
        turn: &mut Turn,
    ) -> Option<Edit> {
        self.review_followers(record, turn);
        // A restored store would have the absent replicas in sync, so it must not go unnoticed.
        let may_commit =
            record.isr.len() == record.replicas.len() || turn.cluster.is_proven(version);
        let extent = self.commit(may_commit, record, log, turn);
        self.push(record, extent, (log, Source::CacheOrSegment), turn);
        let resignation = self.step_handover(record, extent, illness, turn);
        (self.revise_isr(record, extent, turn))
            .or_else(|| self.note_commit_end(record, log, turn))
            .or(resignation)
    }

    /// Whether every replica is in sync and streamed to, and is to stay so under this leader.
    pub(super) fn only_streams(&self, record: &PartitionRecord) -> bool {
        let is_streaming = |it: &Progress| it.acked().is_some() && !it.is_ill;
        record.is_confirmed()
            && record.isr.len() == record.replicas.len()
            && (record.successor.is_none() && record.target.is_none())
            && self.takes_writes()
            && self.followers.values().all(is_streaming)
    }

    /// In place of a step, while it [only streams](Self::only_streams). Returns false if a step has more to do.
    pub(super) fn stream(
        &mut self,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> bool {
        let extent = self.commit(true, record, log, turn);
        self.followers.values().all(|it| it.stream.is_some())
            && self.push(record, extent, (log, Source::Cache), turn)
    }

    /// Returns the log's extent, with the new high watermark.
    fn commit(
        &mut self,
        may_commit: bool,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &mut Turn,
    ) -> Extent {
        let mut extent = log.extent();
        self.ages
            .note(extent.end, turn.now, turn.settings.lag_limit);
        if let Some(committed) = self.committed(record, extent, turn)
            && may_commit
            && committed > extent.high_watermark
            // An offline log keeps its high watermark, so the followers must not hear of a later one.
            && !log.condition().offline
        {
            extent.high_watermark = committed;
            turn.actions.push(Action::Commit(committed));
        }
        extent
    }

    /// Returns false if a session has ended, or needs batches that are not to be had from that source.
    fn push(
        &mut self,
        record: &PartitionRecord,
        extent: Extent,
        log: (&dyn LogView, Source),
        turn: &mut Turn,
    ) -> bool {
        let mut is_done = true;
        for (&node, progress) in &mut self.followers {
            let is_throttled = record.adding.contains(&node)
                && !record.isr.contains(&node)
                && !self.joining.contains(&node);
            let pumped =
                (progress.stream.as_mut()).map(|it| it.pump(node, is_throttled, extent, log, turn));
            is_done &= matches!(pumped, None | Some(Ok(true)));
            if let Some(Err(_)) = pumped
                && let Some(channel) = progress.forget(turn.now)
            {
                turn.send(node, channel, Body::Close(Some(self.epoch)));
            }
        }
        is_done
    }

    /// Lets a replica that restarts below min ISR prove its log complete without the others.
    fn note_commit_end(
        &self,
        record: &PartitionRecord,
        log: &dyn LogView,
        turn: &Turn,
    ) -> Option<Edit> {
        if record.has_enough_in_sync() {
            return None;
        }
        let end = (record.history).reach(&log.lineage(), self.commit_end(log.extent()));
        let is_news = record.commit_end.is_none_or(|noted| noted.outranks(end));
        let by = turn.me.leadership();
        is_news.then_some(Edit::NoteCommitEnd { by, end })
    }

    fn progress(&mut self, node: NodeId, now: Duration) -> &mut Progress {
        self.followers.entry(node).or_insert(Progress {
            stream: None,
            known_at: now,
            is_ill: false,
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
        let limit = match self.is_ill(node) {
            true => turn.settings.ill_lag_limit(),
            false => turn.settings.caught_up_limit(),
        };
        let lags = (self.ages.behind_since(acked)).is_some_and(|since| turn.is_due(since + limit));
        (!lags && turn.cluster.peer(node).is_live()).then_some(acked)
    }
}
