//! What the partitions must hold, by what writers and readers have been told.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use strandline_replicator::{Offset, Partition, Reader, Record, Start};

use super::{Told, number_in, within};
use crate::kit::{Host, Outcome};

/// The index of the partition that has retention. The others keep every record.
pub const TRIMMED: usize = 2;
const TAIL_WAIT: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Logs(RefCell<Model>);

#[derive(Default)]
struct Model {
    /// A record's value begins with its index here.
    records: Vec<Written>,
    /// Each is all or nothing.
    changes: Vec<Told>,
    /// For each partition, the records whose offsets somebody has been told.
    places: [BTreeMap<Offset, usize>; 3],
    /// The changes of which somebody has seen a record.
    visible: BTreeSet<usize>,
    readings: Vec<Reading>,
}

struct Written {
    partition: usize,
    change: usize,
    /// Records of one queue must keep the order in which they were sent.
    queue: Option<u64>,
    offset: Option<Offset>,
    timestamp: Option<i64>,
}

/// A reader has yielded exactly these, of all that lies in `offsets`.
struct Reading {
    partition: usize,
    offsets: Range<Offset>,
    records: BTreeSet<usize>,
}

/// Records that are on their way.
pub struct Change {
    index: usize,
    first: usize,
    pub values: Vec<Vec<u8>>,
}

impl Model {
    fn place(&mut self, id: usize, partition: usize, offset: Offset) {
        let record = &mut self.records[id];
        assert_eq!(
            record.partition, partition,
            "record {id} is in another partition"
        );
        assert_ne!(
            self.changes[record.change],
            Told::Refused,
            "record {id} was refused, but is there"
        );
        let first = *record.offset.get_or_insert(offset);
        assert_eq!(first, offset, "record {id} has two offsets");
        let holder = *self.places[partition].entry(offset).or_insert(id);
        assert_eq!(
            holder, id,
            "offset {offset} of partition {partition} has two records"
        );
        self.visible.insert(record.change);
    }

    fn see(&mut self, partition: usize, record: &Record) -> Outcome<usize> {
        let id = number_in(record.value().ok_or("a record has no value")?)? as usize;
        self.place(id, partition, record.offset());
        self.records[id].timestamp = Some(record.timestamp().ok_or("a record is not dated")?);
        Ok(id)
    }

    /// The records that a reader which begins now must find, with those of every transaction of
    /// which any part has been seen.
    fn owed(&self, partition: usize) -> Vec<usize> {
        let is_owed = |it: &Written| it.partition == partition && self.visible.contains(&it.change);
        (0..self.records.len())
            .filter(|&id| is_owed(&self.records[id]))
            .collect()
    }
}

impl Logs {
    /// One record for each of `partitions`.
    pub fn begin(&self, partitions: &[usize], queue: Option<u64>, host: &Host) -> Change {
        let model = &mut *self.0.borrow_mut();
        let (change, first) = (model.changes.len(), model.records.len());
        model.changes.push(Told::Nothing);
        let values = (first..).zip(partitions).map(|(id, &partition)| {
            let (offset, timestamp) = (None, None);
            model.records.push(Written {
                partition,
                change,
                queue,
                offset,
                timestamp,
            });
            let mut value = (id as u64).to_be_bytes().to_vec();
            value.resize([8, 60, 900][host.random(3) as usize], 0);
            value
        });
        let values = values.collect();
        host.note(format_args!(
            "writes records from {first} to partitions {partitions:?}"
        ));
        Change {
            index: change,
            first,
            values,
        }
    }

    pub fn end(
        &self,
        change: &Change,
        result: &Result<Vec<Offset>, strandline_replicator::Error>,
        host: &Host,
    ) {
        let (model, first) = (&mut *self.0.borrow_mut(), change.first);
        host.note(format_args!("records from {first}: {result:?}"));
        model.changes[change.index] = Told::of(result);
        let is_visible = model.visible.contains(&change.index);
        assert!(
            !is_visible || Told::of(result) != Told::Refused,
            "record {first} is there, but refused"
        );
        for (id, &offset) in (first..).zip(result.iter().flatten()) {
            model.place(id, model.records[id].partition, offset);
        }
    }

    /// The log is committed at least this far.
    pub fn known_end(&self, partition: usize) -> Offset {
        let last = self.0.borrow().places[partition]
            .keys()
            .next_back()
            .copied();
        last.map_or(Offset::ZERO, |last| last + 1)
    }

