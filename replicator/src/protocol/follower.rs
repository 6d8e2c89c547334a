//! Following one leader in one epoch.

use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{Epoch, Offset};

use super::action::{Action, DiskOp};
use super::backoff::Backoff;
use super::fitness::Illness;
use super::handshake::{self, Answer, Offer};
use super::ids::{NodeId, SessionId};
use super::message::{Body, Channel, Push};
use super::partition_state::PartitionState;
use super::repair::Halt;
use super::step_context::StepContext;
use super::views::LogView;

pub(super) struct Follower {
    pub leader: NodeId,
    pub epoch: Epoch,
    /// It has taken over the leader's producers since its log was last cut.
    pub has_inherited: bool,
    state: State,
    /// What its latest offer said of its disk.
    offered_ill: bool,
    sessions: u64,
    /// Counts the sessions lost since the log last grew.
    backoff: Backoff,
}

enum State {
    Resting {
        until: Duration,
    },
    Offered {
        channel: Channel,
        at: Duration,
    },
    Matched(Stream),
    /// For the rest of this epoch.
    Halted(Halt),
}

struct Stream {
    channel: Channel,
    matched_at: Offset,
    /// Nothing from here on was committed when the session began.
    commit_end: Offset,
    acked: Option<Offset>,
    reported_start: Offset,
    /// `None` until the first push.
    leader_start: Option<Offset>,
    leader_high_watermark: Offset,
}

impl Follower {
    /// Numbers its sessions from `sessions` on.
    pub fn new(leader: NodeId, epoch: Epoch, sessions: u64) -> Self {
        let state = State::Resting {
            until: Duration::ZERO,
        };
        Self {
            leader,
            epoch,
            has_inherited: false,
            state,
            offered_ill: false,
            sessions,
            backoff: Backoff::default(),
        }
    }

    pub fn sessions(&self) -> u64 {
        self.sessions
    }

    pub fn is_matched(&self) -> bool {
        matches!(self.state, State::Matched(_))
    }

    /// Whether it has acknowledged all that was committed when this session began.
    pub fn has_caught_up(&self) -> bool {
        matches!(&self.state, State::Matched(stream) if stream.acked >= Some(stream.commit_end))
    }

    /// Whether the log, which starts at `start`, holds no record that the leader has deleted.
    pub fn has_leaders_start(&self, start: Offset) -> bool {
        matches!(&self.state, State::Matched(stream) if start >= stream.leader_start.unwrap_or(stream.commit_end))
    }

    pub fn halt(&self) -> Option<Halt> {
        match self.state {
            State::Halted(halt) => Some(halt),
            _ => None,
        }
    }

    pub fn channel(&self) -> Option<Channel> {
        match self.state {
            State::Offered { channel, .. } | State::Matched(Stream { channel, .. }) => {
                Some(channel)
            }
            State::Resting { .. } | State::Halted(_) => None,
        }
    }

    /// Returns the cut that the answer calls for.
    pub fn handle_answer(
        &mut self,
        answer: Answer,
        me: NodeId,
        record: &PartitionState,
        log: &dyn LogView,
    ) -> Option<DiskOp> {
        let State::Offered { channel, .. } = self.state else {
            return None;
        };
        let verdict = handshake::reconcile(answer, record.is_complete(me), record, log);
        self.state = match (&verdict, answer) {
            (Ok(None), Answer::Matched(commit_end)) => State::Matched(Stream {
                commit_end,
                channel,
                matched_at: log.extent().end,
                acked: None,
                reported_start: Offset::ZERO,
                leader_start: None,
                leader_high_watermark: Offset::ZERO,
            }),
            (Ok(_), _) => State::Resting {
                until: Duration::ZERO,
            },
            (Err(halt), _) => State::Halted(*halt),
        };
        let cut = verdict.ok().flatten();
        self.has_inherited &= cut.is_none();
        cut
    }

    /// Nothing is copied until they are durable here, as only an empty log can take them.
    pub fn handle_producers(&mut self, snapshot: Bytes) -> Option<DiskOp> {
        let State::Offered { .. } = self.state else {
            return None;
        };
        self.state = State::Resting {
            until: Duration::ZERO,
        };
        Some(DiskOp::InheritProducers(snapshot))
    }

