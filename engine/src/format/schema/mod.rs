//! What the manifest and a producer snapshot hold, field by field. Nothing here does I/O.
//!
//! These types exist only to be stored, so the live ones can change freely. They follow the rules
//! in [`tagged`](crate::format::tagged). A field that is `None` takes no space.

pub(crate) mod v1;

use minicbor::bytes::{ByteArray, ByteVec};
use minicbor::{Decode, Encode};

use crate::format::tagged::StoredLogConfig;
use crate::ids::{DiskId, Epoch, LogId, Offset, PartitionName};

pub(crate) const MANIFEST_FILES: [&str; 2] = ["strandline.state-a", "strandline.state-b"];

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Engine {
    #[n(0)] pub disk_id: DiskId,
    #[n(1)] pub running: Option<Durability>,
    #[n(2)] pub journal_sectors: u64,
    #[n(3)] pub journal_tail: u64,
    #[n(4)] pub last_generation: u64,
    #[n(5)] pub pending_deletes: Vec<PartitionName>,
    #[n(6)] pub owner: Option<Owner>,
    #[n(7)] pub memo: Option<ByteVec>,
    #[n(8)] pub set: Option<DiskSet>,
    #[n(9)] pub moves: Option<Vec<Move>>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Move {
    #[n(0)] pub log: LogId,
    #[n(1)] pub source: DiskId,
    #[n(2)] pub target: DiskId,
    #[n(3)] pub generation: u64,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct DiskSet {
    #[n(1)] pub id: DiskId,
    #[n(2)] pub dirs: u32,
    #[n(3)] pub sequence: u64,
}

#[derive(Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
pub(crate) enum Durability {
    #[n(0)] Fsync,
    #[n(1)] PageCache,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Owner {
    /// Big-endian.
    #[n(1)] pub cluster: ByteArray<16>,
    #[n(2)] pub node: u32,
}

/// Reads only which [`Log`], [`Segment`] or [`Producer`] a value is.
#[derive(Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Identity<K> {
    #[n(0)] pub key: K,
}

/// A log with the parts that are stored apart from it, so that each is written only if it changes.
pub(crate) struct WholeLog {
    pub log: Log,
    pub epochs_and_gaps: EpochsAndGaps,
    /// Oldest first. The last is the active one.
    pub segments: Vec<Segment>,
    pub producers: Vec<Producer>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Log {
    #[n(0)] pub id: LogId,
    #[n(1)] pub name: PartitionName,
    #[n(20)] pub disk_id: Option<DiskId>,
    #[n(2)] pub config: StoredLogConfig,
    #[n(3)] pub replicated: bool,
    #[n(4)] pub generation: u64,
    #[n(5)] pub bounds: Bounds,
    #[n(6)] pub high_watermark: Offset,
    #[n(7)] pub compacted: Option<Compacted>,
    /// The offset as of which its producers are stored.
    #[n(8)] pub producers_end: Offset,
    #[n(9)] pub has_forgotten_producers: bool,
    #[n(10)] pub producers_resume_at: Option<Offset>,
    #[n(11)] pub is_truncating: bool,
    #[n(12)] pub loss: Option<Loss>,
    #[n(13)] pub quarantine: Option<Quarantine>,
    #[n(14)] pub saved_entries: Option<u32>,
    #[n(15)] pub aside_pending_from: Option<Offset>,
    #[n(16)] pub aside_files: Option<Vec<AsideFile>>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct AsideFile {
    #[n(0)] pub name: String,
    #[n(1)] pub age_ms: Option<u64>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Bounds {
    #[n(1)] pub start: Offset,
    #[n(2)] pub end: Offset,
    #[n(3)] pub last_epoch: Option<Epoch>,
    #[n(4)] pub last_deleted_epoch: Option<Epoch>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct EpochsAndGaps {
    #[n(1)] pub epoch_starts: Vec<(Epoch, Offset)>,
    #[n(2)] pub gaps: Vec<(Offset, Offset)>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Segment {
    #[n(0)] pub base: Offset,
    #[n(1)] pub len: u32,
    #[n(2)] pub index: Index,
    #[n(3)] pub time_index: TimeIndex,
    /// The greatest timestamp, and the end of the first batch that has it.
    #[n(4)] pub peak: Option<(i64, Offset)>,
    #[n(5)] pub first_written: Option<i64>,
    #[n(6)] pub last_written: Option<i64>,
    #[n(7)] pub aborts: Option<Aborts>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Index {
    #[n(1)] pub len: u32,
    #[n(2)] pub crc: u32,
    #[n(3)] pub last_position: u32,
}

#[derive(Clone, PartialEq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct TimeIndex {
    #[n(1)] pub len: u32,
    #[n(2)] pub crc: u32,
    #[n(3)] pub last_timestamp: Option<i64>,
}

/// What vouches for a `.txnindex`, and the entries that are not in it yet.
#[derive(Clone, PartialEq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Aborts {
    #[n(1)] pub entries: u32,
    #[n(2)] pub crc: u32,
    #[n(3)] pub start: Offset,
    #[n(4)] pub end: Offset,
    #[n(5)] pub pending: Vec<Abort>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Abort {
    #[n(0)] pub marker_offset: Offset,
    #[n(1)] pub producer_id: i64,
    #[n(2)] pub first_offset: Offset,
    #[n(3)] pub last_stable: Offset,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Compacted {
    #[n(1)] pub clean_to: Offset,
    #[n(2)] pub goal: Offset,
    #[n(3)] pub last_horizon: Option<i64>,
    #[n(4)] pub swaps: u64,
    /// The base and checksum of the segment that is being swapped in.
    #[n(5)] pub swapping: Option<(Offset, u32)>,
    #[n(6)] pub truncated_in_filler: Option<Offset>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Producers {
    #[n(1)] pub producers: Vec<Producer>,
    #[n(2)] pub end: Offset,
    #[n(3)] pub has_forgotten: bool,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct Producer {
    #[n(0)] pub id: i64,
    #[n(1)] pub epoch: i16,
    #[n(2)] pub saw_epoch_begin: bool,
    #[n(3)] pub batches: Vec<ProducerBatch>,
    #[n(4)] pub coordinator_epoch: Option<i32>,
    #[n(5)] pub transaction_start: Option<Offset>,
    #[n(6)] pub end: Offset,
    #[n(7)] pub last_seen: i64,
    #[n(8)] pub later_timestamp: Option<i64>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct ProducerBatch {
    #[n(0)] pub base: Offset,
    #[n(1)] pub offset_count: u32,
    #[n(2)] pub sequence: i32,
    #[n(3)] pub append_time: Option<i64>,
}

/// What a leader sends to a replica that begins at `offset`.
#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) struct ProducerSnapshot {
    #[n(1)] pub offset: Offset,
    #[n(2)] pub producers: Producers,
}

#[derive(Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
pub(crate) enum Loss {
    #[n(0)] Torn,
    #[n(1)] Worse,
}

#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub(crate) enum Quarantine {
    #[n(0)] Journal { #[n(1)] position: u64 },
    #[n(1)] ManifestLost,
    #[n(2)] Adoption { #[n(1)] segment: Offset, #[n(2)] position: u64 },
}
