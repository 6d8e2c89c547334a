//! Fetches a reader's batches, from this node's replica if it can and otherwise from the leader.

use std::collections::VecDeque;
use std::ops::Range;

use strandline_engine::{BatchError, Batches, Isolation, Offset, Record, StoredBatch};

use crate::api::leader;
use crate::api::partition::Partition;
use crate::error::{Cause, Result};
use crate::wire::{Answer, Operation};

/// Going backwards, the next fetch reaches twice as far if this one has found less than this.
const WIDEN_BELOW_BYTES: usize = 256 << 10;
const SPAN_MAX: u64 = 1 << 32;

#[derive(Clone)]
pub(super) struct Scan {
    partition: Partition,
    isolation: Isolation,
    position: Offset,
    direction: Direction,
    skipped: u64,
}

#[derive(Clone, Copy)]
enum Direction {
    /// To this end, or for good.
    Forwards(Option<Offset>),
    /// A log can only be read forwards, so it fetches from `span` offsets before its position.
    Backwards { span: u64, log_start: Offset },
}

impl Scan {
    pub fn forwards(
        partition: Partition,
        isolation: Isolation,
        from: Offset,
        end: Option<Offset>,
    ) -> Self {
        Self {
            partition,
            isolation,
            position: from,
            direction: Direction::Forwards(end),
            skipped: 0,
        }
    }

    pub fn backwards(partition: Partition, isolation: Isolation, from: Offset) -> Self {
        let (span, log_start) = (16, Offset::ZERO);
        Self {
            direction: Direction::Backwards { span, log_start },
            ..Self::forwards(partition, isolation, from, None)
        }
    }

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Where the chunks so far end.
    pub fn position(&self) -> Offset {
        self.position
    }

    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    pub fn is_backwards(&self) -> bool {
        matches!(self.direction, Direction::Backwards { .. })
    }

    /// `None` at the end. A chunk may hold no record.
    pub async fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        match self.direction {
            Direction::Forwards(end) => self.next(end).await,
            Direction::Backwards { span, log_start } => self.previous(span, log_start).await,
        }
    }

    async fn next(&mut self, end: Option<Offset>) -> Result<Option<Chunk>> {
        let limit = end.unwrap_or(Offset::MAX);
        if self.position >= limit {
            return Ok(None);
        }
        let found = self.fetch(self.position, end.is_none()).await?;
        let offsets = found.start.min(limit)..found.end.min(limit);
        self.skipped += offsets.start.saturating_since(self.position);
        self.position = offsets.end;
        Chunk::new(&found, offsets, false).map(Some)
    }

    async fn previous(&mut self, mut span: u64, mut log_start: Offset) -> Result<Option<Chunk>> {
        while log_start < self.position {
            let from = self.position.saturating_sub(span).max(log_start);
            let found = self.fetch(from, false).await?;
            if found.start > from {
                log_start = found.start;
            } else if found.end < self.position {
                span = (span / 2).clamp(1, self.position - found.end);
            } else {
                let chunk = Chunk::new(&found, from..self.position, true)?;
                if chunk.bytes() < WIDEN_BELOW_BYTES {
                    span = (span * 2).min(SPAN_MAX);
                }
                (self.position, self.direction) = (from, Direction::Backwards { span, log_start });
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Waits until it gets past `from`. Only a reader that `tails` expects that to take long.
    async fn fetch(&self, from: Offset, tails: bool) -> Result<Answer> {
        let (partition, node) = (&self.partition, &self.partition.node);
        let is_read_committed = self.isolation == Isolation::ReadCommitted;
        let local_wait = match tails {
            true => node.config().protocol.lag_limit / 2,
            false => node.config().tick_interval(),
        };
        let give_up_at = leader::deadline(node);
        loop {
            let found = match leader::fetch(partition, from, self.isolation, local_wait).await {
                Ok(found) if tails || found.end > from => found,
                // Only the leader's failure counts.
                _ => {
                    let fetch = Operation::Fetch {
                        from,
                        is_read_committed,
                    };
                    leader::ask(partition, fetch, leader::deadline(node)).await?
                }
            };
            if found.end > from {
                return Ok(found);
            }
            if !tails && node.context().now() >= give_up_at {
                return Err(Cause::TimedOut.into());
            }
        }
    }
}

/// The records of one fetch. It decodes a batch at a time, as that can be far larger than its bytes.
pub(super) struct Chunk {
    batches: VecDeque<StoredBatch>,
    offsets: Range<Offset>,
    is_backwards: bool,
    records: Box<dyn Iterator<Item = Result<Record, BatchError>> + Send>,
}

impl Chunk {
    fn new(found: &Answer, offsets: Range<Offset>, is_backwards: bool) -> Result<Self> {
        let mut batches = Batches::new(found.bytes.clone()).collect::<Result<VecDeque<_>, _>>()?;
        batches.retain(|batch| batch.header().base_offset() < offsets.end);
        Ok(Self {
            batches,
            offsets,
            is_backwards,
            records: Box::new(std::iter::empty()),
        })
    }

    fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.bytes().len()).sum()
    }

    pub fn next(&mut self) -> Option<Result<Record, BatchError>> {
        loop {
            if let Some(record) = self.records.next() {
                return Some(record);
            }
            let batch = match self.is_backwards {
                true => self.batches.pop_back()?,
                false => self.batches.pop_front()?,
            };
            let offsets = self.offsets.clone();
            let wanted = (batch.records()).filter(move |it| {
                it.as_ref()
                    .map_or(true, |it| offsets.contains(&it.offset()))
            });
            self.records = match self.is_backwards {
                true => Box::new(Vec::from_iter(wanted).into_iter().rev()),
                false => Box::new(wanted),
            };
        }
    }
}
