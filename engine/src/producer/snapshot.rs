//! A log's producers on their way to a replica that lacks the log's head.

use std::sync::Arc;

use bytes::Bytes;

use super::error::ProducerError;
use super::table::Table;
use crate::ids::Offset;

/// The replicator carries these bytes unread, so its own version says nothing of them.
const VERSION: u8 = 1;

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
        let encoded = postcard::to_stdvec(&(VERSION, self.offset, table));
        let mut bytes = encoded.expect("plain data always encodes");
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        Some(bytes.into())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, ProducerError> {
        let checked = (bytes.split_last_chunk())
            .filter(|(body, crc)| crc32c::crc32c(body).to_be_bytes() == **crc);
        let body = checked.and_then(|(body, _)| body.strip_prefix(&[VERSION]));
        let decoded = body.and_then(|body| postcard::from_bytes(body).ok());
        decoded
            .map(|(offset, table)| Self { offset, table })
            .filter(|this| this.table.is_sound() && this.table.end() <= this.offset)
            .ok_or(ProducerError::BadSnapshot)
    }
}