    pub fn handle_push(&mut self, push: Push, log: &dyn LogView, context: &mut StepContext) {
        match &mut self.state {
            State::Matched(stream) if push.follows == log.extent().end => {
                stream.leader_start = Some(push.log_start);
                stream.leader_high_watermark = push.high_watermark;
                if push.follows > stream.matched_at {
                    self.backoff.succeed();
                }
                if !push.batches.is_empty() {
                    let Push {
                        follows, batches, ..
                    } = push;
                    context.actions.push(Action::Append { follows, batches });
                }
            }
            // A push never cuts and never leaves a hole: only a handshake can say what is amiss.
            _ => self.close(Some(self.epoch), context),
        }
    }

    /// Ends the session, if there is one, and tells the leader.
    pub fn close(&mut self, latest: Option<Epoch>, context: &mut StepContext) {
        if let Some(channel) = self.channel() {
            context.send(self.leader, channel, Body::Close(latest));
            self.handle_closed(context);
        }
    }

    pub fn handle_closed(&mut self, context: &StepContext) {
        self.backoff.fail(context);
        self.state = State::Resting {
            until: self.backoff.rest_until(),
        };
    }

    /// Acknowledges and commits. Returns false if a step has more to do.
    pub fn stream(&mut self, log: &dyn LogView, context: &mut StepContext) -> bool {
        let State::Matched(stream) = &mut self.state else {
            return false;
        };
        stream.step(self.leader, log, context).is_none()
    }

    /// Offers only while `disk_is_free`, so that the log is still as offered when the answer
    /// comes. Returns what it would have done to the log.
    pub fn step(
        &mut self,
        record: &PartitionState,
        log: &dyn LogView,
        disk_is_free: bool,
        illness: Option<Illness>,
        context: &mut StepContext,
    ) -> Option<DiskOp> {
        let is_ill = illness.is_some();
        let link = context.cluster.peer(self.leader).link;
        if self
            .channel()
            .is_some_and(|channel| Some(channel.link) != link)
        {
            self.state = State::Resting {
                until: Duration::ZERO,
            };
        }
        if self.offered_ill && !is_ill {
            // Only an offer tells the leader that it may lead again.
            self.offered_ill = false;
            self.close(Some(self.epoch), context);
        }
        let offer_at = match &mut self.state {
            State::Matched(stream) => return stream.step(self.leader, log, context),
            State::Halted(_) => return None,
            State::Resting { until } => *until,
            State::Offered { at, .. } => *at + context.settings.caught_up_limit(),
        };
        let (link, token) = (link?, record.token(context.me.node)?);
        if disk_is_free && context.is_due(offer_at) {
            self.sessions += 1;
            let session = SessionId::new(self.sessions);
            let channel = Channel {
                link,
                log_id: record.log_id,
                epoch: self.epoch,
                session,
            };
            let offer = Offer {
                token,
                last_epoch: log.last_epoch(),
                end: log.extent().end,
                lacks_producers: log.last_epoch().is_none()
                    && !self.has_inherited
                    && !log.knows_producers(),
                reach: record.reach_of(log),
                is_ill,
                last_deleted_epoch: log.lineage().before(log.extent().start),
            };
            self.offered_ill = is_ill;
            context.send(self.leader, channel, Body::Offer(offer));
            self.state = State::Offered {
                channel,
                at: context.now,
            };
            context.is_due(context.now + context.settings.caught_up_limit());
        }
        None
    }
}

impl Stream {
    fn step(
        &mut self,
        leader: NodeId,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Option<DiskOp> {
        let extent = log.extent();
        if self.reported_start < extent.start && self.reported_start < log.durable_start() {
            self.reported_start = log.durable_start();
            context.send(leader, self.channel, Body::Trimmed(self.reported_start));
        }
        if self.acked < Some(extent.durable_end) {
            self.acked = Some(extent.durable_end);
            context.send(leader, self.channel, Body::Ack(extent.durable_end));
        }
        let committed = self.leader_high_watermark.min(extent.end);
        if committed > extent.high_watermark {
            context.actions.push(Action::Commit(committed));
        }
        let start = self.leader_start?.min(committed);
        (start > extent.start).then_some(DiskOp::DeleteBefore(start))
    }
}
