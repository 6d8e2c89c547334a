//! A pool thread, which serves one shard: its partitions, its timers and its connections.
//!
//! A frame is handled on the thread that read it. The work is corked, so that what many partitions
//! have to say leaves in one system call, and what they append shares one round of the journal.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::panic;
use std::sync::Arc;
use std::time::Duration;

use mio::{Events, Poll, Token};
use strandline_engine::cork;

use super::dispatch::Dispatch;
use super::mailbox::{Job, Mailbox};
use crate::node::{Connection, ConnectionId, Driver, Node};
use crate::transport::{Listener, Receiver, Refusals, Security};

pub(super) const LISTENER: Token = Token(usize::MAX - 1);
/// How many jobs are run before the sockets have their turn.
const JOBS_PER_ROUND: usize = 512;

pub(super) struct Worker {
    pub shard: usize,
    pub node: Arc<Node>,
    pub dispatch: Arc<Dispatch>,
    pub security: Arc<Security>,
    pub refusals: Arc<Refusals>,
    pub poll: Poll,
    pub jobs: crossbeam_channel::Receiver<Job>,
    /// The first worker has it.
    pub listener: Option<Listener>,
    pub receivers: BTreeMap<Token, Receiver>,
}

fn token(id: ConnectionId) -> Token {
    Token(id.0 as usize)
}

impl Worker {
    pub fn run(mut self) {
        let (mut events, mut may_accept) = (Events::with_capacity(256), false);
        while let ControlFlow::Continue(next_timer) = cork::hold(|| self.do_what_is_due()) {
            let timeout = match self.receivers.values().any(Receiver::is_busy) {
                true => Duration::ZERO,
                false => next_timer.saturating_sub(self.dispatch.now()),
            };
            self.wait(&mut events, timeout);

            for event in &events {
                match self.receivers.get_mut(&event.token()) {
                    Some(receiver) => receiver.note(event),
                    None => may_accept |= event.token() == LISTENER,
                }
            }
            may_accept = may_accept && self.accept();
            cork::hold(|| self.receive());
        }
    }

    fn mailbox(&self) -> &Arc<Mailbox> {
        self.dispatch.mailbox(self.shard)
    }

    /// Returns when the next timer is due.
    fn do_what_is_due(&mut self) -> ControlFlow<(), Duration> {
        for _ in 0..JOBS_PER_ROUND {
            let Ok(job) = self.jobs.try_recv() else {
                break;
            };
            self.run_job(job)?;
        }
        ControlFlow::Continue(self.node.advance(self.shard))
    }

    fn run_job(&mut self, job: Job) -> ControlFlow<()> {
        match job {
            Job::Step(slot) => slot.step(),
            Job::Stream(slot) => slot.stream(),
            Job::Flush(connection) => self.flush(connection),
            Job::Disconnect(connection, error) => self.disconnect(&connection, error),
            Job::Close(id) => drop(self.remove(id)),
            Job::Adopt(connection, stream) => {
                match Receiver::new(connection.clone(), stream, &self.security) {
                    Ok(receiver) => self.add(receiver),
                    Err(error) => self.disconnect(&connection, error),
                }
            }
            Job::TakeOver(receiver) => self.add(*receiver),
            Job::Panic(panicked) => panic::resume_unwind(panicked),
            Job::Wake => {}
            Job::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn wait(&mut self, events: &mut Events, timeout: Duration) {
        self.mailbox().end_round(!timeout.is_zero());
        let timeout = match self.jobs.is_empty() {
            true => timeout,
            false => Duration::ZERO,
        };
        let polled = self.poll.poll(events, Some(timeout));
        self.mailbox().begin_round(self.dispatch.now());
        if let Some(error) = polled
            .err()
            .filter(|it| it.kind() != ErrorKind::Interrupted)
        {
            tracing::error!(%error, "cannot wait for the peers' sockets");
        }
    }

    fn receive(&mut self) {
        let busy = self.receivers.iter().filter(|(_, it)| it.is_busy());
        for token in Vec::from_iter(busy.map(|(&token, _)| token)) {
            let Some(receiver) = self.receivers.get_mut(&token) else {
                continue;
            };
            let (read, connection) = (receiver.read(&self.node), receiver.connection().clone());
            let wants_flush = receiver.take_wants_flush();
            let owner = self.dispatch.mailbox(connection.shard()).clone();
            if let Err(error) = read {
                self.disconnect(&connection, error);
            } else if connection.is_closed() {
                self.remove(connection.id());
            } else if !Arc::ptr_eq(&owner, self.mailbox()) {
                let receiver = self.remove(connection.id()).map(Box::new);
                receiver
                    .into_iter()
                    .for_each(|it| owner.post(Job::TakeOver(it)));
            } else if wants_flush {
                self.flush(connection);
            }
        }
    }

    fn flush(&self, connection: Arc<Connection>) {
        let mailbox = self.mailbox().clone();
        cork::defer(move || mailbox.flush(connection));
    }

    /// The socket's first event says that it is writable, and so brings a flush.
    fn add(&mut self, receiver: Receiver) {
        let connection = receiver.connection().clone();
        if connection.is_closed() {
            return;
        }
        if let Err(error) = receiver.register(self.poll.registry(), token(connection.id())) {
            return self.disconnect(&connection, error);
        }
        (self.mailbox()).add_sender(connection.id(), receiver.sender().clone());
        self.receivers.insert(token(connection.id()), receiver);
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Receiver> {
        let receiver = self.receivers.remove(&token(id))?;
        self.mailbox().remove_sender(id);
        // If this fails, the socket's events are passed over.
        let _ = receiver.deregister(self.poll.registry());
        Some(receiver)
    }

    fn disconnect(&mut self, connection: &Connection, error: io::Error) {
        if let Some(receiver) = self.remove(connection.id()) {
            let (node, now) = (self.node.id(), self.dispatch.now());
            self.refusals.note(node, receiver.remote(), &error, now);
        }
        self.node.peers().disconnect(connection, error);
    }

    /// Says whether connections may be left waiting, to be tried again next round.
    fn accept(&self) -> bool {
        for _ in 0..JOBS_PER_ROUND {
            match self.listener.as_ref().map(Listener::accept) {
                Some(Ok(stream)) => {
                    let connection = self.node.peers().accept();
                    self.mailbox().post(Job::Adopt(connection, stream));
                }
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                    tracing::debug!(%error, "cannot accept a peer's connection");
                    return true;
                }
                _ => return false,
            }
        }
        true
    }
}

/// Closes the sockets, which the mailbox would keep open for as long as any handle lives.
impl Drop for Worker {
    fn drop(&mut self) {
        for receiver in self.receivers.values() {
            self.mailbox().remove_sender(receiver.connection().id());
        }
    }
}