    pub async fn read(&self, partitions: &[Partition], host: &Host) -> Outcome {
        let index = host.random(3) as usize;
        let (partition, known_end) = (&partitions[index], self.known_end(index));
        let somewhere = Offset::new(host.random(known_end.get() + 1));
        let dated = self.0.borrow().places[index]
            .range(somewhere..)
            .next()
            .map(|(_, &id)| id);
        let dated = dated.and_then(|id| self.0.borrow().records[id].timestamp);
        let (count, kind) = (host.random(12), host.random(7));
        let builder = match (kind, dated) {
            (0, _) => partition.reader(somewhere).limit(count),
            (1, _) => partition
                .reader(Start::Latest)
                .backwards()
                .limit(count * count),
            (2, _) => partition.reader(Start::Last(count)),
            (3, Some(millis)) => partition.reader(Start::Time(millis)),
            (4, _) => partition.reader(Start::Latest).tail(),
            (5, _) => partition.reader(somewhere).tail_for(TAIL_WAIT / 4),
            _ => return self.read_all(index, partition, host).await,
        };
        let mut reader = builder.await?;
        let (began, is_backwards) = (reader.position(), kind == 1);
        let wait = if kind >= 4 { TAIL_WAIT } else { Duration::MAX };
        let found = self
            .drain(index, &mut reader, is_backwards, wait, host)
            .await?
            .len() as u64;

        let model = self.0.borrow();
        let has_earlier = model.places[index].range(..began).next().is_some();
        match (kind, dated) {
            (0, _) => assert!(
                found == count || reader.position() >= known_end,
                "a reader ends early"
            ),
            (1 | 4, _) => assert!(
                began >= known_end,
                "the latest offset is {began}, below {known_end}"
            ),
            (2, _) if index != TRIMMED => {
                assert!(
                    found == count || (found < count && !has_earlier),
                    "the last {count} are {found}"
                );
            }
            (3, Some(millis)) if index != TRIMMED => {
                let mut earlier = model.places[index].range(..began);
                let missed = earlier.find(|&(_, &id)| model.records[id].timestamp >= Some(millis));
                assert_eq!(
                    missed, None,
                    "a reader from the time {millis} begins at {began}"
                );
            }
            _ => {}
        }
        let cases = [
            "read_from_offset",
            "read_backwards",
            "read_last_records",
            "read_since_time",
        ];
        if found > 0 {
            host.count(cases.get(kind as usize).unwrap_or(&"read_tail"));
        }
        Ok(())
    }

    async fn read_all(&self, index: usize, partition: &Partition, host: &Host) -> Outcome {
        let (owed, known_end) = (self.0.borrow().owed(index), self.known_end(index));
        let mut reader = partition.reader(Start::Earliest).await?;
        let found = self
            .drain(index, &mut reader, false, Duration::MAX, host)
            .await?;
        assert!(
            reader.position() >= known_end,
            "a reader of partition {index} ends before {known_end}"
        );
        let lost = owed
            .iter()
            .find(|id| index != TRIMMED && !found.contains(id));
        assert_eq!(lost, None, "a record is missing from partition {index}");
        Ok(())
    }

    /// Reads until the reader ends, or `wait` is over.
    async fn drain(
        &self,
        partition: usize,
        reader: &mut Reader,
        is_backwards: bool,
        wait: Duration,
        host: &Host,
    ) -> Outcome<BTreeSet<usize>> {
        let (began, until) = (reader.position(), host.now().saturating_add(wait));
        let (mut records, mut last) = (BTreeSet::new(), None);
        while let Some(Some(record)) =
            within(host, until.saturating_sub(host.now()), reader.recv()).await
        {
            let record = record?;
            let is_in_order = last
                .replace(record.offset())
                .is_none_or(|last| match is_backwards {
                    true => record.offset() < last,
                    false => record.offset() > last,
                });
            assert!(
                is_in_order,
                "a reader yields offset {} out of order",
                record.offset()
            );
            records.insert(self.0.borrow_mut().see(partition, &record)?);
        }
        let (ended, skipped) = (reader.position(), reader.skipped());
        host.note(format_args!(
            "reads {began} to {ended} of partition {partition}: {records:?}"
        ));
        if skipped > 0 {
            assert_eq!(
                partition, TRIMMED,
                "a reader skips records that nothing deletes"
            );
            host.count("reader_skipped_deleted");
        } else {
            let offsets = began.min(ended)..began.max(ended);
            let records = records.clone();
            self.0.borrow_mut().readings.push(Reading {
                partition,
                offsets,
                records,
            });
        }
        Ok(records)
    }

    pub async fn check(&self, partitions: &[Partition], host: &Host) -> Outcome {
        // Twice, so that each partition is read after all that the others show.
        for index in [0, 1, TRIMMED, 0, 1] {
            self.read_all(index, &partitions[index], host).await?;
        }
        let model = self.0.borrow();
        for Reading {
            partition,
            offsets,
            records,
        } in &model.readings
        {
            let there = model.places[*partition]
                .range(offsets.clone())
                .map(|(_, &id)| id);
            assert_eq!(
                &there.collect::<BTreeSet<_>>(),
                records,
                "a reader of {offsets:?} in partition {partition}"
            );
        }
        for places in &model.places {
            let mut latest = BTreeMap::new();
            for (&id, queue) in places
                .values()
                .filter_map(|id| Some((id, model.records[*id].queue?)))
            {
                assert!(
                    latest.insert(queue, id) < Some(id),
                    "record {id} lies behind one that was sent later"
                );
            }
        }
        Ok(())
    }
}
