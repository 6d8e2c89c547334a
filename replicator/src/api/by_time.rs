//! Finding offsets by time.

use strandline_engine::{Isolation, Log, TimedOffset};

use super::partition::Partition;
use crate::error::{Error, Result};
use crate::node::Ticket;

type Found = Option<TimedOffset>;

/// Only the leader answers these. A search that may wait for the disk is left to a reader thread.
impl Partition {
    /// The first record that can be read at `isolation` whose timestamp is at least `millis`.
    /// In place of `None`, a new leader may fail as in [`latest_offset`](Self::latest_offset).
    pub fn offset_at_time(&self, millis: i64, isolation: Isolation) -> Ticket<Found> {
        // Asked first: if the leader had caught up by then, finding nothing is the truth.
        let latest = self.latest_offset(isolation);
        self.search(move |log| match log.offset_at_time(millis, isolation)? {
            None => latest.map(|_| None),
            found => Ok(found),
        })
    }

    /// The first record with the greatest timestamp, of those that can be read at `isolation`.
    /// A new leader may fail as in [`latest_offset`](Self::latest_offset).
    pub fn max_timestamp(&self, isolation: Isolation) -> Ticket<Found> {
        match self.latest_offset(isolation) {
            Ok(_) => self.search(move |log| Ok(log.max_timestamp(isolation)?)),
            Err(error) => Ticket::ready(self.node.timers(), Err(error)),
        }
    }

    fn search(&self, search: impl FnOnce(&Log) -> Result<Found> + Send + 'static) -> Ticket<Found> {
        let log = (self.leading(&self.slot().lock())).map(|(_, _, log)| log.reader());
        let node = self.node.clone();
        Ticket::awaiting(self.node.timers(), Error::Rejected, async move {
            let log = log?;
            match log.is_warm(log.bounds().start) {
                true => search(&log),
                false => node.context().read_aside(move || search(&log)).await?,
            }
        })
    }
}
