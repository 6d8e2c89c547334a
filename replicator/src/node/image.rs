//! The states of the partitions that have no slot here, packed small.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use minicbor::{Decode, Decoder, Encode};
use strandline_engine::tagged::{self, StoredLogConfig};
use strandline_engine::{DiskId, LogConfig, LogId, PartitionName};

use crate::protocol::{Incarnation, NodeId, PartitionState};
use crate::store::Version;
use crate::wire::{pack_record, unpack_record};

/// How many consecutive partitions of a topic share one allocation and one copy of its name.
const PAGE_PARTITIONS: u32 = 16;

const OWN_BYTES: &str = "the image holds only what it has packed itself";

/// It loses nothing of a state, so a slot can be made from it without asking the store.
#[derive(Default)]
pub(super) struct Image {
    /// By the first name that each can hold. None is empty.
    pages: BTreeMap<PartitionName, Page>,
    configs: Configs,
    /// The first disk that each node was seen with. Seats are stored as their difference from it,
    /// which is mostly zero.
    usual_disks: BTreeMap<NodeId, DiskId>,
    /// How many partitions name each run as their leader, or none. Deleted ones do not count.
    led_by: BTreeMap<Option<(NodeId, Incarnation)>, u64>,
    /// How many partitions each node is a replica of.
    held_by: BTreeMap<NodeId, u64>,
}

impl Image {
    pub fn get(&self, name: &PartitionName) -> Option<(Version, PartitionState)> {
        self.find(name).map(|entry| self.unpack(&entry))
    }

    pub fn version(&self, name: &PartitionName) -> Option<Version> {
        self.find(name).map(|entry| Version::new(entry.version))
    }

    /// `None` for a deleted partition too.
    pub fn log_id(&self, name: &PartitionName) -> Option<LogId> {
        self.find(name)?.live()
    }

    /// Every name, in order, with what [`log_id`](Self::log_id) gives for it.
    pub fn logs(&self) -> impl Iterator<Item = (PartitionName, Option<LogId>)> {
        self.pages.iter().flat_map(|(first, page)| {
            let name = |place| with_index(first, first.index() + place);
            (page.entries()).map(move |(_, entry)| (name(entry.place), entry.live()))
        })
    }

    pub fn led_by(&self) -> impl Iterator<Item = (Option<(NodeId, Incarnation)>, u64)> {
        self.led_by.iter().map(|(&leader, &count)| (leader, count))
    }

    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.held_by.keys().copied()
    }

    /// Returns the state that this one replaces.
    pub fn insert(
        &mut self,
        name: &PartitionName,
        version: Version,
        record: &PartitionState,
    ) -> Option<PartitionState> {
        self.count(record, 1);
        let mut rest = record.clone();
        // Unknown fields are kept only beside the id that they came with.
        if rest.unknown.is_empty() {
            rest.log_id = LogId::default();
        }
        for (&node, seat) in &mut rest.seats {
            seat.disk = difference(
                seat.disk,
                *self.usual_disks.entry(node).or_insert(seat.disk),
            );
        }
        let entry = tagged::encode(&Packed {
            place: place(name),
            version: version.get(),
            log_id: record.log_id,
            is_tombstone: record.is_tombstone(),
            config: self.configs.acquire(record.config),
            rest: &pack_record(&rest),
        });
        self.replace(name, &entry).map(|(_, former)| former)
    }

    pub fn remove(&mut self, name: &PartitionName) -> Option<(Version, PartitionState)> {
        self.replace(name, &[])
    }

    /// Puts `entry`, which may be empty, in the place of `name`. Returns what was there.
    fn replace(&mut self, name: &PartitionName, entry: &[u8]) -> Option<(Version, PartitionState)> {
        let first = with_index(name, name.index() - place(name));
        let absent = Page::default();
        let page = self.pages.get(&first).unwrap_or(&absent);
        let (range, former) = page.search(place(name));
        let former = former.map(|former| (former.config, self.unpack(&former)));
        let page = Page(
            [&page.0[..range.start], entry, &page.0[range.end..]]
                .concat()
                .into(),
        );
        match page.0.is_empty() {
            true => self.pages.remove(&first),
            false => self.pages.insert(first, page),
        };
        let (config, former) = former?;
        self.configs.release(config);
        self.count(&former.1, -1);
        Some(former)
    }

    fn find(&self, name: &PartitionName) -> Option<Packed<'_>> {
        let (first, page) = self.pages.range(..=name).next_back()?;
        let is_own = first.topic() == name.topic() && first.index() + place(name) == name.index();
        is_own.then(|| page.search(place(name)).1)?
    }

    fn unpack(&self, entry: &Packed) -> (Version, PartitionState) {
        let config = self.configs.get(entry.config);
        let mut record = unpack_record(entry.rest, config).expect(OWN_BYTES);
        record.log_id = entry.log_id;
        for (node, seat) in &mut record.seats {
            seat.disk = difference(seat.disk, self.usual_disks[node]);
        }
        (Version::new(entry.version), record)
    }

    fn count(&mut self, record: &PartitionState, change: i64) {
        if !record.is_tombstone() {
            let leader = record.leader.map(|it| (it.node, it.incarnation));
            add(&mut self.led_by, leader, change);
        }
        for &node in &record.replicas {
            add(&mut self.held_by, node, change);
        }
    }
}

