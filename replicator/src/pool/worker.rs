//! A pool thread: steps its share of the partitions and serves its share of the sockets.
//!
//! A frame is handled on the thread that read it, and writes wait for the end of the round, so
//! that what many partitions have to say leaves in one system call.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::Receiver;
use mio::{Events, Poll, Token};

use super::dispatch::{Dispatch, Job, Mailbox};
use crate::node::{Driver, Link, Node};
use crate::transport::{Connection, Listener, Refusals, Security, Stream};

pub(super) const LISTENER: Token = Token(usize::MAX - 1);
/// How many jobs are run before the sockets have their turn.
const JOBS_PER_ROUND: usize = 512;

pub(super) struct Worker {
    pub index: usize,
    pub node: Arc<Node>,
    pub dispatch: Arc<Dispatch>,
    pub security: Arc<Security>,
    pub refusals: Arc<Refusals>,
    pub poll: Poll,
    pub jobs: Receiver<Job>,
    /// The first worker has it, and also keeps the node's time.
    pub listener: Option<Listener>,
}

type Connections = BTreeMap<Token, Connection>;

fn token(link: &Link) -> Token {
    Token(link.id.get() as usize)
}

impl Worker {
    pub fn run(mut self) {
        let mut events = Events::with_capacity(256);
        let mut connections = Connections::new();
        let mut may_accept = false;
        while self.run_jobs(&mut connections).is_continue() {
            self.serve(&mut connections, Connection::write);

            let next_alarm = self.listener.as_ref().map(|_| self.node.advance());
            let timeout = match connections.values().any(Connection::is_busy) {
                true => Some(Duration::ZERO),
                false => next_alarm.map(|at| at.saturating_sub(self.dispatch.now())),
            };
            self.wait(&mut events, timeout);

            for event in &events {
                match connections.get_mut(&event.token()) {
                    Some(connection) => connection.note(event),
                    None => may_accept |= event.token() == LISTENER,
                }
            }
            may_accept = may_accept && self.accept();
            self.serve(&mut connections, |connection| connection.read(&self.node));
        }
    }

    fn wait(&mut self, events: &mut Events, timeout: Option<Duration>) {
        let Mailbox {
            is_asleep,
            busy_since,
            ..
        } = &self.dispatch.mailboxes[self.index];
        is_asleep.store(timeout != Some(Duration::ZERO), Ordering::SeqCst);
        let timeout = if self.jobs.is_empty() {
            timeout
        } else {
            Some(Duration::ZERO)
        };
        *busy_since.lock() = None;
        let polled = self.poll.poll(events, timeout);
        *busy_since.lock() = Some(self.dispatch.now());
        is_asleep.store(false, Ordering::SeqCst);
        if let Some(error) = polled
            .err()
            .filter(|error| error.kind() != ErrorKind::Interrupted)
        {
            tracing::error!(%error, "cannot wait for the peers' sockets");
        }
    }

    fn run_jobs(&self, connections: &mut Connections) -> ControlFlow<()> {
        for job in self.jobs.try_iter().take(JOBS_PER_ROUND) {
            match job {
                Job::Step(slot) => slot.step(),
                Job::Flush(link) => {
                    if let Some(connection) = connections.get_mut(&token(&link)) {
                        connection.wants_flush = true;
                    }
                }
                Job::Adopt(link, stream) => self.adopt(link, stream, connections),
                Job::Nudge => {}
                Job::Stop => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }

    fn adopt(&self, link: Arc<Link>, stream: Stream, connections: &mut Connections) {
        match Connection::new(
            link.clone(),
            stream,
            &self.security,
            self.poll.registry(),
            token(&link),
        ) {
            Ok(connection) => drop(connections.insert(token(&link), connection)),
            Err(error) => self.node.peers().disconnect(&link, error),
        }
    }

    fn serve(&self, connections: &mut Connections, io: impl Fn(&mut Connection) -> io::Result<()>) {
        connections.retain(|_, connection| {
            if let Err(error) = io(connection) {
                let (node, now) = (self.node.id(), self.dispatch.now());
                self.refusals.note(node, connection.remote, &error, now);
                self.node.peers().disconnect(&connection.link, error);
            }
            !connection.link.is_closed()
        });
    }

    /// Says whether connections may be left waiting, to be tried again next round.
    fn accept(&self) -> bool {
        for _ in 0..JOBS_PER_ROUND {
            match self.listener.as_ref().map(Listener::accept) {
                Some(Ok(stream)) => {
                    let link = self.node.peers().accept();
                    self.dispatch.post(link.id.get(), Job::Adopt(link, stream));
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
