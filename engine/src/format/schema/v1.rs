//! Reads the manifest of format version 1, which is never written.
//!
//! It is in postcard, which stores neither names nor lengths of fields. So these types are frozen,
//! down to the order of their fields and variants.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::LogConfig;
use crate::format::tagged::LogConfigV1;
use crate::ids::{DiskId, Epoch, LogId, Offset, PartitionName};

/// The engine and its logs, as the changes in `body` leave them.
pub(crate) fn migrate(mut body: &[u8]) -> Option<(super::Engine, Vec<super::WholeLog>)> {
    let (mut engine, mut logs) = (None, BTreeMap::new());
    while !body.is_empty() {
        let change;
        (change, body) = postcard::take_from_bytes(body).ok()?;
        match change {
            Change::Engine(latest) => engine = Some(latest),
            Change::Log(log) => drop(logs.insert(log.id, log)),
            Change::Removed(id) => drop(logs.remove(&id)),
        }
    }
    let logs = logs.into_values().map(|log| (*log).into());
    Some((engine?.into(), logs.collect()))
}

#[derive(Deserialize)]
enum Change {
    Engine(Engine),
    Log(Box<Log>),
    Removed(LogId),
}

#[derive(Deserialize)]
struct Engine {
    disk_id: DiskId,
    running: Option<Durability>,
    journal_sectors: u64,
    journal_tail: u64,
    last_generation: u64,
    pending_deletes: Vec<PartitionName>,
}

#[derive(Deserialize)]
enum Durability {
    Fsync,
    PageCache,
}

#[derive(Deserialize)]
struct Log {
    id: LogId,
    name: PartitionName,
    config: LogConfigV1,
    replicated: bool,
    generation: u64,
    start: Offset,
    end: Offset,
    last_epoch: Option<Epoch>,
    epoch_starts: Vec<(Epoch, Offset)>,
    gaps: Vec<(Offset, Offset)>,
    high_watermark: Offset,
    sealed: Vec<Segment>,
    active: Segment,
    clean_to: Offset,
    compaction_goal: Offset,
    last_horizon: Option<i64>,
    swaps: u64,
    swapping: Option<(Offset, u32)>,
    truncated_in_filler: Option<Offset>,
    producers: Vec<Producer>,
    /// The producers say the same.
    _transaction_starts: Vec<Offset>,
    producers_end: Offset,
    has_forgotten_producers: bool,
    producers_resume_at: Option<Offset>,
    is_truncating: bool,
    loss: Option<Loss>,
    quarantine: Option<Quarantine>,
    saved_entries: Option<u32>,
}

#[derive(Deserialize)]
struct Segment {
    base: Offset,
    len: u32,
    index_len: u32,
    index_crc: u32,
    last_indexed_position: u32,
    time_index_len: u32,
    time_index_crc: u32,
    last_indexed_timestamp: Option<i64>,
    peak: Option<(i64, Offset)>,
    first_written: Option<i64>,
    last_written: Option<i64>,
    abort_entries: u32,
    aborts_crc: u32,
    aborts_start: Offset,
    aborts_end: Offset,
    pending_aborts: Vec<Abort>,
}

#[derive(Deserialize)]
struct Abort {
    producer_id: i64,
    first_offset: Offset,
    marker_offset: Offset,
    last_stable: Offset,
}

#[derive(Deserialize)]
struct Producer {
    id: i64,
    epoch: i16,
    saw_epoch_begin: bool,
    batches: Vec<ProducerBatch>,
    coordinator_epoch: Option<i32>,
    transaction_start: Option<Offset>,
    end: Offset,
    last_seen: i64,
}

#[derive(Deserialize)]
struct ProducerBatch {
    base: Offset,
    append_time: Option<i64>,
    offset_count: u32,
    sequence: i32,
}

#[derive(Deserialize)]
enum Loss {
    Torn,
    Worse,
}

#[derive(Deserialize)]
enum Quarantine {
    Journal(u64),
    ManifestLost,
    Adoption(Offset, u64),
}