/// [`Packed`] entries, in the order of their places.
#[derive(Default)]
struct Page(Box<[u8]>);

impl Page {
    /// Each with the bytes that it takes.
    fn entries(&self) -> impl Iterator<Item = (Range<usize>, Packed<'_>)> {
        let mut decoder = Decoder::new(&self.0);
        iter::from_fn(move || {
            let start = decoder.position();
            let entry = (start < self.0.len()).then(|| decoder.decode().expect(OWN_BYTES))?;
            Some((start..decoder.position(), entry))
        })
    }

    /// The entry at `place` and its bytes, or where they would go.
    fn search(&self, place: u32) -> (Range<usize>, Option<Packed<'_>>) {
        match self.entries().find(|(_, entry)| entry.place >= place) {
            Some((range, entry)) if entry.place == place => (range, Some(entry)),
            Some((next, _)) => (next.start..next.start, None),
            None => (self.0.len()..self.0.len(), None),
        }
    }
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
struct Packed<'a> {
    #[n(0)] place: u32,
    #[n(1)] version: u64,
    #[n(2)] log_id: LogId,
    #[n(3)] is_tombstone: bool,
    /// A number from [`Configs`].
    #[n(4)] config: u64,
    #[cbor(b(5), with = "minicbor::bytes")] rest: &'a [u8],
}

impl Packed<'_> {
    fn live(&self) -> Option<LogId> {
        (!self.is_tombstone).then_some(self.log_id)
    }
}

/// Numbers the settings in use, which many partitions share.
#[derive(Default)]
struct Configs {
    /// Each with the count of its partitions.
    by_number: BTreeMap<u64, (LogConfig, u64)>,
    by_encoding: BTreeMap<Vec<u8>, u64>,
}

impl Configs {
    fn get(&self, number: u64) -> LogConfig {
        self.by_number[&number].0
    }

    fn acquire(&mut self, config: LogConfig) -> u64 {
        let unused = self.by_number.keys().next_back().map_or(0, |last| last + 1);
        let number = *self.by_encoding.entry(encoded(config)).or_insert(unused);
        self.by_number.entry(number).or_insert((config, 0)).1 += 1;
        number
    }

    fn release(&mut self, number: u64) {
        let (config, count) = self.by_number.get_mut(&number).expect(OWN_BYTES);
        *count -= 1;
        if *count == 0 {
            self.by_encoding.remove(&encoded(*config));
            self.by_number.remove(&number);
        }
    }
}

/// Within its page.
fn place(name: &PartitionName) -> u32 {
    name.index() % PAGE_PARTITIONS
}

fn with_index(name: &PartitionName, index: u32) -> PartitionName {
    PartitionName::new(name.topic(), index).expect("it is no longer than a name that was given")
}

fn encoded(config: LogConfig) -> Vec<u8> {
    tagged::encode(&StoredLogConfig::from(config))
}

/// It undoes itself.
fn difference(disk: DiskId, usual: DiskId) -> DiskId {
    DiskId::new(disk.get() ^ usual.get())
}

