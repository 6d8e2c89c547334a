//! The states of the partitions that have no slot here, packed small.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use strandline_engine::tagged::{self, StoredLogConfig};
use strandline_engine::{DiskId, LogConfig, LogId, PartitionName};

use crate::protocol::{Incarnation, NodeId, PartitionRecord};
use crate::store::Version;
use crate::wire::{pack_record, unpack_record};

/// It loses nothing of a state, so a slot can be made from it without asking the store.
#[derive(Default)]
pub(super) struct Image {
    /// Each key is a whole [`Packed`] entry, which sorts by its name. That spares a second
    /// allocation for the name.
    entries: BTreeMap<Box<[u8]>, Arc<LogConfig>>,
    /// The settings in use, by their encoding.
    configs: BTreeMap<Vec<u8>, Arc<LogConfig>>,
    /// The first disk that each node was seen with. Seats are stored as their difference from it,
    /// which is mostly zero.
    usual_disks: BTreeMap<NodeId, DiskId>,
    /// How many partitions name each run as their leader, or none. Deleted ones do not count.
    led_by: BTreeMap<Option<(NodeId, Incarnation)>, u64>,
    /// How many partitions each node is a replica of.
    held_by: BTreeMap<NodeId, u64>,
}

impl Image {
    pub fn get(&self, name: &PartitionName) -> Option<(Version, PartitionRecord)> {
        self.find(name)
            .map(|(key, config)| self.unpack(key, config))
    }

    pub fn version(&self, name: &PartitionName) -> Option<Version> {
        self.find(name).map(|(key, _)| Packed::parse(key).version)
    }

    /// `None` for a deleted partition too.
    pub fn log_id(&self, name: &PartitionName) -> Option<LogId> {
        self.find(name)
            .and_then(|(key, _)| Packed::parse(key).live())
    }

    /// Every name, in order, with what [`log_id`](Self::log_id) gives for it.
    pub fn logs(&self) -> impl Iterator<Item = (PartitionName, Option<LogId>)> {
        let entries = self.entries.keys().map(|key| Packed::parse(key));
        entries.map(|entry| (entry.name(), entry.live()))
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
        record: &PartitionRecord,
    ) -> Option<PartitionRecord> {
        let former = self.remove(name).map(|(_, former)| former);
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
        let key = [
            &prefix(name)[..],
            &version.get().to_le_bytes(),
            &record.log_id.get().to_le_bytes(),
            &[record.is_tombstone().into()],
            &pack_record(&rest),
        ];
        let config = self.configs.entry(encoded(record.config));
        let config = config.or_insert_with(|| Arc::new(record.config)).clone();
        self.entries.insert(key.concat().into(), config);
        former
    }

    pub fn remove(&mut self, name: &PartitionName) -> Option<(Version, PartitionRecord)> {
        let key = Box::<[u8]>::from(self.find(name)?.0);
        let config = self.entries.remove(&key)?;
        let (version, record) = self.unpack(&key, &config);
        if Arc::strong_count(&config) == 2 {
            self.configs.remove(&encoded(*config));
        }
        self.count(&record, -1);
        Some((version, record))
    }

    fn find(&self, name: &PartitionName) -> Option<(&[u8], &LogConfig)> {
        let prefix = prefix(name);
        let from = (Bound::Included(&prefix[..]), Bound::Unbounded);
        let (key, config) = self.entries.range::<[u8], _>(from).next()?;
        key.starts_with(&prefix).then_some((key, config))
    }

    fn unpack(&self, key: &[u8], config: &LogConfig) -> (Version, PartitionRecord) {
        let entry = Packed::parse(key);
        let mut record = unpack_record(entry.rest, *config).expect(OWN_BYTES);
        record.log_id = entry.log_id;
        for (node, seat) in &mut record.seats {
            seat.disk = difference(seat.disk, self.usual_disks[node]);
        }
        (entry.version, record)
    }

    fn count(&mut self, record: &PartitionRecord, change: i64) {
        if !record.is_tombstone() {
            let leader = record.leader.map(|it| (it.node, it.incarnation));
            add(&mut self.led_by, leader, change);
        }
        for &node in &record.replicas {
            add(&mut self.held_by, node, change);
        }
    }
}

const OWN_BYTES: &str = "the image holds only what it has packed itself";

/// The parts of an entry, in their order. A zero byte ends the topic.
struct Packed<'a> {
    topic: &'a [u8],
    index: u32,
    version: Version,
    log_id: LogId,
    is_tombstone: bool,
    rest: &'a [u8],
}

impl<'a> Packed<'a> {
    fn parse(key: &'a [u8]) -> Self {
        let parse = || {
            let (topic, rest) = key.split_at(key.iter().position(|&byte| byte == 0)?);
            let (&[_, index @ ..], rest) = rest.split_first_chunk::<5>()?;
            let (&version, rest) = rest.split_first_chunk()?;
            let (&log_id, rest) = rest.split_first_chunk()?;
            let (&is_tombstone, rest) = rest.split_first()?;
            Some(Self {
                topic,
                index: u32::from_be_bytes(index),
                version: Version::new(u64::from_le_bytes(version)),
                log_id: LogId::new(u128::from_le_bytes(log_id)),
                is_tombstone: is_tombstone != 0,
                rest,
            })
        };
        parse().expect(OWN_BYTES)
    }

    fn name(&self) -> PartitionName {
        let topic = str::from_utf8(self.topic).expect(OWN_BYTES);
        PartitionName::new(topic, self.index).expect(OWN_BYTES)
    }

    fn live(&self) -> Option<LogId> {
        (!self.is_tombstone).then_some(self.log_id)
    }
}

fn prefix(name: &PartitionName) -> Vec<u8> {
    [name.topic().as_bytes(), &[0], &name.index().to_be_bytes()].concat()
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
    use crate::wire::{decode_record, encode_record, with_field_of_next_release};

    const NODES: [NodeId; 3] = [NodeId::new(1), NodeId::new(2), NodeId::new(3)];

    fn name(topic: &str, index: u32) -> PartitionName {
        PartitionName::new(topic, index).unwrap()
    }

    /// Three seated replicas, after more elections than the history keeps.
    fn record(disks: u128, config: LogConfig) -> PartitionRecord {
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
        let newer = with_field_of_next_release(&encode_record(&plain), 3).unwrap();
        let states = [
            (name("a", 2), plain.clone()),
            (name("a", 256), decode_record(&newer).unwrap()),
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
        assert!(image.led_by().map(|(_, count)| count).eq([3]));
        assert_eq!(image.get(&name("a", 1)), None);

        for (name, record) in states {
            // Only the encoding shows the unknown fields.
            let removed = image.remove(&name).map(|(at, it)| (at, encode_record(&it)));
            assert_eq!(removed, Some((version, encode_record(&record))));
        }
        assert_eq!(image.holders().count() + image.led_by().count(), 0);
        assert!(image.configs.is_empty());
    }

    #[test]
    fn a_partition_of_three_replicas_takes_under_300_bytes() {
        let mut image = Image::default();
        let state = record(u128::MAX, LogConfig::default());
        image.insert(&name("orders-of-the-day", 99_999), Version::new(1), &state);
        let (key, config) = image.entries.first_key_value().unwrap();
        // An allocation has a header and is rounded up, and a B-tree's nodes can be half empty.
        let bytes = key.len() + 24 + 5 * (size_of_val(key) + size_of_val(config)) / 2;
        assert!(bytes < 300, "{bytes}");
    }
}
