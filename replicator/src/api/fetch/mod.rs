//! Long polls: one wait over many partitions.

mod poller;
mod reading;
mod watch_set;
mod woken;

use std::sync::Arc;
use std::time::Duration;

use strandline_engine::{Isolation, Offset, Records};

use self::poller::Poller;
pub use self::watch_set::WatchSet;
use super::partition::Partition;
use crate::error::{Error, Result};
use crate::node::{DEFAULT_TIMEOUT, Node, Ticket};

/// What to read, and how long to wait for it. See [`Replicator::fetch`](super::Replicator::fetch).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Fetch {
    wants: Vec<Want>,
    terms: Terms,
}

/// One partition of a fetch.
#[derive(Clone, Debug)]
struct Want {
    partition: Partition,
    from: Offset,
    max_bytes: usize,
}

/// What holds for a fetch as a whole.
#[derive(Clone, Copy, Debug)]
struct Terms {
    isolation: Isolation,
    skips_empty: bool,
    min_bytes: usize,
    max_bytes: usize,
    max_wait: Duration,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            isolation: Isolation::default(),
            skips_empty: false,
            min_bytes: 1,
            max_bytes: 50 << 20,
            max_wait: Duration::ZERO,
        }
    }
}

impl Fetch {
    /// A fetch of no partition, which does not wait.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a partition, to be read from the batch that holds `from`, for up to `max_bytes`.
    /// A handle from [`Partition::in_epoch`] keeps its fence.
    pub fn partition(mut self, partition: &Partition, from: Offset, max_bytes: usize) -> Self {
        self.wants.push(Want {
            partition: partition.clone(),
            from,
            max_bytes,
        });
        self
    }

    /// How far to read. Default: to the high watermark.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.terms.isolation = isolation;
        self
    }

    /// Whether to read as [`Log::read_skipping_empty`](strandline_engine::Log::read_skipping_empty)
    /// does, as a front-end for Kafka's clients should. Empty batches then end no wait. Default: no.
    pub fn skip_empty_batches(mut self, skips: bool) -> Self {
        self.terms.skips_empty = skips;
        self
    }

    /// How many bytes, over all partitions, end the wait. Default: 1.
    pub fn min_bytes(mut self, bytes: usize) -> Self {
        self.terms.min_bytes = bytes;
        self
    }

    /// The most to return over all partitions. Default: 50 MiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.terms.max_bytes = bytes;
        self
    }

    /// How long to wait for [`min_bytes`](Self::min_bytes). Default: not at all.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.terms.max_wait = wait;
        self
    }

    pub(super) fn start(self, node: &Arc<Node>) -> Ticket<Vec<Result<Records>>> {
        let Self { wants, terms } = self;
        let timers = node.timers();
        let deadline = timers.now().saturating_add(terms.max_wait);
        let mut poller = Poller::new(node);
        for (key, want) in (0..).zip(wants) {
            poller.insert(key, want);
        }
        let poll = async move {
            let found = poller.poll(terms, deadline).await;
            Ok(found.into_iter().map(|(_, result)| result).collect())
        };
        Ticket::awaiting(timers, Error::Rejected, poll)
            .timeout(terms.max_wait.saturating_add(DEFAULT_TIMEOUT))
    }
}