fn add<K: Ord + Copy>(counts: &mut BTreeMap<K, u64>, key: K, change: i64) {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add_signed(change);
    if *count == 0 {
        counts.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Edit, Leadership, Seat, Token, transition};
    use crate::wire::{decode_state, encode_state, with_field_of_next_release};

    const NODES: [NodeId; 3] = [NodeId::new(1), NodeId::new(2), NodeId::new(3)];

    fn name(topic: &str, index: u32) -> PartitionName {
        PartitionName::new(topic, index).unwrap()
    }

    /// Three seated replicas, after more elections than the history keeps.
    fn record(disks: u128, config: LogConfig) -> PartitionState {
        let create = Edit::Create {
            log_id: LogId::new(u128::MAX - 7),
            config,
            replicas: NODES.into(),
            min_isr: Some(2),
            unclean_elections: false,
        };
        let seats = NODES.map(|node| Edit::TakeSeat {
            node,
            seat: Seat {
                token: Token::new(u64::MAX - u64::from(node.get())),
                disk: DiskId::new(disks - u128::from(node.get())),
            },
        });
        let elect = Edit::Elect {
            candidate: Leadership {
                node: NODES[0],
                incarnation: Incarnation::new(u64::MAX),
            },
            has_caught_up: true,
        };
        let edits = [create].into_iter().chain(seats).chain(vec![elect; 20]);
        let apply = |record: Option<_>, edit| transition(record.as_ref(), &edit).unwrap();
        edits.fold(None, apply).unwrap()
    }

    #[test]
    fn every_state_comes_back_whole_and_leaves_nothing_behind() {
        let plain = record(u128::MAX, LogConfig::default());
        let newer = with_field_of_next_release(&encode_state(&plain), 3).unwrap();
        let states = [
            (name("a", 2), plain.clone()),
            (name("a", 7), plain.clone()),
            (name("a", 15), plain.clone()),
            (name("a", 256), decode_state(&newer).unwrap()),
            (
                name("a.b", 0),
                record(77, plain.config.segment_bytes(1 << 20)),
            ),
            (
                name("b", 0),
                transition(Some(&plain), &Edit::Delete).unwrap().unwrap(),
            ),
        ];
        let (mut image, version) = (Image::default(), Version::new(9));
        for (name, record) in states.iter().rev() {
            assert_eq!(image.insert(name, Version::new(1), &plain), None);
            assert_eq!(image.insert(name, version, record), Some(plain.clone()));
        }
        let logs = (states.iter())
            .map(|(name, it)| (name.clone(), (!it.is_tombstone()).then_some(it.log_id)));
        assert!(image.logs().eq(logs) && image.holders().eq(NODES));
        assert!(image.led_by().map(|(_, count)| count).eq([5]));
        for (topic, index) in [("a", 1), ("a", 3), ("a", 18), ("a.a", 256), ("c", 0)] {
            assert_eq!(image.get(&name(topic, index)), None);
            assert_eq!(image.remove(&name(topic, index)), None);
        }

        for (name, record) in states {
            // Only the encoding shows the unknown fields.
            let removed = image.remove(&name).map(|(at, it)| (at, encode_state(&it)));
            assert_eq!(removed, Some((version, encode_state(&record))));
        }
        assert_eq!(image.holders().count() + image.led_by().count(), 0);
        assert!(image.pages.is_empty() && image.configs.by_number.is_empty());
        assert!(image.configs.by_encoding.is_empty());
    }

    #[test]
    fn a_partition_of_three_replicas_takes_under_300_bytes_and_far_less_in_a_large_topic() {
        let state = record(u128::MAX, LogConfig::default());
        let bytes_each = |count| {
            let mut image = Image::default();
            for index in 0..count {
                let version = Version::new(1 << 30);
                image.insert(&name("orders-of-the-day", index), version, &state);
            }
            // An allocation has a header and is rounded up, and a B-tree's nodes can be half empty.
            let bytes = |(first, page): (&PartitionName, &Page)| {
                let allocated = (16 + first.topic().len() + 16) + (page.0.len() + 16);
                allocated + 2 * (size_of_val(first) + size_of_val(page))
            };
            image.pages.iter().map(bytes).sum::<usize>() / count as usize
        };
        let (alone, among_many) = (bytes_each(1), bytes_each(100));
        assert!(alone < 300 && among_many < 160, "{alone}, {among_many}");
    }
}
