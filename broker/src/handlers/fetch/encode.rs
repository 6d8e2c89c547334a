//! The reply to Fetch. `kafka-protocol` would copy the records into it, so it encodes each partition
//! without them, and this puts the parts together.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    self, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use kafka_protocol::protocol::Encodable;
use strandline_engine::{AbortedTransaction, Bounds, Records};
use strandline_replicator::{Error, NodeId};

use super::FIRST_VERSION_WITH_IDS;
use crate::error::ApiError;
use crate::handlers::Fault;
use crate::handlers::context::{RequestContext, TopicKey};
use crate::handlers::error_codes::note;
use crate::handlers::reply::Reply;
use crate::handlers::shared::numbers::{wire_epoch, wire_id, wire_offset};
use crate::handlers::shared::partitions::LeaderHints;

const FIRST_VERSION_WITH_SESSIONS: i16 = 7;
/// Where compaction has left no record before the end of a log, Kafka sends an empty batch. Java,
/// librdkafka and kafka-python need it to move their position to the end. But kafka-go, whose
/// reader speaks no version past 10, starts again from the beginning when a reply holds only that.
const FIRST_VERSION_WITH_FILLER: i16 = 11;
const FIRST_FLEXIBLE_VERSION: i16 = 12;
const FIRST_VERSION_WITH_HINTS: i16 = 16;

/// A topic, and the index of one of its partitions.
pub type Key = (TopicKey, i32);

pub enum Fetched {
    Read(Records),
    /// There are records, but no memory for them.
    Withheld(Bounds),
    /// The client should read from this replica.
    Nearer(NodeId, Bounds),
    /// This follower cannot serve the client, who should read from this leader.
    Leader(NodeId),
    Failed(i16),
}

impl Fetched {
    pub fn record_bytes(&self) -> usize {
        match self {
            Self::Read(records) => records.bytes().len(),
            _ => 0,
        }
    }
}

/// Consumers retry a fetch only after a few errors. Java's throws at `LEADER_NOT_AVAILABLE`, kafka-go
/// and sarama hand `OFFSET_NOT_AVAILABLE` to the application, and kafkajs runs out of retries on it.
impl From<ApiError> for Fetched {
    fn from(error: ApiError) -> Self {
        Self::Failed(match ResponseError::try_from_code(error.code) {
            Some(ResponseError::LeaderNotAvailable | ResponseError::OffsetNotAvailable) => {
                ResponseError::NotLeaderOrFollower.code()
            }
            _ => error.code,
        })
    }
}

impl From<Error> for Fetched {
    fn from(error: Error) -> Self {
        ApiError::from(error).into()
    }
}

/// All of a reply but its records, and where those belong.
struct Writer {
    version: i16,
    fields: Vec<u8>,
    insertions: Vec<(usize, Bytes)>,
}

/// `session` is the session's id, or why there is no answer.
pub fn encode(
    context: &RequestContext,
    session: Result<i32, ResponseError>,
    outcomes: Vec<(Key, Fetched)>,
    throttled: Duration,
) -> Result<Reply, Fault> {
    let (responder, mut errors) = (
        context.responder(),
        Vec::from_iter(session.err().map(|it| it.code())),
    );
    let (version, mut hints) = (responder.version(), LeaderHints::default());
    let mut writer = Writer {
        version,
        fields: vec![0; 4],
        insertions: Vec::new(),
    };
    writer.fields.put_i32(responder.correlation_id());
    writer.put_no_tags();
    writer.fields.put_i32(throttled.as_millis() as i32);
    if version >= FIRST_VERSION_WITH_SESSIONS {
        writer
            .fields
            .put_i16(session.map_or_else(|error| error.code(), |_| 0));
        writer.fields.put_i32(session.unwrap_or(0));
    }
    let topics = Vec::from_iter(outcomes.chunk_by(|((one, _), _), ((other, _), _)| one == other));
    writer.put_length(topics.len());
    for partitions in topics {
        writer.put_topic(&partitions[0].0.0);
        writer.put_length(partitions.len());
        for ((topic, index), outcome) in partitions {
            let (mut data, records) = describe(outcome, version);
            note(&mut errors, data.error_code);
            if version >= FIRST_VERSION_WITH_HINTS
                && let Some((leader, epoch)) = hints.hint(context, topic, *index, data.error_code)
            {
                data.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id(wire_id(leader))
                    .with_leader_epoch(wire_epoch(Some(epoch)));
            }
            (writer.put_partition(&data.with_partition_index(*index), records))
                .map_err(Fault::Unencodable)?;
        }
        writer.put_no_tags();
    }
    writer.put_endpoints(hints).map_err(Fault::Unencodable)?;
    Ok(Reply {
        errors,
        ..writer.finish().map_err(Fault::Unencodable)?
    })
}

impl Writer {
    fn is_flexible(&self) -> bool {
        self.version >= FIRST_FLEXIBLE_VERSION
    }

    fn put_no_tags(&mut self) {
        self.fields.extend(self.is_flexible().then_some(0));
    }

    /// Of an array or of bytes. The frame's own length bounds them all.
    fn put_length(&mut self, length: usize) {
        match self.is_flexible() {
            true => put_varint(&mut self.fields, length + 1),
            false => self.fields.put_u32(length as u32),
        }
    }

