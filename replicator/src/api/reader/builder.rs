//! Where a reader starts, and how it goes on.

use std::time::Duration;

use strandline_engine::{Isolation, Offset};

use super::scan::Scan;
use super::{IdleTimeout, Reader};
use crate::api::leader;
use crate::api::partition::Partition;
use crate::error::{Error, Result};
use crate::node::Ticket;
use crate::wire::Operation;

/// A place between two records. A reader yields those after it, or going backwards, those before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Before the first record that the log still has.
    Earliest,
    /// After the last record that is committed.
    Latest,
    /// Before the record at this offset. Past the log's end it is an error, unless the reader goes
    /// backwards.
    Offset(Offset),
    /// Before the first record whose timestamp is at least this, in milliseconds since the Unix epoch.
    Time(i64),
    /// Before the last so many records, or all if there are fewer.
    Last(u64),
}

impl From<Offset> for Start {
    fn from(offset: Offset) -> Self {
        Self::Offset(offset)
    }
}

/// Sets up a [`Reader`]. Await it, or call [`blocking`](Self::blocking), to have the leader fix
/// where the reader starts and ends.
///
/// Unless it [tails](Self::tail), the reader ends where the log ends at that moment. So it yields
/// every record that was acknowledged before, on whichever node.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited or `blocking` is called"]
pub struct ReaderBuilder {
    partition: Partition,
    start: Start,
    limit: u64,
    isolation: Isolation,
    tails: bool,
    max_wait: Duration,
    is_backwards: bool,
}

impl ReaderBuilder {
    pub(in crate::api) fn new(partition: Partition, start: Start) -> Self {
        Self {
            partition,
            start,
            limit: u64::MAX,
            isolation: Isolation::ReadCommitted,
            tails: false,
            max_wait: Duration::MAX,
            is_backwards: false,
        }
    }

    /// Has it wait for new records, and never end.
    pub fn tail(mut self) -> Self {
        self.tails = true;
        self
    }

    /// As [`tail`](Self::tail), but it ends once it has waited this long for a record. However
    /// short that is, it first yields what was there when it began, up to any open transaction.
    pub fn tail_for(mut self, max_wait: Duration) -> Self {
        self.max_wait = max_wait;
        self.tail()
    }

    /// Has it end after this many records.
    pub fn limit(mut self, records: u64) -> Self {
        self.limit = records;
        self
    }

    /// Has it yield the records before its start, the newest first. It cannot also tail.
    pub fn backwards(mut self) -> Self {
        self.is_backwards = true;
        self
    }

    /// [`Isolation::ReadUncommitted`] also yields the records of open and aborted transactions.
    /// Default: it waits for a transaction to end, and yields its records only if it commits.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// Blocks this thread until the reader has its start.
    pub fn blocking(self) -> Result<Reader> {
        self.into_future().blocking()
    }

    async fn open(self) -> Result<Reader> {
        if self.tails && self.is_backwards {
            return Err(Error::invalid(
                "a reader",
                "cannot both tail and go backwards",
            ));
        }
        let question = match self.start {
            Start::Time(millis) => Operation::Since(millis),
            _ => Operation::Bounds,
        };
        let deadline = leader::deadline(&self.partition.node);
        let log = leader::ask(&self.partition, question, deadline).await?;
        let backwards = |from| Scan::backwards(self.partition.clone(), self.isolation, from);
        let from = match self.start {
            Start::Earliest | Start::Time(_) => log.start,
            Start::Latest => log.end,
            Start::Offset(offset) if self.is_backwards => offset.min(log.end),
            Start::Offset(offset) if offset <= log.end => offset,
            Start::Offset(offset) => {
                let (start, end) = (log.start, log.end);
                return Err(strandline_engine::Error::OutOfRange { offset, start, end }.into());
            }
            // Markers, aborted records and compaction keep this from being a subtraction.
            Start::Last(count) => {
                let mut reader = Reader::new(backwards(log.end), count);
                while reader.recv().await.transpose()?.is_some() {}
                reader.position().max(log.start)
            }
        };
        let scan = match self.is_backwards {
            true => backwards(from),
            false => {
                let end = (!self.tails).then_some(log.end);
                Scan::forwards(self.partition, self.isolation, from, end)
            }
        };
        let readable_end = match self.isolation {
            Isolation::ReadCommitted => log.stable_end,
            Isolation::ReadUncommitted => log.end,
        };
        let idle = IdleTimeout::new(self.max_wait, readable_end);
        Ok(Reader {
            idle,
            ..Reader::new(scan, self.limit)
        })
    }
}

impl IntoFuture for ReaderBuilder {
    type Output = Result<Reader>;
    type IntoFuture = Ticket<Reader>;

    fn into_future(self) -> Ticket<Reader> {
        let timers = self.partition.node.timers().clone();
        Ticket::awaiting(&timers, Error::Rejected, self.open()).timeout(Duration::MAX)
    }
}
