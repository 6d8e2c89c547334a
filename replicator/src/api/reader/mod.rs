//! Reads a partition record by record, on any node.

mod builder;
mod scan;

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::{FutureExt, Stream};
use strandline_engine::{Offset, Record};

pub use self::builder::{ReaderBuilder, Start};
use self::scan::{Chunk, Scan};
use crate::error::{Error, Result};
use crate::node::Ticket;

/// A partition's records in order, from [`Partition::reader`](super::Partition::reader).
///
/// Use it in a `for` loop, which blocks, as a `Stream`, or through [`recv`](Self::recv). It goes on
/// by itself through failovers, and past records that retention has deleted. If its reads fail
/// for 30 s it yields the error, and goes on if asked again, unless that is
/// [permanent](Error::is_permanent).
#[must_use]
pub struct Reader {
    scan: Scan,
    fetching: Option<Ticket<(Scan, Option<Chunk>)>>,
    chunk: Option<Chunk>,
    position: Offset,
    /// How many more records it may yield.
    left: u64,
    idle: IdleTimeout,
}

/// How long a reader that tails waits for a record.
struct IdleTimeout {
    max_wait: Duration,
    /// Below this there are records to read, however long that takes.
    from: Offset,
    /// Set while it waits.
    ends_at: Option<Duration>,
}

impl IdleTimeout {
    fn new(max_wait: Duration, from: Offset) -> Self {
        Self {
            max_wait,
            from,
            ends_at: None,
        }
    }

    fn deadline(&mut self, position: Offset, now: Duration) -> Duration {
        match position < self.from {
            true => Duration::MAX,
            false => *self
                .ends_at
                .get_or_insert(now.saturating_add(self.max_wait)),
        }
    }
}

impl Reader {
    fn new(scan: Scan, limit: u64) -> Self {
        Self {
            position: scan.position(),
            scan,
            fetching: None,
            chunk: None,
            left: limit,
            idle: IdleTimeout::new(Duration::MAX, Offset::ZERO),
        }
    }

    /// The next record; `None` at the end. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<Result<Record>> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// As [`recv`](Self::recv), but blocks this thread.
    pub fn recv_blocking(&mut self) -> Option<Result<Record>> {
        // Most records are in the chunk at hand, and setting up a wait costs more than reading one.
        if self.chunk.is_some()
            && let Some(ready) = self.recv().now_or_never()
        {
            return ready;
        }
        let timers = self.scan.partition().node.timers().clone();
        timers.block(|| pollster::block_on(self.recv()))
    }

    /// The [`Start::Offset`] at which another reader would go on from here. Once a reader has come
    /// to its end, that is where the log ended when it began.
    pub fn position(&self) -> Offset {
        self.position
    }

    /// How many offsets it has had to skip, as they were deleted before it could read them.
    pub fn skipped(&self) -> u64 {
        self.scan.skipped()
    }

    fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Record>>> {
        let next = ready!(self.poll_record(context));
        match &next {
            Ok(Some(record)) => {
                (self.left, self.idle.ends_at) = (self.left - 1, None);
                self.position = record.offset() + u64::from(!self.scan.is_backwards());
            }
            Err(error) if !error.is_permanent() => {}
            _ => self.left = 0,
        }
        Poll::Ready(next.transpose())
    }

    fn poll_record(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Record>>> {
        while self.left > 0 {
            if let Some(record) = self.chunk.as_mut().and_then(Chunk::next) {
                // The records after a bad one cannot be found, and to skip them would lose them.
                return Poll::Ready(Ok(Some(record.inspect_err(|_| self.left = 0)?)));
            }
            (self.chunk, self.position) = (None, self.scan.position());
            let fetching = self.fetching.get_or_insert_with(|| {
                let timers = self.scan.partition().node.timers();
                let deadline = self.idle.deadline(self.position, timers.now());
                let fetch = next_chunk(self.scan.clone(), deadline);
                Ticket::awaiting(timers, Error::Rejected, fetch).timeout(Duration::MAX)
            });
            let fetched = ready!(Pin::new(fetching).poll(context));
            self.fetching = None;
            (self.scan, self.chunk) = fetched?;
            if self.chunk.is_none() {
                break;
            }
        }
        Poll::Ready(Ok(None))
    }
}

/// `scan` and its next chunk. At the deadline it is unchanged, and has none.
async fn next_chunk(scan: Scan, deadline: Duration) -> Result<(Scan, Option<Chunk>)> {
    let mut advanced = scan.clone();
    let chunk = {
        let (fetch, timers) = (pin!(advanced.next_chunk()), scan.partition().node.timers());
        match deadline {
            Duration::MAX => Some(fetch.await?),
            _ => match select(fetch, timers.sleep_until(deadline)).await {
                Either::Left((chunk, _)) => Some(chunk?),
                Either::Right(_) => None,
            },
        }
    };
    Ok(chunk.map_or((scan, None), |chunk| (advanced, chunk)))
}

impl Stream for Reader {
    type Item = Result<Record>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_recv(context)
    }
}

/// A [`Reader`] as an iterator, which blocks. It is a type of its own so that `next` and `map` are
/// never ambiguous on a reader.
#[derive(Debug)]
pub struct Blocking<R>(R);

impl<R: std::borrow::BorrowMut<Reader>> Iterator for Blocking<R> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.borrow_mut().recv_blocking()
    }
}

impl IntoIterator for Reader {
    type Item = Result<Record>;
    type IntoIter = Blocking<Self>;

    fn into_iter(self) -> Blocking<Self> {
        Blocking(self)
    }
}

impl IntoIterator for &mut Reader {
    type Item = Result<Record>;
    type IntoIter = Blocking<Self>;

    fn into_iter(self) -> Blocking<Self> {
        Blocking(self)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Reader({} at {})",
            self.scan.partition().name(),
            self.position
        )
    }
}