impl From<Engine> for super::Engine {
    fn from(old: Engine) -> Self {
        Self {
            disk_id: old.disk_id,
            running: old.running.map(|mode| match mode {
                Durability::Fsync => super::Durability::Fsync,
                Durability::PageCache => super::Durability::PageCache,
            }),
            journal_sectors: old.journal_sectors,
            journal_tail: old.journal_tail,
            last_generation: old.last_generation,
            pending_deletes: old.pending_deletes,
            set: None,
            moves: None,
            owner: None,
            memo: None,
        }
    }
}

impl From<Log> for super::WholeLog {
    fn from(old: Log) -> Self {
        let segments = old.sealed.into_iter().chain([old.active]);
        let log = super::Log {
            id: old.id,
            name: old.name,
            disk_id: None,
            config: LogConfig::from(old.config).into(),
            replicated: old.replicated,
            generation: old.generation,
            bounds: super::Bounds {
                start: old.start,
                end: old.end,
                last_epoch: old.last_epoch,
                last_deleted_epoch: old.last_epoch.filter(|_| old.start == old.end),
            },
            high_watermark: old.high_watermark,
            compacted: Some(super::Compacted {
                clean_to: old.clean_to,
                goal: old.compaction_goal,
                last_horizon: old.last_horizon,
                swaps: old.swaps,
                swapping: old.swapping,
                truncated_in_filler: old.truncated_in_filler,
            }),
            producers_end: old.producers_end,
            has_forgotten_producers: old.has_forgotten_producers,
            producers_resume_at: old.producers_resume_at,
            is_truncating: old.is_truncating,
            loss: old.loss.map(|loss| match loss {
                Loss::Torn => super::Loss::Torn,
                Loss::Worse => super::Loss::Worse,
            }),
            quarantine: old.quarantine.map(|cause| match cause {
                Quarantine::Journal(position) => super::Quarantine::Journal { position },
                Quarantine::ManifestLost => super::Quarantine::ManifestLost,
                Quarantine::Adoption(segment, position) => {
                    super::Quarantine::Adoption { segment, position }
                }
            }),
            saved_entries: old.saved_entries,
            aside_pending_from: None,
            aside_files: None,
        };
        Self {
            log,
            epochs_and_gaps: super::EpochsAndGaps {
                epoch_starts: old.epoch_starts,
                gaps: old.gaps,
            },
            segments: segments.map(Into::into).collect(),
            producers: old.producers.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<Segment> for super::Segment {
    fn from(old: Segment) -> Self {
        let pending = old.pending_aborts.into_iter().map(|abort| super::Abort {
            marker_offset: abort.marker_offset,
            producer_id: abort.producer_id,
            first_offset: abort.first_offset,
            last_stable: abort.last_stable,
        });
        Self {
            base: old.base,
            len: old.len,
            index: super::Index {
                len: old.index_len,
                crc: old.index_crc,
                last_position: old.last_indexed_position,
            },
            time_index: super::TimeIndex {
                len: old.time_index_len,
                crc: old.time_index_crc,
                last_timestamp: old.last_indexed_timestamp,
            },
            peak: old.peak,
            first_written: old.first_written,
            last_written: old.last_written,
            aborts: Some(super::Aborts {
                entries: old.abort_entries,
                crc: old.aborts_crc,
                start: old.aborts_start,
                end: old.aborts_end,
                pending: pending.collect(),
            }),
        }
    }
}

impl From<Producer> for super::Producer {
    fn from(old: Producer) -> Self {
        let batches = old.batches.into_iter().map(|batch| super::ProducerBatch {
            base: batch.base,
            offset_count: batch.offset_count,
            sequence: batch.sequence,
            append_time: batch.append_time,
        });
        Self {
            id: old.id,
            epoch: old.epoch,
            saw_epoch_begin: old.saw_epoch_begin,
            batches: batches.collect(),
            coordinator_epoch: old.coordinator_epoch,
            transaction_start: old.transaction_start,
            end: old.end,
            last_seen: old.last_seen,
            later_timestamp: None,
        }
    }
}
