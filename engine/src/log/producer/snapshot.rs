//! A log's producers on their way to a replica that lacks the log's head.

use std::sync::Arc;

use bytes::Bytes;

use super::error::ProducerError;
use super::table::Table;
use crate::format::schema::ProducerSnapshot;
use crate::format::tagged;
use crate::ids::Offset;

/// The replicator carries these bytes unread, so its own version says nothing of them.
const VERSION: u8 = 2;

pub(crate) struct Snapshot {
    pub(super) offset: Offset,
    pub(super) table: Arc<Table>,
}

impl Snapshot {
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// What was so at the offset, between a version and a checksum; `None` if that is nothing.
    pub fn encode(self) -> Option<Bytes> {
        let mut table = Arc::unwrap_or_clone(self.table);
        table.rewind(self.offset);
        if table.is_empty() {
            return None;
        }
        let (offset, producers) = (self.offset, (&table).into());
        let mut bytes = vec![VERSION];
        tagged::encode_into(&ProducerSnapshot { offset, producers }, &mut bytes);
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        Some(bytes.into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, ProducerError> {
        let checked = (bytes.split_last_chunk())
            .filter(|(body, crc)| crc32c::crc32c(body).to_be_bytes() == **crc);
        let body = checked.and_then(|(body, _)| body.strip_prefix(&[VERSION]));
        let decoded = body.and_then(|body| tagged::decode(body).ok());
        decoded
            .map(|ProducerSnapshot { offset, producers }| Self {
                offset,
                table: Arc::new(producers.into()),
            })
            .filter(|this| this.table.is_sound() && this.table.end() <= this.offset)
            .ok_or(ProducerError::BadSnapshot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::schema::{Producer, Producers};

    fn with_transactions_at(starts: [u64; 2]) -> Result<Snapshot, ProducerError> {
        let end = Offset::new(9);
        let producers = (1..).zip(starts).map(|(id, start)| Producer {
            id,
            epoch: 0,
            saw_epoch_begin: false,
            batches: Vec::new(),
            coordinator_epoch: None,
            transaction_start: Some(Offset::new(start)),
            end,
            last_seen: 0,
            later_timestamp: None,
        });
        let producers = Producers {
            producers: producers.collect(),
            end,
            has_forgotten: false,
        };
        let (offset, table) = (end, Arc::new(producers.into()));
        Snapshot::decode(&Snapshot { offset, table }.encode().unwrap())
    }

    /// Ending one of them left a state that the next open refused.
    #[test]
    fn transactions_that_begin_at_one_offset_are_refused() {
        assert!(with_transactions_at([3, 4]).is_ok());
        assert!(with_transactions_at([3, 3]).is_err());
    }
}
