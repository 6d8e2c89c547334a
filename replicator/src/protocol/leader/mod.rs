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
use self::handover::LeaderTransfer;
use self::stream::{Source, Stream};
use super::action::Action;
use super::cached_state::EditOutcome;
use super::fitness::Illness;
use super::handshake::{self, Answer, Offer};
use super::ids::{LinkId, NodeId};
use super::message::{Body, Channel};
use super::partition_state::PartitionState;
use super::step_context::StepContext;
use super::transition::Edit;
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
    handover: LeaderTransfer,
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
            handover: LeaderTransfer::default(),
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
    pub fn knows_committed(&self, record: &PartitionState, high_watermark: Offset) -> bool {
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
    pub fn maximal_isr<'a>(&'a self, record: &'a PartitionState) -> impl Iterator<Item = NodeId> {
        record.isr.union(&self.joining).copied()
    }

    /// Whether a successor is unlikely: nobody stands against a registered leader, and whoever
    /// won would have ended its session. What involves no follower is answered only if so.
    pub fn is_assured(&self, record: &PartitionState, cluster: &dyn ClusterView) -> bool {
        cluster.has_lease() || self.rivals(record).all(|rival| rival.stream.is_some())
    }

    /// Whether it has neither a lease nor a session with any replica that could succeed it.
    pub(super) fn is_adrift(&self, record: &PartitionState, cluster: &dyn ClusterView) -> bool {
        !self.is_assured(record, cluster) && self.rivals(record).all(|it| it.stream.is_none())
    }

    fn rivals(&self, record: &PartitionState) -> impl Iterator<Item = &Progress> {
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
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> bool {
        let is_electable = record.is_complete(from) || self.joining.contains(&from);
        let commit_end = self.commit_end(log.extent());
        let answer = handshake::answer(&offer, is_electable, commit_end, record, log);
        let is_matched = matches!(answer, Answer::Matched(_));
        let is_heir = is_matched && offer.lacks_producers && log.knows_producers();
        if is_heir && context.cluster.room(from) == 0 {
            context.actions.push(Action::AwaitRoom(from));
            return false;
        }
        if let Some(snapshot) = is_heir.then(|| log.producer_snapshot(offer.end)).flatten() {
            context.send(from, channel, Body::Producers(snapshot));
            return true;
        }
        context.send(from, channel, Body::Answer(answer));
        if is_matched {
            let progress = self.progress(from, context.now);
            (progress.stream, progress.is_ill) = (Some(Stream::new(channel, &offer)), offer.is_ill);
        }
        true
    }

    pub(super) fn channel(&self, follower: NodeId) -> Option<Channel> {
        Some(self.followers.get(&follower)?.stream.as_ref()?.channel)
    }

    pub(super) fn handle_ack(&mut self, from: NodeId, end: Offset, context: &mut StepContext) {
        let stream = self.stream_to(from);
        if stream.is_some_and(|stream| stream.handle_ack(end).is_err())
            && let Some(channel) = self.forget(from, context.now)
        {
            context.send(from, channel, Body::Close(Some(self.epoch)));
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

    pub(super) fn close(&mut self, latest: Option<Epoch>, context: &mut StepContext) {
        for (&node, progress) in &mut self.followers {
            if let Some(channel) = progress.forget(context.now) {
                context.send(node, channel, Body::Close(latest));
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

    pub(super) fn handle_settled(&mut self, settled: EditOutcome, context: &StepContext) {
        self.handover.is_resigning = false;
        if settled == EditOutcome::Unknown {
            self.handover.postpone(context);
        }
    }

    /// In place of [`step`](Self::step), while the state does not show it as confirmed.
    pub(super) fn seek_confirmation(
        &mut self,
        offers: &BTreeMap<NodeId, Offer>,
        has_caught_up: bool,
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Option<Edit> {
        self.review_followers(record, context);
        for &node in offers.keys() {
            // It is not to blame for the wait.
            self.progress(node, context.now).known_at = context.now;
        }
        self.handover.note_unconfirmed(context);
        let evidence = Evidence {
            elected_at: self.elected_at,
            has_caught_up,
            offers,
        };
        (evidence.verdict(record, log, context))
            .or_else(|| self.revise_isr(record, log.extent(), context))
    }

    /// Returns the edit that it wants, which must be proposed in this turn or not at all.
    pub(super) fn step(
        &mut self,
        record: &PartitionState,
        version: Version,
        log: &dyn LogView,
        illness: Option<Illness>,
        context: &mut StepContext,
    ) -> Option<Edit> {
        self.review_followers(record, context);
        // A restored store would have the absent replicas in sync, so it must not go unnoticed.
        let may_commit =
            record.isr.len() == record.replicas.len() || context.cluster.is_proven(version);
        let extent = self.commit(may_commit, record, log, context);
        self.push(record, extent, (log, Source::CacheOrSegment), context);
        let resignation = self.step_handover(record, extent, illness, context);
        (self.revise_isr(record, extent, context))
            .or_else(|| self.note_commit_end(record, log, context))
            .or(resignation)
    }

    /// Whether every replica is in sync and streamed to, and is to stay so under this leader.
    pub(super) fn only_streams(&self, record: &PartitionState) -> bool {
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
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> bool {
        let extent = self.commit(true, record, log, context);
        self.followers.values().all(|it| it.stream.is_some())
            && self.push(record, extent, (log, Source::Cache), context)
    }

    /// Returns the log's extent, with the new high watermark.
    fn commit(
        &mut self,
        may_commit: bool,
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Extent {
        let mut extent = log.extent();
        self.ages
            .note(extent.end, context.now, context.settings.lag_limit);
        if let Some(committed) = self.committed(record, extent, context)
            && may_commit
            && committed > extent.high_watermark
            // An offline log keeps its high watermark, so the followers must not hear of a later one.
            && !log.condition().offline
        {
            extent.high_watermark = committed;
            context.actions.push(Action::Commit(committed));
        }
        extent
    }

    /// Returns false if a session has ended, or needs batches that are not to be had from that source.
    fn push(
        &mut self,
        record: &PartitionState,
        extent: Extent,
        log: (&dyn LogView, Source),
        context: &mut StepContext,
    ) -> bool {
        let mut is_done = true;
        for (&node, progress) in &mut self.followers {
            let is_throttled = record.adding.contains(&node)
                && !record.isr.contains(&node)
                && !self.joining.contains(&node);
            let pumped = (progress.stream.as_mut())
                .map(|it| it.pump(node, is_throttled, extent, log, context));
            is_done &= matches!(pumped, None | Some(Ok(true)));
            if let Some(Err(_)) = pumped
                && let Some(channel) = progress.forget(context.now)
            {
                context.send(node, channel, Body::Close(Some(self.epoch)));
            }
        }
        is_done
    }

    /// Lets a replica that restarts below min ISR prove its log complete without the others.
    fn note_commit_end(
        &self,
        record: &PartitionState,
        log: &dyn LogView,
        context: &StepContext,
    ) -> Option<Edit> {
        if record.has_enough_in_sync() {
            return None;
        }
        let end = (record.history).reach(&log.lineage(), self.commit_end(log.extent()));
        let is_news = record.commit_end.is_none_or(|noted| noted.outranks(end));
        let by = context.me.leadership();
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
    fn review_followers(&mut self, record: &PartitionState, context: &mut StepContext) {
        self.followers
            .retain(|node, _| record.replicas.contains(node));
        let me = context.me.node;
        for &node in record.replicas.iter().filter(|&&node| node != me) {
            let progress = self.progress(node, context.now);
            if let Some(stream) = &progress.stream
                && (Some(stream.channel.link) != context.cluster.peer(node).link
                    || Some(stream.token) != record.token(node))
                && let Some(channel) = progress.forget(context.now)
            {
                context.send(node, channel, Body::Close(record.epoch));
            }
        }
    }

    /// The end of what every replica that could be elected holds durably.
    fn committed(
        &self,
        record: &PartitionState,
        extent: Extent,
        context: &mut StepContext,
    ) -> Option<Offset> {
        if !record.can_commit() {
            return None;
        }
        let mut committed = extent.durable_end;
        for node in self
            .maximal_isr(record)
            .filter(|&node| node != context.me.node)
        {
            committed = committed.min(self.acked(node)?);
        }
        // An outsider that is close behind is waited for, or it would never reach a moving mark.
        for &node in self
            .followers
            .keys()
            .filter(|node| !record.isr.contains(node))
        {
            if let Some(acked) = self.caught_up(node, context) {
                committed = committed.min(acked);
            }
        }
        Some(committed)
    }

    /// The position of a follower that is live, holds all that an earlier leader may have
    /// committed, and is only a moment behind.
    fn caught_up(&self, node: NodeId, context: &mut StepContext) -> Option<Offset> {
        let acked = self
            .acked(node)
            .filter(|&acked| acked >= self.epoch_start)?;
        let limit = match self.is_ill(node) {
            true => context.settings.ill_lag_limit(),
            false => context.settings.caught_up_limit(),
        };
        let lags =
            (self.ages.behind_since(acked)).is_some_and(|since| context.is_due(since + limit));
        (!lags && context.cluster.peer(node).is_live()).then_some(acked)
    }
}
