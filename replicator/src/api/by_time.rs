//! Finding offsets by time.

use strandline_engine::{Log, TimedOffset};

use super::partition::Partition;
use crate::error::{Error, Result};
use crate::node::Ticket;

type Found = Option<TimedOffset>;

/// A search that may wait for the disk is left to a reader thread.
pub(super) fn search(
    partition: &Partition,
    search: impl FnOnce(&Log) -> Result<Found> + Send + 'static,
) -> Ticket<Found> {
    let log = (partition.leading(&partition.slot().lock())).map(|(_, _, log)| log.reader());
    let node = partition.node.clone();
    Ticket::awaiting(partition.node.timers(), Error::Rejected, async move {
        let log = log?;
        match log.is_warm(log.bounds().start) {
            true => search(&log),
            false => node.context().read_aside(move || search(&log)).await?,
        }
    })
}
