//! A batch on its way into a log.

use bytes::Bytes;

use super::budget::Origin;
use super::shared::Shared;
use super::tail::STAMP_BYTES;
use crate::config::BATCH_BYTES_MAX;
use crate::error::{Error, Result};
use crate::ids::{Epoch, Offset};
use crate::producer::Event;
use crate::record::StoredBatch;

/// A batch that has been checked against the log, which cannot change meanwhile.
pub(super) struct Incoming {
    pub origin: Origin,
    pub base: Offset,
    pub end: Offset,
    pub epoch: Option<Epoch>,
    pub timestamp: Option<i64>,
    pub stamp: [u8; STAMP_BYTES],
    pub bytes: Bytes,
    pub event: Option<Event>,
}

impl Incoming {
    /// A leader's batch, as it is.
    pub fn copied(shared: &Shared, batch: &StoredBatch) -> Result<Self> {
        let (header, bytes) = (batch.header(), batch.bytes().clone());
        if header.size() > BATCH_BYTES_MAX as usize {
            return Err(Error::BatchTooLarge {
                size: header.size(),
                limit: BATCH_BYTES_MAX,
            });
        }
        batch.verify()?;
        let mut stamp = [0; STAMP_BYTES];
        stamp.copy_from_slice(&bytes[..STAMP_BYTES]);
        let (base, end) = (header.base_offset(), header.end_offset());
        Ok(Self {
            origin: Origin::Leader,
            base,
            end,
            epoch: header.epoch(),
            timestamp: header.newest_timestamp(),
            stamp,
            bytes,
            event: Event::stored(batch, || shared.unix_millis()),
        })
    }
}
