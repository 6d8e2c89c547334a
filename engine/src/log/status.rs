//! What a log tells its users of itself and of their appends.

use crate::error::{Damage, Error};
use crate::ids::Offset;
use crate::log::meta::Loss;

/// A log's offsets at one moment. All ends are exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The first offset that can be read.
    pub start: Offset,
    /// The last stable offset: every transaction below it has its marker below the high
    /// watermark. It lies from the start to the high watermark.
    pub last_stable: Offset,
    /// The end of what is committed, and so of what consumers may read.
    pub high_watermark: Offset,
    /// The end of what may be acknowledged: fsynced, or in page-cache mode written.
    pub durable_end: Offset,
    /// The log end offset: where the next append goes.
    pub end: Offset,
}

impl Bounds {
    /// The end of what a consumer may read at `isolation`.
    pub fn readable_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark,
            Isolation::ReadCommitted => self.last_stable,
        }
    }
}

/// Where a batch was placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The offset just past its last record.
    pub end_offset: Offset,
    /// The log's start at the time.
    pub log_start: Offset,
    /// The timestamp that its records were given, if the log dates them itself.
    pub append_time: Option<i64>,
    /// Whether it was an idempotent producer's retry. Nothing was appended, and the offsets are
    /// those of the first try.
    pub is_duplicate: bool,
}

/// What is known to be wrong with a log.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// The durable note that acknowledged records may be missing.
    pub loss: Option<Loss>,
    /// Bad or missing bytes in data that had been synced. Unless the log is also offline, a
    /// read or the scrub found them, and everything else is still served. A restart forgets that find.
    pub damage: Option<Damage>,
    /// Why the log takes no appends, reads or cuts. [Reopening](crate::Log::reopen) or
    /// salvaging it may bring it back.
    pub offline: Option<Error>,
}

/// How far a consumer may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Up to the high watermark.
    #[default]
    ReadUncommitted,
    /// Up to the last stable offset, below which every transaction has ended.
    ReadCommitted,
}
