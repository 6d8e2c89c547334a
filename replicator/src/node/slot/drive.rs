//! Gives a replica its events and carries out its actions.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use parking_lot::MutexGuard;
use strandline_engine::{Error, ErrorKind};

use super::backlog::{Backlog, Delivery, batch_bytes};
use super::disk::Running;
use super::watchers::{LeaderTerm, ReplicaProgress};
use super::{Answers, Slot, State};
use crate::error::Cause;
use crate::node::{ClusterSnapshot, NodeContext, Priority, StoreRequest};
use crate::protocol::{
    Action, Body, DiskOp, Identity, LinkId, LogView, Message, NodeId, Replica, StepContext,
    SwapResult,
};
use crate::store::{StoreError, Swap};
use crate::wire::{Frame, Key, encode_state};

/// One hold of a slot's lock.
pub(super) struct StepGuard<'a> {
    node: &'a NodeContext,
    slot: &'a Arc<Slot>,
    pub state: &'a mut State,
    around: ClusterSnapshot,
    answers: Answers,
    deadline: Option<Duration>,
    append_error: Option<Error>,
}

impl StepGuard<'_> {
    /// Runs `event` and then a step, all under the slot's lock.
    pub fn run(slot: &Arc<Slot>, event: impl FnOnce(&mut StepGuard)) {
        Self::hold(slot, slot.lock(), |guard| {
            event(guard);
            guard.step();
        });
    }

    /// The same for an event of the stream. A steady replica skips the step.
    pub fn stream_or_step(
        slot: &Arc<Slot>,
        state: MutexGuard<State>,
        event: impl FnOnce(&mut StepGuard),
    ) {
        Self::hold(slot, state, |guard| {
            event(guard);
            if !guard.stream() {
                guard.step();
            }
        });
    }

    /// Streams, or else has the slot stepped later.
    pub fn stream_or_wake(slot: &Arc<Slot>, state: MutexGuard<State>) {
        Self::hold(slot, state, |guard| {
            if !guard.stream() {
                slot.wake_by_ref();
            }
        });
    }

    fn hold(slot: &Arc<Slot>, mut state: MutexGuard<State>, work: impl FnOnce(&mut StepGuard)) {
        if state.is_closed {
            return;
        }
        let mut guard = StepGuard {
            node: &slot.context,
            slot,
            state: &mut state,
            around: slot.cluster(),
            answers: Answers::default(),
            deadline: None,
            append_error: None,
        };
        work(&mut guard);
        let answers = guard.answers;
        drop(state);
        answers.give();
    }

    pub fn deliver(&mut self, from: NodeId, link: LinkId, message: Message) {
        if !matches!(message.body, Body::Push(_)) {
            return self.turn(|replica, turn| replica.handle_message(from, link, message, turn));
        }
        if self.state.backlog.bytes() > 2 * self.node.config().protocol.partition_window_bytes {
            // More than a leader's window allows. The next handshake picks up where the log ends.
            self.state.backlog = Backlog::default();
            return self.turn(Replica::handle_append_failed);
        }
        self.state.backlog.push((from, link, message));
        self.drain_backlog();
        self.state.backlog.detach_last();
    }

    pub fn drain_backlog(&mut self) {
        if self.state.backlog.awaits_room() && !self.poll_room() {
            return;
        }
        self.state.backlog.set_awaits_room(false);
        while let Some((from, link, message)) = self.next_push() {
            self.turn(|replica, turn| replica.handle_message(from, link, message, turn));
            match self.append_error.take() {
                Some(Error::Busy) => {
                    self.state.backlog.set_awaits_room(true);
                    if self.poll_room() {
                        self.slot.wake_by_ref();
                    }
                    return;
                }
                Some(error) => {
                    let (node, partition) = (self.node.id(), &self.slot.name);
                    tracing::warn!(%node, %partition, %error, "cannot append the leader's records");
                    self.turn(Replica::handle_append_failed);
                }
                None => {}
            }
            self.state.backlog.pop();
        }
    }

    /// As much of the backlog's first push as the log has space for.
    fn next_push(&mut self) -> Option<Delivery> {
        let size = self.state.backlog.next_batch_bytes()?;
        let space = match size > 0 && self.state.replica.is_matched() {
            true => self.state.poll_space(size, self.slot),
            false => Poll::Ready(usize::MAX),
        };
        match space {
            Poll::Ready(bytes) => self.state.backlog.first(bytes),
            Poll::Pending => None,
        }
    }

    /// Whether the log has room. If not, the slot is woken when it may have.
    fn poll_room(&self) -> bool {
        let waker = self.slot.waker();
        let context = &mut Context::from_waker(&waker);
        (self.state.log.as_ref()).is_none_or(|log| log.poll_room_to_copy(context).is_ready())
    }

    pub fn settle(&mut self, result: SwapResult, error: Option<StoreError>) {
        let settled = self.turn(|replica, turn| replica.handle_swapped(result, turn));
        (self.state.requests).settle(settled, error, &mut self.answers);
    }

    fn turn<T>(&mut self, play: impl FnOnce(&mut Replica, &mut StepContext) -> T) -> T {
        let State {
            replica, log, disk, ..
        } = &mut *self.state;
        let mut turn = StepContext {
            now: self.around.now(),
            me: Identity {
                disk: disk.unwrap_or(self.node.storage().disk_of_no_log()),
                ..self.node.me()
            },
            settings: &self.node.config().protocol,
            log: log.as_ref().map(|log| log as &dyn LogView),
            may_hide_log: log.is_none() && self.node.storage().has_lost_engine(),
            may_hide_copy: (replica.record()).is_some_and(|it| it.awaits_removal(self.node.id()))
                && self.node.storage().may_hide_copy(&self.slot.name),
            cluster: &self.around,
            actions: Vec::new(),
            deadline: None,
        };
        let played = play(replica, &mut turn);
        let StepContext {
            actions, deadline, ..
        } = turn;
        self.deadline = deadline;
        let record = self.state.replica.record().map(Arc::as_ref);
        self.state.hosting.route(self.slot, record);
        actions.into_iter().for_each(|action| self.act(action));
        played
    }

    /// A log whose disk has failed counts as missing, so that it is created again on another. The
    /// partition's state then remembers the copy, in case that disk comes back.
    fn drop_lost_log(&mut self) {
        if self.state.log.as_ref().is_some_and(|log| log.is_disk_out()) {
            self.turn(Replica::handle_log_lost);
            (self.state).attach(self.node.storage().log(&self.slot.name), self.slot);
        }
    }

    /// Returns whether that was all there was to do.
    fn stream(&mut self) -> bool {
        let is_done = self.state.replica.is_steady() && self.turn(Replica::stream);
        if is_done {
            self.answer(true);
            self.set_timer();
        }
        is_done
    }

    fn step(&mut self) {
        self.drop_lost_log();
        let reserving_since = self.state.space.reserving_since(self.slot);
        self.state.replica.handle_reserving(reserving_since);
        if !self.state.requests.is_empty() {
            let (slot, mut requests) = (self.slot, mem::take(&mut self.state.requests));
            let mut answers = mem::take(&mut self.answers);
            self.turn(|replica, turn| requests.propose(slot, replica, turn, &mut answers));
            (self.state.requests, self.answers) = (requests, answers);
        }
        self.finish_work();
        self.turn(Replica::step);
        // What was just started is polled to learn of its end, which may have come already.
        while self.finish_work() {
            self.turn(Replica::step);
        }
        self.finish_step();
    }

    fn finish_work(&mut self) -> bool {
        let State {
            read_ahead,
            replica,
            ..
        } = &mut *self.state;
        read_ahead.finish(self.slot, replica) | self.finish_disk_op() | self.finish_repairs()
    }

    fn finish_repairs(&mut self) -> bool {
        if self.state.repairs.is_idle() {
            return false;
        }
        let (waker, repairs) = (self.slot.waker(), &mut self.state.repairs);
        let (outcome, reads) = (repairs.poll_op(self.slot), repairs.poll_reads(&waker));
        let has_ended = outcome.is_some() || !reads.is_empty();
        if let Some(outcome) = outcome {
            self.turn(|replica, turn| replica.handle_repair_done(outcome, turn));
        }
        for (peer, batches) in reads {
            // Many partitions at once must not flood the connection. The peer will ask again.
            if !(self.around.state().links().get(&peer))
                .is_some_and(|link| link.for_pushes(self.slot.id).is_backed_up())
            {
                self.turn(|replica, turn| replica.handle_read_for_repair(peer, batches, turn));
            }
        }
        has_ended
    }

    fn finish_disk_op(&mut self) -> bool {
        let Some(running) = &mut self.state.running else {
            return false;
        };
        let Poll::Ready(result) = running.poll(&self.slot.waker()) else {
            return false;
        };
        let (partition, op) = (&self.slot.name, &running.op);
        if let Err(error) = &result
            && !matches!(op, DiskOp::Probe(_))
        {
            tracing::warn!(node = %self.node.id(), %partition, ?op, %error, "a log operation failed");
        }
        if let (DiskOp::Probe(_), Err(Error::NoSpace { .. })) = (op, &result)
            && let Some(log) = &self.state.log
            && let Some(dir) = log.roomier_dir()
        {
            // The probes go on meanwhile, and one passes once it is there.
            drop(log.move_to(dir));
        }
        if matches!(op, DiskOp::Create { .. } | DiskOp::Delete) {
            let log = self.node.storage().log(partition);
            self.state.attach(log, self.slot);
        }
        self.state.running = None;
        self.turn(|replica, turn| replica.handle_disk_done(result.is_ok(), turn));
        true
    }

    fn act(&mut self, action: Action) {
        let State {
            log,
            shares,
            waiters,
            running,
            read_ahead,
            repairs,
            replica,
            refresh_of,
            ..
        } = &mut *self.state;
        let links = self.around.state().links();
        let key = || Key::Partition(self.slot.name.clone()).to_string();
        match (action, log.as_ref()) {
            (Action::Send { to, link, message }, _) => {
                if let Some(link) = links.get(&to).filter(|current| current.id() == link) {
                    if let bytes @ 1.. = batch_bytes(&message) {
                        self.node.counters().pushed_bytes.add(bytes);
                        shares.of(link, self.slot).pushed = true;
                    }
                    let connection = link.for_message(self.slot.id, &message.body);
                    connection.send(Frame::Message(message), self.node);
                }
            }
            (Action::AwaitRoom(node), _) => {
                if let Some(link) = links.get(&node) {
                    shares.of(link, self.slot).wants_room = true;
                }
            }
            (Action::Append { follows, batches }, Some(log)) => {
                let bytes = batches.len();
                match log.try_append_copied(follows, batches) {
                    Ok(_) => self.node.counters().copied_bytes.add(bytes),
                    Err(error) => {
                        if error.kind() == ErrorKind::Storage {
                            replica.handle_disk_refused(bytes);
                        }
                        self.append_error = Some(error);
                    }
                }
            }
            (Action::Commit(offset), Some(log)) => log.raise_high_watermark(offset),
            (
                Action::AllowShedding {
                    shedding,
                    tombstones,
                },
                Some(log),
            ) => {
                log.allow_shedding(shedding, tombstones);
            }
            (Action::LimitClock(nodes), Some(log)) => {
                let clocks = self.node.clocks();
                clocks.review(self.around.state().others());
                log.limit_clock(clocks.earliest(nodes.as_deref()));
            }
            (Action::ReadAhead { follower, from }, Some(log)) => {
                read_ahead.start(self.node, log, follower, from);
            }
            (Action::Append { .. } | Action::Commit(_) | Action::LimitClock(_), None)
            | (Action::AllowShedding { .. } | Action::ReadAhead { .. }, None) => {}
            (Action::Repair(op), log) => repairs.start_op(op, log),
            (Action::ReadForRepair { peer, offsets }, log) => {
                repairs.start_read(peer, offsets, log)
            }
            (Action::StepDown, log) => {
                if let Some(log) = log {
                    waiters.release(log.extent(), &mut self.answers);
                }
                let leader = replica.record().and_then(|record| record.leader);
                let leader = leader
                    .map(|leader| leader.node)
                    .filter(|&n| n != self.node.id());
                waiters.abandon(&Cause::NotLeader { leader }, &mut self.answers);
            }
            (Action::Disk(op), log) => {
                *running = Some(Running::start(op, &self.slot.name, self.node, log));
            }
            (Action::Swap { expected, record }, _) => {
                let is_election = (record.as_ref().zip(replica.record()))
                    .is_some_and(|(new, former)| new.is_won_in_turn(former));
                let swap = match (record, expected) {
                    (Some(record), _) => Swap::put(key(), expected, encode_state(&record)),
                    (None, _) => Swap::delete(key(), expected.unwrap_or_default()),
                };
                let priority = match swap.expected {
                    None => Priority::Creation,
                    Some(_) if is_election => Priority::Election,
                    Some(_) => Priority::Change,
                };
                (self.node.driver()).request(StoreRequest::Swap(swap, priority));
            }
            (Action::Refresh, _) => {
                *refresh_of = Some(replica.version());
                self.node.driver().request(StoreRequest::Get(key()));
            }
        }
    }

    fn finish_step(&mut self) {
        let (node, slot, state) = (self.node, self.slot, &mut *self.state);
        let record = state.replica.record().map(Arc::as_ref);
        state.hosting.review(slot, record, state.log.is_some());
        let (now, settings) = (self.around.now(), &node.config().protocol);
        let serves_reads = (state.replica).serves_reads(node.id(), now, &self.around, settings);
        self.answer(serves_reads);
        let state = &mut *self.state;
        (state.publisher).announce(node, &slot.name, &state.replica, &mut self.answers.wakers);
        // A timer from when it was a replica would keep the slot in use.
        if let Some(timer) = (state.timer).take_if(|_| state.hosting.is_evictable()) {
            slot.timers().cancel(timer);
        }
        self.set_timer();
    }

    /// Settles with the connections, and answers whoever can now be answered.
    fn answer(&mut self, serves_reads: bool) {
        let state = &mut *self.state;
        state.shares.settle(state.replica.leader(), self.slot);
        let extent = state.log.as_ref().map(LogView::extent).unwrap_or_default();
        state.waiters.release(extent, &mut self.answers);
        let progress = ReplicaProgress {
            leadership: LeaderTerm::of(&state.replica),
            start: extent.start,
            high_watermark: extent.high_watermark,
        };
        (state.watchers).collect(serves_reads.then_some(progress), &mut self.answers);
    }

    /// A timer that comes too early costs one step, which is less than moving it every time.
    fn set_timer(&mut self) {
        // One that is due is left to fire, or a stream without a pause would put the step off for ever.
        let pending = self.state.timer.filter(|it| it.at > self.around.now());
        if let Some(deadline) = self.deadline
            && pending.is_none_or(|timer| deadline < timer.at)
        {
            self.state.timer = Some(self.slot.timers().set(deadline, self.slot.waker(), pending));
        }
    }
}
