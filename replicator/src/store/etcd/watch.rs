//! Watches. Each has a thread that reads etcd's stream into a short queue.
//!
//! The stream carries no heartbeat, so whenever it is silent the thread asks the same
//! member for a linearizable read. That fails if the member is frozen, gone or cut off.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::client::{Client, READ_TIMEOUT, Resend};
use super::failure::{Failure, Status};
use super::grpc::{Call, Next};
use super::keyspace::Keyspace;
use super::member::Member;
use super::wire::{self, CreateWatch, Event, WatchReply};
use crate::store::contract::{Change, StoreError, Version, Watch};

/// After this much silence the member is probed, and the thread of a dropped watch ends.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// A probe uses another connection, so it cannot see that a firewall has forgotten this one.
const RECONNECT_AFTER: Duration = Duration::from_secs(30);
/// When the queue is full the thread stops reading, and etcd keeps the rest.
const QUEUED_MESSAGES_MAX: usize = 4;

pub(super) fn start(
    client: &Client,
    keyspace: &Keyspace,
    prefix: &str,
    seen: Version,
) -> Result<Box<dyn Watch>, StoreError> {
    let range = keyspace.range(prefix);
    let stream = Stream::open(client, &range, seen)?;
    let (sender, queue) = crossbeam_channel::bounded(QUEUED_MESSAGES_MAX);
    let dropped = Arc::new(AtomicBool::new(false));
    let mut follower = Follower {
        client: client.clone(),
        keyspace: keyspace.clone(),
        range,
        seen,
        stream,
        sender,
        dropped: Arc::clone(&dropped),
    };
    thread::Builder::new()
        .name("etcd-watch".into())
        .spawn(move || {
            if let Err(error) = follower.run() {
                _ = follower.sender.send(Err(error));
            }
        })
        .map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))?;
    Ok(Box::new(EtcdWatch {
        queue,
        dropped,
        ended: None,
    }))
}

struct EtcdWatch {
    queue: Receiver<Result<Vec<Change>, StoreError>>,
    dropped: Arc<AtomicBool>,
    ended: Option<StoreError>,
}

impl Watch for EtcdWatch {
    fn next(&mut self, timeout: Duration) -> Result<Vec<Change>, StoreError> {
        let first = match self.queue.recv_timeout(timeout) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) if self.ended.is_none() => return Ok(Vec::new()),
            Err(_) => {
                let stopped = || StoreError::Unavailable("the watch has stopped".into());
                return Err(self.ended.clone().unwrap_or_else(stopped));
            }
        };
        let mut changes = Vec::new();
        let waiting = self.queue.try_iter().take(QUEUED_MESSAGES_MAX);
        for message in [first].into_iter().chain(waiting) {
            match message {
                Ok(more) => changes.extend(more),
                Err(error) => self.ended = Some(error),
            }
        }
        match &self.ended {
            Some(error) if changes.is_empty() => Err(error.clone()),
            _ => Ok(changes),
        }
    }
}

impl Drop for EtcdWatch {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::Relaxed);
    }
}

/// The thread's side of a watch.
struct Follower {
    client: Client,
    keyspace: Keyspace,
    range: Range<Vec<u8>>,
    seen: Version,
    stream: Stream,
    sender: Sender<Result<Vec<Change>, StoreError>>,
    dropped: Arc<AtomicBool>,
}

impl Follower {
    fn run(&mut self) -> Result<(), StoreError> {
        loop {
            let message = self.stream.read().map_err(|failure| self.blame(failure))?;
            if self.dropped.load(Ordering::Relaxed) {
                return Ok(());
            }
            match message {
                Some(message) => self.deliver(message)?,
                None if self.stream.call.heard().elapsed() >= RECONNECT_AFTER => {
                    self.stream = Stream::open(&self.client, &self.range, self.seen)?;
                }
                None => self.probe().map_err(|failure| self.blame(failure))?,
            }
        }
    }

    fn deliver(&mut self, message: WatchReply) -> Result<(), StoreError> {
        if message.compact_revision > 0 {
            return Err(StoreError::Compacted);
        }
        if message.is_cancelled {
            return Err(self.blame(cancellation(&message)));
        }
        let change = |Event { is_deletion, pair }| {
            let entry = (self.keyspace.entry(pair)).filter(|it| it.version > self.seen)?;
            let value = (!is_deletion).then_some(entry.value);
            Some(Change::new(entry.key, value, entry.version))
        };
        let changes: Vec<_> = message.events.into_iter().filter_map(change).collect();
        if let Some(last) = changes.last() {
            // etcd never splits a revision between messages.
            self.seen = last.version;
            // This fails only if the watch was dropped, which `run` notices next.
            _ = self.sender.send(Ok(changes));
        }
        Ok(())
    }

    fn probe(&self) -> Result<(), Failure> {
        let request = wire::Range {
            count_only: true,
            ..wire::Range::of(self.range.start.clone())
        };
        let count = |member: &Member| member.call(&request);
        let reply = self.client.ask(&self.stream.member, count);
        reply.map(drop)
    }

    fn blame(&self, failure: Failure) -> StoreError {
        StoreError::Unavailable(self.client.pass_over(&self.stream.member, &failure))
    }
}

/// One connection's messages.
struct Stream {
    member: Member,
    call: Call,
}

impl Stream {
    fn open(client: &Client, range: &Range<Vec<u8>>, seen: Version) -> Result<Self, Failure> {
        // One revision early: a compaction at exactly the start revision drops the deletions made
        // there, and some etcd releases do not report it.
        let create = CreateWatch {
            key: range.start.clone(),
            end: range.end.clone(),
            start_revision: seen.get().clamp(1, i64::MAX.unsigned_abs()),
        };
        let request = wire::Watch { create };
        client.fail_over(Resend::Harmless, READ_TIMEOUT, |member| {
            let (member, call) = (member.clone(), member.stream(&request)?);
            let mut stream = Self { member, call };
            match stream.read()? {
                Some(message) if message.is_cancelled => Err(cancellation(&message)),
                Some(message) if message.is_created => Ok(stream),
                _ => Err(Failure::Unknown("the watch was not confirmed".into())),
            }
        })
    }

    /// `None` after [`PROBE_AFTER`] of silence.
    fn read(&mut self) -> Result<Option<WatchReply>, Failure> {
        match self.call.next(Instant::now() + PROBE_AFTER)? {
            Next::Message(message) => Ok(Some(message)),
            Next::Silence => Ok(None),
            Next::End => Err(Failure::unknown("the watch was closed")),
        }
    }
}

fn cancellation(message: &WatchReply) -> Failure {
    let reason = format!("the watch was cancelled: {}", message.cancel_reason);
    // Older releases say this of an expired token too.
    let code = match reason.contains("permission denied") {
        true => Status::UNAUTHENTICATED,
        false => Status::UNKNOWN,
    };
    Status::new(code, reason).into()
}
