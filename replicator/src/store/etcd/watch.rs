//! Watches. Each has a thread that reads etcd's stream into a short queue.
//!
//! The gateway's stream carries no heartbeat, so whenever it is silent the thread asks the same
//! member for a linearizable read. That fails if the member is frozen, gone or cut off.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde::Deserialize;
use serde_json::json;
use ureq::BodyReader;

use super::failure::{Failure, REPLY_BYTES_MAX};
use super::gateway::{Gateway, READ_TIMEOUT, Resend};
use super::keyspace::Keyspace;
use super::member::{self, Member};
use super::wire::{self, Done, KeyValue, Status, Streamed, encode};
use crate::store::contract::{Change, StoreError, Version, Watch};

/// After this much silence the member is probed, and the thread of a dropped watch ends.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// A probe uses another connection, so it cannot see that a firewall has forgotten this one.
const RECONNECT_AFTER: Duration = Duration::from_secs(30);
/// When the queue is full the thread stops reading, and etcd keeps the rest.
const QUEUED_MESSAGES_MAX: usize = 4;

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    created: bool,
    #[serde(default)]
    canceled: bool,
    #[serde(default)]
    cancel_reason: String,
    #[serde(default, deserialize_with = "wire::number")]
    compact_revision: i64,
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(default, rename = "type")]
    kind: EventKind,
    kv: KeyValue,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    #[default]
    Put,
    Delete,
}

pub(super) fn start(
    gateway: &Arc<Gateway>,
    keyspace: &Keyspace,
    prefix: &str,
    seen: Version,
) -> Result<Box<dyn Watch>, StoreError> {
    let range = keyspace.range(prefix);
    let stream = Stream::open(gateway, &range, seen)?;
    let (sender, queue) = crossbeam_channel::bounded(QUEUED_MESSAGES_MAX);
    let dropped = Arc::new(AtomicBool::new(false));
    let mut follower = Follower {
        gateway: Arc::clone(gateway),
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
    gateway: Arc<Gateway>,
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
                None if self.stream.heard.elapsed() >= RECONNECT_AFTER => {
                    self.stream = Stream::open(&self.gateway, &self.range, self.seen)?;
                }
                None => self.probe().map_err(|failure| self.blame(failure))?,
            }
        }
    }

    fn deliver(&mut self, message: Message) -> Result<(), StoreError> {
        if message.compact_revision > 0 {
            return Err(StoreError::Compacted);
        }
        if message.canceled {
            return Err(self.blame(cancellation(&message)));
        }
        let change = |Event { kind, kv }| {
            let entry = self
                .keyspace
                .entry(kv)
                .filter(|it| it.version > self.seen)?;
            let value = (kind == EventKind::Put).then_some(entry.value);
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
        let request = json!({ "key": encode(&self.range.start), "count_only": true });
        let count = |member: &Member| member.post::<Done>("kv/range", &request);
        let reply = self.gateway.ask(&self.stream.member, count);
        reply.map(drop)
    }

    fn blame(&self, failure: Failure) -> StoreError {
        StoreError::Unavailable(self.gateway.pass_over(&self.stream.member, &failure))
    }
}

/// One connection's messages, a line each.
struct Stream {
    member: Member,
    reader: BufReader<BodyReader<'static>>,
    /// Keeps part of a line across a silence.
    line: Vec<u8>,
    heard: Instant,
}

impl Stream {
    fn open(gateway: &Gateway, range: &Range<Vec<u8>>, seen: Version) -> Result<Self, Failure> {
        // One revision early: a compaction at exactly the start revision drops the deletions made
        // there, and some etcd releases do not report it.
        let start = seen.get().clamp(1, i64::MAX.unsigned_abs());
        let request = json!({ "create_request": {
            "key": encode(&range.start),
            "range_end": encode(&range.end),
            "start_revision": start.to_string(),
        }});
        gateway.fail_over(Resend::Harmless, READ_TIMEOUT, |member| {
            let body = member.stream("watch", &request, PROBE_AFTER)?;
            let mut stream = Self {
                member: member.clone(),
                reader: BufReader::new(body.into_reader()),
                line: Vec::new(),
                heard: Instant::now(),
            };
            match stream.read()? {
                Some(message) if message.canceled => Err(cancellation(&message)),
                Some(message) if message.created => Ok(stream),
                _ => Err(Failure::Unknown("the watch was not confirmed".into())),
            }
        })
    }

    /// `None` after [`PROBE_AFTER`] of silence.
    fn read(&mut self) -> Result<Option<Message>, Failure> {
        let room = REPLY_BYTES_MAX - self.line.len() as u64;
        match (&mut self.reader)
            .take(room)
            .read_until(b'\n', &mut self.line)
        {
            Err(error) if is_timeout(&error) => Ok(None),
            Err(error) => Err(Failure::Unknown(format!("the watch broke: {error}"))),
            Ok(_) if self.line.ends_with(b"\n") => {
                self.heard = Instant::now();
                match member::parse(&mem::take(&mut self.line))? {
                    Streamed::Result(message) => Ok(Some(message)),
                    Streamed::Error(status) => Err(status.into()),
                }
            }
            Ok(count) if count as u64 == room => Err(Failure::Oversized),
            Ok(_) => Err(Failure::Unknown("the watch was closed".into())),
        }
    }
}

fn cancellation(message: &Message) -> Failure {
    let reason = format!("the watch was cancelled: {}", message.cancel_reason);
    // Older releases say this of an expired token too.
    let code = match reason.contains("permission denied") {
        true => Status::UNAUTHENTICATED,
        false => Status::UNKNOWN,
    };
    Status::new(code, reason).into()
}

fn is_timeout(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(ureq::Error::Timeout(_)))
}
