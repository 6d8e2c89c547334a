//! The records of `__consumer_offsets`.
//!
//! Keys and values are laid out as Kafka's (an offset: key 1, value 3; a group: key 2, value 3),
//! so that its tools can show them. A header adds the id of the log that an offset belongs to.
//! The groups of the consumer protocol have keys that Kafka does not use, and values in CBOR.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use strandline_engine::{LogId, NewRecord, PartitionName, Record, tagged};
use strandline_replicator::Context;

use super::classic::{MemberSnapshot, Profile, Snapshot};
use super::consumer::{GroupState, MemberState};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const CONSUMER_GROUP_KEY: i16 = 1000;
const CONSUMER_MEMBER_KEY: i16 = 1001;
const VALUE_VERSION: i16 = 3;
const LOG_ID: &str = "log-id";

/// A committed offset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each field is that of Kafka's request")]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    pub unix_millis: i64,
    /// A topic that is deleted and made again has other logs, and so inherits no offsets.
    pub log_id: LogId,
}

/// A change to one group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Offset(PartitionName, Option<Committed>),
    /// With the time at which it was taken.
    Classic(Option<(Snapshot, i64)>),
    Consumer(Option<GroupState>),
    /// By its id, a member of a group of the consumer protocol.
    Member(String, Option<Box<MemberState>>),
}

/// A record of the log, as far as this release can read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parsed {
    Change(String, Change),
    /// A group's offset for a partition, in a form that cannot be read.
    UnreadableOffset(String, PartitionName),
    /// A group or a member, likewise. It counts as this tombstone: members that are not known join
    /// again, and lose nothing.
    Unreadable(String, Change),
    /// Its key is of another kind, so it replaces none of ours.
    Unknown,
}

pub fn append(context: &mut Context, group_id: &str, change: &Change) {
    let (mut key, mut log_id) = (Vec::new(), None);
    let value = match change {
        Change::Offset(partition, committed) => {
            key.put_i16(OFFSET_KEY);
            put_text(&mut key, Some(group_id));
            put_text(&mut key, Some(partition.topic()));
            key.put_u32(partition.index());
            log_id = committed.as_ref().map(|c| c.log_id.get().to_be_bytes());
            committed.as_ref().map(offset_value)
        }
        Change::Consumer(state) => {
            key.put_i16(CONSUMER_GROUP_KEY);
            put_text(&mut key, Some(group_id));
            state.as_ref().map(tagged::encode)
        }
        Change::Member(id, state) => {
            key.put_i16(CONSUMER_MEMBER_KEY);
            put_text(&mut key, Some(group_id));
            put_text(&mut key, Some(id));
            state.as_ref().map(tagged::encode)
        }
        Change::Classic(snapshot) => {
            key.put_i16(GROUP_KEY);
            put_text(&mut key, Some(group_id));
            snapshot.as_ref().map(|(group, at)| group_value(group, *at))
        }
    };
    let header = log_id.as_ref().map(|id| (LOG_ID, Some(id.as_slice())));
    context.append(NewRecord::new(Some(&key), value.as_deref()).headers(header.as_slice()));
}

fn offset_value(committed: &Committed) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(VALUE_VERSION);
    out.put_i64(committed.offset);
    out.put_i32(committed.leader_epoch);
    put_text(&mut out, Some(&committed.metadata));
    out.put_i64(committed.unix_millis);
    out
}

fn group_value(group: &Snapshot, unix_millis: i64) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(VALUE_VERSION);
    put_text(&mut out, Some(&group.protocol_type));
    out.put_i32(group.generation);
    put_text(&mut out, group.protocol.as_deref());
    put_text(&mut out, group.leader.as_deref());
    out.put_i64(unix_millis);
    out.put_u32(group.members.len() as u32);
    for member in &group.members {
        let profile = &member.profile;
        put_text(&mut out, Some(&member.id));
        put_text(&mut out, profile.instance_id.as_deref());
        put_text(&mut out, Some(&profile.client_id));
        put_text(&mut out, Some(&profile.client_host));
        out.put_u32(profile.rebalance_timeout.as_millis() as u32);
        out.put_u32(profile.session_timeout.as_millis() as u32);
        for blob in [&member.metadata, &member.assignment] {
            out.put_u32(blob.len() as u32);
            out.put_slice(blob);
        }
    }
    out
}

/// The handlers refuse text that is longer.
fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

