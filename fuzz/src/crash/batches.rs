//! Batches of random bytes, and the form in which a log must store them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use strandline_engine::{Batch, Codec, Epoch, Marker, NewRecord, Offset};

use super::setup::Features;
use crate::campaign::pick;

pub(super) const RECORDS_MAX: usize = 3;

/// Who sent a batch, if it names its producer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sender {
    pub id: i64,
    pub epoch: i16,
    pub role: Role,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Data {
        sequence: i32,
        is_transactional: bool,
    },
    Marker {
        commits: bool,
        coordinator: i32,
    },
}

/// One record. That of a marker has only its timestamp.
#[derive(Default)]
pub(super) struct Content {
    pub key: Option<u8>,
    pub value: Option<Vec<u8>>,
    pub timestamp: Option<i64>,
}

/// A batch on its way to a log, with what was put in it.
#[derive(Clone)]
pub(super) struct Draft {
    pub batch: Batch,
    pub sender: Option<Sender>,
    pub records: Arc<[Content]>,
}

/// A batch with its place in a log.
#[derive(Clone)]
pub(super) struct Stored {
    pub base: Offset,
    pub end: Offset,
    pub epoch: Epoch,
    pub bytes: Bytes,
    pub sender: Option<Sender>,
    pub records: Arc<[Content]>,
    pub append_time: Option<i64>,
}

/// What a batch is drawn from.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub features: Features,
    pub value_bytes: usize,
    pub now: i64,
    /// Whether it has to suit every setting of a log.
    pub is_tame: bool,
}

impl Sender {
    pub fn is_marker(&self) -> bool {
        matches!(self.role, Role::Marker { .. })
    }

    /// Whether it is data that a marker has to decide on.
    pub fn is_transactional(&self) -> bool {
        matches!(self.role, Role::Data { is_transactional, .. } if is_transactional)
    }
}

impl Stored {
    /// Stamps `draft` by Kafka's layout, without the engine's help.
    pub fn new(draft: &Draft, base: Offset, epoch: Epoch, append_time: Option<i64>) -> Self {
        let mut bytes = draft.batch.bytes().to_vec();
        bytes[..8].copy_from_slice(&base.get().to_be_bytes());
        bytes[12..16].copy_from_slice(&epoch.get().to_be_bytes());
        if let Some(millis) = append_time {
            bytes[22] |= 1 << 3;
            bytes[35..43].copy_from_slice(&millis.to_be_bytes());
            let crc = crc32c::crc32c(&bytes[21..]);
            bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        }
        Self {
            base,
            end: Offset::new(base.get() + draft.records.len() as u64),
            epoch,
            bytes: bytes.into(),
            sender: draft.sender,
            records: Arc::clone(&draft.records),
            append_time,
        }
    }

    pub fn is_marker(&self) -> bool {
        self.sender.is_some_and(|sender| sender.is_marker())
    }

    pub fn offset_of(&self, record: usize) -> Offset {
        Offset::new(self.base.get() + record as u64)
    }

    pub fn timestamp_of(&self, record: usize) -> Option<i64> {
        self.append_time.or(self.records[record].timestamp)
    }
}

impl Recipe {
    /// No two are alike, so a stale batch cannot pass for a new one.
    pub fn draw(&self, rng: &mut Rng, sender: Option<Sender>) -> Draft {
        let mut builder = Batch::builder();
        if let Some(Sender { id, epoch, role }) = sender {
            builder = match role {
                Role::Data {
                    sequence,
                    is_transactional,
                } => (builder.producer(id, epoch, sequence)).transactional(is_transactional),
                Role::Marker {
                    commits,
                    coordinator,
                } => {
                    let marker = if commits {
                        Marker::commit
                    } else {
                        Marker::abort
                    };
                    return self.draw_marker(rng, marker(id, epoch, coordinator), sender);
                }
            };
        }
        if self.features.compaction && rng.u8(..4) == 0 {
            builder = builder.codec(pick(rng, &[Codec::Lz4, Codec::Snappy]));
        }
        let records = self.draw_records(rng);
        for record in records.iter() {
            let key = record.key.as_ref().map(std::slice::from_ref);
            let new = NewRecord::new(key, record.value.as_deref());
            builder.push_record(new.timestamp(record.timestamp.unwrap_or(-1)));
        }
        Draft {
            batch: builder.build().expect("the batch is small and not empty"),
            sender,
            records,
        }
    }

    fn draw_marker(&self, rng: &mut Rng, marker: Marker, sender: Option<Sender>) -> Draft {
        let timestamp = self.draw_timestamp(rng);
        let record = Content {
            timestamp,
            ..Content::default()
        };
        Draft {
            batch: Batch::marker(marker.timestamp(timestamp.unwrap_or(-1))),
            sender,
            records: [record].into(),
        }
    }

    fn draw_records(&self, rng: &mut Rng) -> Arc<[Content]> {
        let stretch = if rng.u8(..16) == 0 { 12 } else { 1 };
        // Batches of one size fall on the boundaries of those that a cut has dropped.
        let is_regular = rng.u8(..3) == 0;
        let count = if is_regular {
            1
        } else {
            rng.usize(1..=RECORDS_MAX)
        };
        let record = |_| {
            let len = match is_regular {
                true => self.value_bytes,
                false => rng.usize(..=self.value_bytes * stretch),
            };
            let mut value = vec![0; len];
            rng.fill(&mut value);
            let has_key = self.features.compaction && (self.is_tame || rng.u8(..40) > 0);
            // A few keys are hot, and the rest long keep their values.
            let keys = pick(rng, &[3, 8, 40]);
            Content {
                key: has_key.then(|| rng.u8(..keys)),
                value: (!has_key || rng.u8(..5) > 0).then_some(value),
                timestamp: self.draw_timestamp(rng),
            }
        };
        (0..count).map(record).collect()
    }

    fn draw_timestamp(&self, rng: &mut Rng) -> Option<i64> {
        match rng.u8(..20) {
            _ if self.is_tame => Some(self.now),
            _ if !self.features.time => Some(rng.i64(0..1 << 41)),
            0 => None,
            1 => Some(self.now + rng.i64(0..1_000_000)),
            2 | 3 => Some(self.now - rng.i64(0..100_000)),
            4..8 => Some(self.now),
            _ => Some(self.now - rng.i64(0..2000)),
        }
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (base, end, len) = (self.base, self.end, self.bytes.len());
        write!(f, "{base}..{end} in epoch {}, {len} bytes", self.epoch)?;
        for Content { key, value, .. } in self.records.iter() {
            let verb = if value.is_some() { "sets" } else { "deletes" };
            key.map_or(Ok(()), |key| write!(f, ", {verb} {key}"))?;
        }
        (self.sender).map_or(Ok(()), |sender| write!(f, ", {sender:?}"))
    }
}