    /// A name came in a field of the same kind.
    fn put_topic(&mut self, topic: &TopicKey) {
        let (name, id) = topic.fields();
        match self.version {
            FIRST_VERSION_WITH_IDS.. => self.fields.put_slice(id.as_bytes()),
            FIRST_FLEXIBLE_VERSION => self.put_length(name.len()),
            _ => self.fields.put_u16(name.len() as u16),
        }
        self.fields.put_slice(name.as_bytes());
    }

    fn put_partition(&mut self, data: &PartitionData, records: Bytes) -> anyhow::Result<()> {
        data.encode(&mut self.fields, self.version)?;
        if !records.is_empty() {
            // It ends with the length of no records, and then, having no error, with no tags.
            let ending = if self.is_flexible() { 2 } else { 4 };
            self.fields.truncate(self.fields.len() - ending);
            self.put_length(records.len());
            self.insertions.push((self.fields.len(), records));
            self.put_no_tags();
        }
        Ok(())
    }

    /// They are the reply's one tagged field.
    fn put_endpoints(&mut self, hints: LeaderHints) -> anyhow::Result<()> {
        let (nodes, mut array) = (Vec::from_iter(hints.into_nodes()), Vec::new());
        if nodes.is_empty() {
            self.put_no_tags();
            return Ok(());
        }
        put_varint(&mut array, nodes.len() + 1);
        for node in nodes {
            NodeEndpoint::default()
                .with_node_id(wire_id(node.id))
                .with_host(node.address.host.into())
                .with_port(node.address.port.into())
                .with_rack(node.rack.map(Into::into))
                .encode(&mut array, self.version)?;
        }
        let (count, tag) = (1, 0);
        self.fields.extend([count, tag]);
        put_varint(&mut self.fields, array.len());
        self.fields.extend(array);
        Ok(())
    }

    fn finish(self) -> anyhow::Result<Reply> {
        let Self {
            mut fields,
            insertions,
            ..
        } = self;
        let encoded_bytes = fields.len();
        let record_bytes: usize = insertions.iter().map(|(_, records)| records.len()).sum();
        let len = i32::try_from(encoded_bytes - 4 + record_bytes)?;
        fields[..4].copy_from_slice(&len.to_be_bytes());

        let (fields, mut start) = (Bytes::from(fields), 0);
        let mut pieces = Vec::with_capacity(2 * insertions.len() + 1);
        for (end, records) in insertions {
            pieces.extend([fields.slice(start..end), records]);
            start = end;
        }
        pieces.push(fields.slice(start..));
        Ok(Reply::of(pieces, encoded_bytes))
    }
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The offsets that a reply has of a log.
pub fn shown(bounds: Bounds) -> [i64; 3] {
    [bounds.high_watermark, bounds.last_stable, bounds.start].map(wire_offset)
}

/// A partition without its records, and those.
fn describe(outcome: &Fetched, version: i16) -> (PartitionData, Bytes) {
    let (error_code, bounds, preferred, records) = match *outcome {
        Fetched::Read(ref records) => (0, Some(records.bounds()), None, Some(records)),
        Fetched::Withheld(bounds) => (0, Some(bounds), None, None),
        Fetched::Nearer(replica, bounds) => (0, Some(bounds), Some(replica), None),
        Fetched::Leader(leader) => (0, None, Some(leader), None),
        Fetched::Failed(code) => (code, None, None, None),
    };
    let [high_watermark, last_stable, start] = bounds.map_or([-1; 3], shown);
    let aborted = records
        .map(aborted_in)
        .unwrap_or_default()
        .into_iter()
        .map(|it| {
            fetch_response::AbortedTransaction::default()
                .with_producer_id(it.producer_id.into())
                .with_first_offset(wire_offset(it.first_offset))
        });
    let data = PartitionData::default()
        .with_error_code(error_code)
        .with_high_watermark(high_watermark)
        .with_last_stable_offset(last_stable)
        .with_log_start_offset(start)
        .with_aborted_transactions(Some(aborted.collect()))
        // Only a version that can name a rack is ever sent to another replica.
        .with_preferred_read_replica(preferred.map_or((-1).into(), wire_id));
    let records = records.map_or_else(Bytes::new, |records| match records.filler() {
        Some(filler) if version >= FIRST_VERSION_WITH_FILLER => filler.bytes().clone(),
        _ => records.bytes().clone(),
    });
    (data, records)
}

/// The aborted transactions that have a batch among `records`, in the order of those batches.
/// kafkajs takes at most one from the list at each record, so with any other list it would deliver
/// aborted records, or hide committed ones.
fn aborted_in(records: &Records) -> Vec<AbortedTransaction> {
    let aborted = records.aborted().iter();
    let keyed = aborted.map(|&aborted| ((aborted.producer_id, aborted.marker_offset), aborted));
    let mut unmet: BTreeMap<_, _> = keyed.collect();
    if unmet.is_empty() {
        return Vec::new();
    }
    let met = records.batches().flatten().filter_map(|batch| {
        let header = batch.header();
        let place = (header.producer_id()?, header.base_offset());
        let (&key, next) = unmet.range(place..).next()?;
        next.holds(header).then(|| unmet.remove(&key))?
    });
    met.collect()
}