pub fn parse(record: &Record) -> Parsed {
    parse_known(record).unwrap_or(Parsed::Unknown)
}

fn parse_known(record: &Record) -> Option<Parsed> {
    let mut key = Reader(record.key()?);
    let (kind, group_id) = (key.0.try_get_i16().ok()?, key.text()?);
    let value = record.value().map(|value| Reader(value));
    Some(match (kind, value) {
        (OFFSET_KEY, None) => Parsed::Change(group_id, Change::Offset(key.partition()?, None)),
        (OFFSET_KEY, Some(mut value)) => {
            let partition = key.partition()?;
            match log_id(record).and_then(|log_id| value.committed(log_id)) {
                None => Parsed::UnreadableOffset(group_id, partition),
                committed => Parsed::Change(group_id, Change::Offset(partition, committed)),
            }
        }
        (GROUP_KEY, value) => parsed(group_id, value, |mut it| it.group(), Change::Classic),
        (CONSUMER_GROUP_KEY, value) => parsed(
            group_id,
            value,
            |it| tagged::decode(it.0).ok(),
            Change::Consumer,
        ),
        (CONSUMER_MEMBER_KEY, value) => {
            let id = key.text()?;
            let change = |state| Change::Member(id, state);
            parsed(group_id, value, |it| tagged::decode(it.0).ok(), change)
        }
        _ => Parsed::Unknown,
    })
}

fn parsed<T>(
    group_id: String,
    value: Option<Reader>,
    read: impl FnOnce(Reader) -> Option<T>,
    change: impl FnOnce(Option<T>) -> Change,
) -> Parsed {
    match value.map(read) {
        Some(None) => Parsed::Unreadable(group_id, change(None)),
        read => Parsed::Change(group_id, change(read.flatten())),
    }
}

fn log_id(record: &Record) -> Option<LogId> {
    let (_, log_id) = record.headers().find(|(name, _)| name == LOG_ID)?;
    Some(LogId::new(log_id?.try_get_u128().ok()?))
}

/// It copies, so that nothing holds on to a segment.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn partition(&mut self) -> Option<PartitionName> {
        PartitionName::new(&self.text()?, self.0.try_get_u32().ok()?).ok()
    }

    fn version(&mut self) -> Option<()> {
        (self.0.try_get_i16().ok()? == VALUE_VERSION).then_some(())
    }

    fn committed(&mut self, log_id: LogId) -> Option<Committed> {
        self.version()?;
        Some(Committed {
            offset: self.0.try_get_i64().ok()?,
            leader_epoch: self.0.try_get_i32().ok()?,
            metadata: self.text()?,
            unix_millis: self.0.try_get_i64().ok()?,
            log_id,
        })
    }

    fn group(&mut self) -> Option<(Snapshot, i64)> {
        self.version()?;
        let mut group = Snapshot {
            protocol_type: self.text()?,
            generation: self.0.try_get_i32().ok()?,
            protocol: self.nullable_text()?,
            leader: self.nullable_text()?,
            members: Vec::new(),
        };
        let unix_millis = self.0.try_get_i64().ok()?;
        for _ in 0..self.0.try_get_u32().ok()? {
            group.members.push(self.member()?);
        }
        Some((group, unix_millis))
    }

    fn member(&mut self) -> Option<MemberSnapshot> {
        Some(MemberSnapshot {
            id: self.text()?,
            profile: Profile {
                instance_id: self.nullable_text()?,
                client_id: self.text()?,
                client_host: self.text()?,
                rebalance_timeout: self.millis()?,
                session_timeout: self.millis()?,
                protocols: Vec::new(),
            },
            metadata: self.blob()?,
            assignment: self.blob()?,
        })
    }

    fn millis(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(self.0.try_get_u32().ok()?.into()))
    }

    fn blob(&mut self) -> Option<Bytes> {
        let length = self.0.try_get_u32().ok()? as usize;
        self.0.split_off(..length).map(Bytes::copy_from_slice)
    }

    fn text(&mut self) -> Option<String> {
        self.nullable_text().flatten()
    }

    fn nullable_text(&mut self) -> Option<Option<String>> {
        let Ok(length) = usize::try_from(self.0.try_get_i16().ok()?) else {
            return Some(None);
        };
        let text = str::from_utf8(self.0.split_off(..length)?).ok()?;
        Some(Some(text.to_owned()))
    }
}
