//! Finds what has changed in a log since the manifest last took it.
//!
//! Segments and producers are compared with a copy, and only those that differ are encoded. A
//! table of producers that has not been touched is not looked at.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use minicbor::Encode;

use super::changes::{
    EPOCHS_AND_GAPS, LOG, PRODUCER, PRODUCER_REMOVED, SEGMENT, SEGMENT_REMOVED, UnknownFields,
    push_change,
};
use super::convert::store_log;
use crate::format::schema;
use crate::format::tagged::Unknown;
use crate::ids::Offset;
use crate::log::meta::{LogMeta, LogOffsets};
use crate::log::producer::{History, TableVersion};

/// One log as the manifest has it, staged changes included.
pub(super) struct RecordedLog {
    log: Encoded,
    epochs_and_gaps: Encoded,
    /// What `epochs_and_gaps` was made from.
    offsets: Option<LogOffsets>,
    segments: Parts<schema::Segment>,
    producers: Parts<History>,
    producers_version: TableVersion,
}

impl RecordedLog {
    /// A log that the manifest does not have yet.
    pub fn new(unknown: UnknownFields) -> Self {
        Self {
            log: Encoded::new(unknown.log),
            epochs_and_gaps: Encoded::new(unknown.epochs_and_gaps),
            offsets: None,
            segments: Parts::new(unknown.segments),
            producers: Parts::new(unknown.producers),
            producers_version: TableVersion::default(),
        }
    }

    /// Appends to `out` the changes that make it `meta`, which may be none.
    pub fn update(&mut self, meta: &LogMeta, out: &mut Vec<u8>) {
        let start = out.len();
        // It names the log for the parts that follow, so it is written if any of them is.
        let has_changed = self.log.push(LOG, &store_log(meta), out);
        let parts_start = out.len();

        let offsets = &meta.offsets;
        let before = self.offsets.replace(offsets.clone());
        if !before.is_some_and(|before| before.has_same_epochs_and_gaps(offsets)) {
            (self.epochs_and_gaps).push(EPOCHS_AND_GAPS, &offsets.store_epochs_and_gaps(), out);
        }
        let segments = (meta.segments()).map(|own| (own.base, schema::Segment::from(own)));
        self.segments.update(segments, out);
        if let Some(producers) = meta.producers.if_changed(&mut self.producers_version) {
            self.producers.update(producers, out);
        }
        if !has_changed && out.len() == parts_start {
            out.truncate(start);
        }
    }

    /// Appends all of it to `out`.
    pub fn snapshot(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.log.change);
        out.extend_from_slice(&self.epochs_and_gaps.change);
        self.segments.snapshot(out);
        self.producers.snapshot(out);
    }

    pub fn snapshot_bytes(&self) -> u64 {
        let single = self.log.change.len() + self.epochs_and_gaps.change.len();
        (single + self.segments.bytes + self.producers.bytes) as u64
    }
}

/// A part of which a log has one.
struct Encoded {
    change: Vec<u8>,
    unknown: Unknown,
}

impl Encoded {
    fn new(unknown: Unknown) -> Self {
        let change = Vec::new();
        Self { change, unknown }
    }

    /// Appends `value` to `out`, and returns whether it differs from the last.
    fn push(&mut self, kind: u8, value: &impl Encode<()>, out: &mut Vec<u8>) -> bool {
        let len = push_change(out, kind, value, Some(&self.unknown));
        let change = &out[out.len() - len..];
        let differs = self.change != change;
        change.clone_into(&mut self.change);
        differs
    }
}

/// A part of which a log has many.
trait Part: Clone + PartialEq {
    type Key: Copy + Ord + Encode<()>;
    const KIND: u8;
    const REMOVED: u8;

    fn stored(&self, key: Self::Key) -> impl Encode<()>;
}

impl Part for schema::Segment {
    type Key = Offset;
    const KIND: u8 = SEGMENT;
    const REMOVED: u8 = SEGMENT_REMOVED;

    fn stored(&self, _: Offset) -> impl Encode<()> {
        self
    }
}

impl Part for History {
    type Key = i64;
    const KIND: u8 = PRODUCER;
    const REMOVED: u8 = PRODUCER_REMOVED;

    fn stored(&self, id: i64) -> impl Encode<()> {
        self.store(id)
    }
}

struct Parts<T: Part> {
    /// Each with the length of its change. A map's first node has room for 11, and most logs have one.
    held: BTreeMap<T::Key, (Box<T>, usize)>,
    bytes: usize,
    unknown: BTreeMap<T::Key, Unknown>,
}

impl<T: Part> Parts<T> {
    fn new(unknown: BTreeMap<T::Key, Unknown>) -> Self {
        Self {
            held: BTreeMap::new(),
            bytes: 0,
            unknown,
        }
    }

    /// Appends the changes that lead to `parts`, which are in order of their keys.
    fn update(&mut self, parts: impl Iterator<Item = (T::Key, impl Borrow<T>)>, out: &mut Vec<u8>) {
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        let mut held = self.held.iter_mut().peekable();
        for (key, part) in parts {
            let part = part.borrow();
            while let Some((&gone, _)) = held.next_if(|(own, _)| **own < key) {
                removed.push(gone);
            }
            let old = held.next_if(|(own, _)| **own == key).map(|(_, old)| old);
            if old.as_ref().is_some_and(|(old, _)| **old == *part) {
                continue;
            }
            let len = push_change(out, T::KIND, &part.stored(key), self.unknown.get(&key));
            self.bytes = self.bytes + len - old.as_ref().map_or(0, |(_, len)| *len);
            match old {
                Some(old) => (*old.0, old.1) = (part.clone(), len),
                None => added.push((key, (Box::new(part.clone()), len))),
            }
        }
        removed.extend(held.map(|(&gone, _)| gone));

        self.held.extend(added);
        for key in removed {
            push_change(out, T::REMOVED, &key, None);
            self.bytes -= self.held.remove(&key).map_or(0, |(_, len)| len);
            self.unknown.remove(&key);
        }
    }

    fn snapshot(&self, out: &mut Vec<u8>) {
        for (key, (part, _)) in &self.held {
            push_change(out, T::KIND, &part.stored(*key), self.unknown.get(key));
        }
    }
}
