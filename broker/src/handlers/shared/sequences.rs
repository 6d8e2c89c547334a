//! Keeps a transaction's later batches behind a first that could not be verified.
//!
//! A log that may have forgotten a producer takes any first sequence. If it took the second batch,
//! it would refuse every retry of the first.

use std::collections::HashMap;

use strandline_engine::{Epoch, LogId};
use strandline_replicator::ProducerEpoch;

/// Past this many, the connection starts afresh. A producer may then have to abort.
const REFUSALS_MAX: usize = 1024;

/// A producer's writes to a log under one leader, all of which come by one connection.
pub type Stream = (LogId, Option<Epoch>, ProducerEpoch);

/// The sequence of each stream's batch that must come again before any other.
#[derive(Default)]
pub struct RefusedSequences(HashMap<Stream, i32>);

impl RefusedSequences {
    pub fn refuse(&mut self, stream: Stream, sequence: i32) {
        if self.0.len() >= REFUSALS_MAX {
            self.0.clear();
        }
        self.0.entry(stream).or_insert(sequence);
    }

    /// Whether a batch that has been verified may go to the log.
    pub fn admit(&mut self, stream: Stream, sequence: i32) -> bool {
        let is_next = self.0.get(&stream).is_none_or(|&first| sequence <= first);
        if is_next {
            self.0.remove(&stream);
        }
        is_next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_batch_waits_for_the_first_that_was_refused() {
        let stream = |epoch| (LogId::new(1), None, ProducerEpoch { id: 7, epoch });
        let mut refused = RefusedSequences::default();
        refused.refuse(stream(0), 0);
        refused.refuse(stream(0), 5);
        assert!(refused.admit(stream(1), 5));
        let admitted = [5, 9, 0, 5].map(|sequence| refused.admit(stream(0), sequence));
        assert_eq!(admitted, [false, false, true, true]);
    }
}
