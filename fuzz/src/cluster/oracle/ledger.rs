//! What the committed records mean: their producers' order, their transactions, and their keys.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use strandline_engine::Batches;

use super::writes::Write;
use crate::campaign::require;
use crate::cluster::Checked;
use crate::cluster::stage::Stage;

#[derive(Default)]
pub struct Ledger {
    /// One for each offset from 0 on.
    entries: Vec<Entry>,
    producers: BTreeMap<i64, Producer>,
    /// The offset of each key's last record that a committed read returns.
    newest: BTreeMap<Bytes, u64>,
    /// A replica has copied a filler in place of a marker, and may since be wrong about that
    /// transaction.
    pub has_missed_marker: bool,
}

pub struct Entry {
    pub key: Option<Bytes>,
    pub is_tombstone: bool,
    pub timestamp: i64,
    /// When it was sent, or else the earlier time that the leader dated it.
    pub sent_at: i64,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Outside any transaction, or in one that has committed.
    Visible,
    Open,
    Aborted,
    Marker,
}

#[derive(Default)]
struct Producer {
    epoch: i16,
    next_sequence: i32,
    /// The offsets in its open transaction.
    open: Vec<u64>,
}

impl Ledger {
    pub fn at(&self, offset: u64) -> Option<&Entry> {
        self.entries.get(offset as usize)
    }

    pub fn within(&self, offsets: Range<u64>) -> impl Iterator<Item = (u64, &Entry)> {
        offsets.map_while(|offset| Some((offset, self.at(offset)?)))
    }

    pub fn is_superseded(&self, offset: u64) -> bool {
        let key = self.at(offset).and_then(|entry| entry.key.as_ref());
        key.and_then(|key| self.newest.get(key)) > Some(&offset)
    }

    /// The first offset from `start` on whose transaction has no marker yet.
    pub fn first_open(&self, start: u64) -> Option<u64> {
        let open = self.producers.values().flat_map(|producer| &producer.open);
        open.copied().filter(|&offset| offset >= start).min()
    }

    /// Takes in the next committed batch, which must be its producer's next too.
    pub fn add(&mut self, write: &Write, append_time: Option<i64>, stage: &mut Stage) -> Checked {
        let (header, base) = (write.batch.header(), self.entries.len() as u64);
        let offsets = base..base + u64::from(header.offset_count());
        let status = match header.is_control() {
            true => Status::Marker,
            false => Status::Open,
        };
        self.entries
            .extend(write.records.iter().map(|record| Entry {
                key: record.key().filter(|_| !header.is_control()).cloned(),
                is_tombstone: record.key().is_some() && record.value().is_none(),
                timestamp: append_time.or(record.timestamp()).unwrap_or(-1),
                sent_at: write.sent_at.min(append_time.unwrap_or(i64::MAX)),
                status,
            }));
        if !header.is_transactional() {
            self.close(offsets.clone(), Status::Visible);
        }
        let Some((id, epoch)) = header.producer_id().zip(header.producer_epoch()) else {
            return Ok(());
        };
        let producer = self.producers.entry(id).or_default();
        if epoch > producer.epoch {
            (producer.epoch, producer.next_sequence) = (epoch, 0);
        }
        let (sequence, due) = (header.base_sequence(), producer.next_sequence);
        require!(
            epoch == producer.epoch && sequence.is_none_or(|sequence| sequence == due),
            "not_exactly_once",
            "offset {base} has sequence {sequence:?} in epoch {epoch} of producer {id}, \
             where {due} in epoch {} is due",
            producer.epoch
        );
        let mut stored = Batches::new(write.batch.bytes().clone()).flatten();
        let Some(marker) = stored.next().and_then(|batch| batch.marker()) else {
            producer.next_sequence += header.offset_count() as i32;
            (producer.open).extend(offsets.filter(|_| header.is_transactional()));
            return Ok(());
        };
        let (case, status) = match marker.is_commit() {
            true => ("transaction_committed", Status::Visible),
            false => ("transaction_aborted", Status::Aborted),
        };
        let open = std::mem::take(&mut producer.open);
        stage.trace.case(case, u64::from(!open.is_empty()));
        self.close(open, status);
        Ok(())
    }

    fn close(&mut self, offsets: impl IntoIterator<Item = u64>, status: Status) {
        for offset in offsets {
            let entry = &mut self.entries[offset as usize];
            entry.status = status;
            if let (Status::Visible, Some(key)) = (status, &entry.key) {
                let newest = self.newest.entry(key.clone()).or_default();
                *newest = offset.max(*newest);
            }
        }
    }
}
