//! The way to one worker, and the work that another thread can do in its place.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, unbounded};
use mio::{Poll, Token};
use parking_lot::{Mutex, RwLock};

use crate::node::{Connection, ConnectionId, Slot};
use crate::transport::{self, Flushed, Sender, Stream};

const WAKER: Token = Token(usize::MAX);

pub(super) enum Job {
    Step(Arc<Slot>),
    Stream(Arc<Slot>),
    Flush(Arc<Connection>),
    /// A write has failed.
    Disconnect(Arc<Connection>, io::Error),
    /// The node is done with it.
    Close(ConnectionId),
    Adopt(Arc<Connection>, Stream),
    /// The hello of an accepted connection has shown it to be this worker's.
    TakeOver(Box<transport::Receiver>),
    /// Work that was done in its place has panicked.
    Panic(Box<dyn Any + Send>),
    /// Go round the loop once.
    Wake,
    Stop,
}

pub(super) struct Mailbox {
    jobs: crossbeam_channel::Sender<Job>,
    waker: mio::Waker,
    /// The worker may be waiting for its sockets. A busy one is sent jobs with no system call.
    is_asleep: AtomicBool,
    /// When the worker began its present round, unless it is waiting.
    busy_since: Mutex<Option<Duration>>,
    senders: RwLock<HashMap<ConnectionId, Arc<Sender>>>,
}

impl Mailbox {
    pub fn new() -> io::Result<(Arc<Self>, Poll, Receiver<Job>)> {
        let (poll, (jobs, inbox)) = (Poll::new()?, unbounded());
        let mailbox = Self {
            jobs,
            waker: mio::Waker::new(poll.registry(), WAKER)?,
            is_asleep: AtomicBool::new(false),
            busy_since: Mutex::default(),
            senders: RwLock::default(),
        };
        Ok((Arc::new(mailbox), poll, inbox))
    }

    pub fn post(&self, job: Job) {
        if self.jobs.send(job).is_ok()
            && self.is_asleep.swap(false, Ordering::SeqCst)
            && let Err(error) = self.waker.wake()
        {
            tracing::error!(%error, "cannot wake a worker");
        }
    }

    /// The worker must look at its jobs once more after this, if it `may_sleep`.
    pub fn end_round(&self, may_sleep: bool) {
        self.is_asleep.store(may_sleep, Ordering::SeqCst);
        *self.busy_since.lock() = None;
    }

    pub fn begin_round(&self, now: Duration) {
        *self.busy_since.lock() = Some(now);
        self.is_asleep.store(false, Ordering::SeqCst);
    }

    pub fn busy_since(&self) -> Option<Duration> {
        *self.busy_since.lock()
    }

    pub fn add_sender(&self, id: ConnectionId, sender: Arc<Sender>) {
        self.senders.write().insert(id, sender);
    }

    pub fn remove_sender(&self, id: ConnectionId) {
        self.senders.write().remove(&id);
    }

    /// On any thread. A connection that the worker does not have yet is flushed once it does.
    pub fn flush(&self, connection: Arc<Connection>) {
        let sender = self.senders.read().get(&connection.id()).cloned();
        match sender.map_or(Ok(Flushed::Done), |sender| sender.flush()) {
            Ok(Flushed::Done) => {}
            Ok(Flushed::Again) => self.post(Job::Flush(connection)),
            Err(error) => self.post(Job::Disconnect(connection, error)),
        }
    }

    /// On any thread. It never waits for the slot's lock, as that thread may be the engine's.
    pub fn stream(&self, slot: Arc<Slot>) {
        // A caller's waker that panics stops the node, whichever thread runs it.
        match panic::catch_unwind(AssertUnwindSafe(|| slot.try_stream())) {
            Ok(true) => {}
            Ok(false) => self.post(Job::Stream(slot)),
            Err(panicked) => self.post(Job::Panic(panicked)),
        }
    }
}
