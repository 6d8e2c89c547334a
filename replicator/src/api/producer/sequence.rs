//! Has the leader append each of a producer's batches once.

use std::ops::Range;
use std::time::Duration;

use strandline_engine::{BatchBuilder, ErrorKind, Offset};

use crate::api::leader;
use crate::api::partition::Partition;
use crate::error::Result;
use crate::wire::{Operation, ProducerEpoch};

/// What the next batch carries, by which a log knows a retry of it.
#[derive(Clone, Copy)]
pub struct Sequence {
    producer: ProducerEpoch,
    next: i32,
}

impl Sequence {
    pub fn new(partition: &Partition) -> Self {
        let producer = ProducerEpoch::fresh(partition.node.context().fresh_seed());
        Self { producer, next: 0 }
    }

    pub async fn append(
        &mut self,
        partition: &Partition,
        records: BatchBuilder,
        expected_end: Option<Offset>,
        deadline: Duration,
    ) -> Result<Range<Offset>> {
        let count = records.len() as u32;
        loop {
            let Self { producer, next } = *self;
            let batch = records
                .clone()
                .producer(producer.id, producer.epoch, next)
                .build()?;
            let append = Operation::Append {
                batch,
                expected_end,
            };
            let error = match leader::ask(partition, append, deadline).await {
                Ok(answer) => {
                    self.next = next.wrapping_add_unsigned(count) & i32::MAX;
                    return Ok(answer.start..answer.end);
                }
                Err(error) => error,
            };
            // An unclean election has dropped earlier batches. The log does not have this one.
            let has_gap = error.kind() == ErrorKind::OutOfSequence && next > 0;
            // A new epoch also keeps a batch that was given up from landing behind a later one.
            if has_gap || error.may_be_present() {
                let producer = producer.raised(1, || partition.node.context().fresh_seed());
                *self = Self { producer, next: 0 };
            }
            if !has_gap {
                return Err(error);
            }
        }
    }
}
