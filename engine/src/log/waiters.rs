//! Everyone who waits for a log, and which of them can be answered.

use std::collections::VecDeque;
use std::task::Waker;

use super::ends::{Ends, LogEnd};
use super::status::{Appended, Bounds, Isolation};
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::ticket::Promise;
use crate::wake::wake_all;

const READERS_MAX: usize = 1 << 16;

/// Someone who waits for the record at `offset`.
pub(crate) struct Reader {
    pub offset: Offset,
    pub isolation: Isolation,
    pub promise: Promise<Bounds>,
}

/// The log's replicator.
pub(crate) struct Watcher {
    pub on_durable: Waker,
    /// For all other changes.
    pub on_change: Waker,
}

/// Answers that are given once the log's lock is released, since they run the callers' wakers.
#[derive(Default)]
pub(crate) struct Answers {
    appends: Vec<(Promise<Appended>, Result<Appended>)>,
    flushes: Vec<(Promise<()>, Result<()>)>,
    readers: Vec<(Promise<Bounds>, Result<Bounds>)>,
    on_durable: Option<Waker>,
    on_change: Option<Waker>,
}

impl Answers {
    pub fn give(self) {
        fn resolve<T>(answers: Vec<(Promise<T>, Result<T>)>) {
            for (promise, answer) in answers {
                promise.resolve(answer);
            }
        }
        wake_all(self.on_change.into_iter().chain(self.on_durable));
        resolve(self.appends);
        resolve(self.readers);
        resolve(self.flushes);
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    /// In the order of their ends.
    appends: VecDeque<(Appended, Promise<Appended>)>,
    flushes: Vec<(LogEnd, Promise<()>)>,
    readers: Vec<Reader>,
    /// No reader waits for a record below these: the high watermark and the last stable offset.
    readers_past: (Offset, Offset),
    watcher: Option<Watcher>,
    answers: Answers,
}

impl Waiters {
    /// A retry waits with its first try, ahead of the appends made since.
    pub fn add_append(&mut self, appended: Appended, promise: Promise<Appended>) {
        let is_earlier = |(other, _): &(Appended, _)| other.end_offset <= appended.end_offset;
        match appended.is_duplicate {
            true => (self.appends).insert(
                self.appends.partition_point(is_earlier),
                (appended, promise),
            ),
            false => self.appends.push_back((appended, promise)),
        }
    }

    pub fn add_flush(&mut self, goal: LogEnd, promise: Promise<()>) {
        self.flushes.push((goal, promise));
    }

    pub fn add_reader(&mut self, reader: Reader, bounds: Bounds) {
        if self.readers.len() == self.readers.capacity() {
            self.readers.retain(|reader| reader.promise.is_awaited());
        }
        let answer = match self.readers.len() {
            _ if reader.offset < bounds.readable_end(reader.isolation) => Ok(bounds),
            READERS_MAX.. => Err(Error::Busy),
            count => {
                if count == 0 {
                    self.readers_past = (bounds.high_watermark, bounds.last_stable);
                }
                return self.readers.push(reader);
            }
        };
        self.answers.readers.push((reader.promise, answer));
    }

    /// The caller drops the old one once the log's lock is released.
    pub fn set_watcher(&mut self, watcher: Option<Watcher>) -> Option<Watcher> {
        std::mem::replace(&mut self.watcher, watcher)
    }

    /// Gives its readers and its watcher to those of a new log.
    pub fn hand_over(&mut self, to: &mut Self) {
        (to.readers, to.readers_past) = (std::mem::take(&mut self.readers), self.readers_past);
        to.watcher = self.watcher.take();
    }

    pub fn wake_watcher(&mut self) {
        self.answers.on_change = self.watcher.as_ref().map(|it| it.on_change.clone());
    }

    pub fn announce_durable(&mut self) {
        self.answers.on_durable = self.watcher.as_ref().map(|it| it.on_durable.clone());
    }

    pub fn answer_appends(&mut self, durable_end: Offset) {
        let is_durable = |(appended, _): &mut (Appended, _)| appended.end_offset <= durable_end;
        while let Some((appended, promise)) = self.appends.pop_front_if(is_durable) {
            self.answers.appends.push((promise, Ok(appended)));
        }
    }

    pub fn answer_flushes(&mut self, ends: &Ends) {
        let is_done = |(goal, _): &mut (LogEnd, _)| {
            !ends.synced().is_before(goal) && ends.durable().bytes >= goal.bytes
        };
        for (_, promise) in self.flushes.extract_if(.., is_done) {
            self.answers.flushes.push((promise, Ok(())));
        }
    }

    pub fn answer_readers(&mut self, bounds: impl FnOnce() -> Bounds) {
        if self.readers.is_empty() {
            return;
        }
        let bounds = bounds();
        let readable = (bounds.high_watermark, bounds.last_stable);
        if std::mem::replace(&mut self.readers_past, readable) != readable {
            let is_over = |it: &mut Reader| it.offset < bounds.readable_end(it.isolation);
            for reader in self.readers.extract_if(.., is_over) {
                self.answers.readers.push((reader.promise, Ok(bounds)));
            }
        }
    }

    /// Fails the appends and the readers of a log that is offline.
    pub fn fail(&mut self, reason: &Error) {
        let appends = self.appends.drain(..);
        let appends = appends.map(|(_, promise)| (promise, Err(reason.clone().unconfirmed())));
        self.answers.appends.extend(appends);
        let readers = self.readers.drain(..);
        (self.answers.readers).extend(readers.map(|it| (it.promise, Err(reason.clone()))));
    }

    pub fn fail_flushes(&mut self, reason: &Error) {
        let flushes = self.flushes.drain(..);
        (self.answers.flushes).extend(flushes.map(|(_, promise)| (promise, Err(reason.clone()))));
    }

    pub fn take_answers(&mut self) -> Answers {
        std::mem::take(&mut self.answers)
    }
}
