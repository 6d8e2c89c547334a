//! Reads several partitions within one limit, and leaves what is cold to a reader thread.

use std::collections::VecDeque;
use std::iter;

use strandline_engine::{Log, Offset, Records};

use super::{Terms, Want};
use crate::error::Result;
use crate::node::Node;

/// One result for each of `wants`, in their order.
pub(super) async fn read(
    node: &Node,
    wants: VecDeque<Want>,
    max_bytes: usize,
    terms: Terms,
) -> Vec<Result<Records>> {
    let mut reading = Reading {
        wants,
        terms,
        room: max_bytes,
        has_records: false,
    };
    let mut results: Vec<_> = iter::from_fn(|| reading.next(ColdReads::Skip)).collect();
    let left = reading.wants.len();
    if left > 0 {
        let rest = move || Vec::from_iter(iter::from_fn(|| reading.next(ColdReads::WaitForDisk)));
        match node.context().read_aside(rest).await {
            Ok(rest) => results.extend(rest),
            Err(error) => results.extend(iter::repeat_n(Err(error), left)),
        }
    }
    results
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ColdReads {
    Skip,
    WaitForDisk,
}

struct Reading {
    wants: VecDeque<Want>,
    terms: Terms,
    room: usize,
    has_records: bool,
}

impl Reading {
    /// The next partition's result, unless there is none or it takes more cold_reads.
    fn next(&mut self, cold_reads: ColdReads) -> Option<Result<Records>> {
        let want = self.wants.front()?;
        let (from, max_bytes) = (want.from, want.max_bytes.min(self.room));
        let result = match want.partition.log_to_read(from, self.terms.isolation) {
            Ok(log) => {
                let bounds = log.bounds();
                let readable = bounds.start..bounds.readable_end(self.terms.isolation);
                let is_cold = || !log.is_warm_isolated(from, self.terms.isolation);
                match readable.contains(&from) {
                    true if self.has_records && max_bytes == 0 => Ok(Records::empty(from, bounds)),
                    true if cold_reads == ColdReads::Skip && is_cold() => return None,
                    _ => self.read(&log, from, max_bytes),
                }
            }
            Err(error) => Err(error),
        };
        self.wants.pop_front();
        Some(result)
    }

    fn read(&mut self, log: &Log, from: Offset, max_bytes: usize) -> Result<Records> {
        let records = match self.terms.skips_empty {
            true => log.read_skipping_empty(from, max_bytes, self.terms.isolation)?,
            false => log.read_isolated(from, max_bytes, self.terms.isolation)?,
        };
        let len = records.bytes().len();
        if len > max_bytes && self.has_records {
            // Every later partition would likewise read a batch, only to find that it does not fit.
            if len > self.room {
                self.room = 0;
            }
            return Ok(Records::empty(from, records.bounds()));
        }
        self.room = self.room.saturating_sub(len);
        self.has_records |= len > 0;
        Ok(records)
    }
}
