//! The reply to Fetch, versions 4 to 11. It is encoded here because `kafka-protocol` would copy
//! the records into it.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use strandline_engine::{AbortedTransaction, Bounds, Records};
use strandline_replicator::NodeId;

use super::Fault;
use super::broker::{wire_id, wire_offset};
use super::reply::{Asked, Reply};
use super::reply_memory::Reservation;

/// Where compaction has left no record before the end of a log, Kafka sends an empty batch. Java,
/// librdkafka and kafka-python need it to move their position to the end. But kafka-go, whose
/// reader speaks no version past 10, starts again from the beginning when a reply holds only that.
const FIRST_VERSION_WITH_FILLER: i16 = 11;

/// A topic's name, and the indexes of some of its partitions.
pub type TopicPartitions = (String, Vec<i32>);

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

/// `outcomes` has one for each partition of `topics`.
pub fn encode(
    asked: Asked,
    error_code: i16,
    topics: &[TopicPartitions],
    outcomes: impl IntoIterator<Item = Fetched>,
) -> Result<Reply, Fault> {
    let mut outcomes = outcomes.into_iter();
    let mut fields = vec![0; 4];
    // Records, and where in `fields` they belong.
    let mut insertions = Vec::new();
    fields.put_i32(asked.correlation_id);
    fields.put_i32(0); // throttle time
    if asked.version >= 7 {
        fields.put_i16(error_code);
        fields.put_i32(0); // no session
    }
    // These counts and lengths all came in fields of the same width.
    fields.put_u32(topics.len() as u32);
    for (name, indexes) in topics {
        fields.put_u16(name.len() as u16);
        fields.put_slice(name.as_bytes());
        fields.put_u32(indexes.len() as u32);
        for (&index, outcome) in indexes.iter().zip(&mut outcomes) {
            fields.put_i32(index);
            let records = put_partition(&mut fields, outcome, asked.version);
            if !records.is_empty() {
                insertions.push((fields.len(), records));
            }
        }
    }

    let encoded_bytes = fields.len();
    let record_bytes: usize = insertions.iter().map(|(_, records)| records.len()).sum();
    let len = i32::try_from(encoded_bytes - 4 + record_bytes);
    let len = len.map_err(|error| Fault::Unencodable(error.into()))?;
    fields[..4].copy_from_slice(&len.to_be_bytes());

    let (fields, mut start) = (Bytes::from(fields), 0);
    let mut pieces = Vec::with_capacity(2 * insertions.len() + 1);
    for (end, records) in insertions {
        pieces.extend([fields.slice(start..end), records]);
        start = end;
    }
    pieces.push(fields.slice(start..));
    Ok(Reply {
        pieces,
        encoded_bytes,
        records: Reservation::default(),
        pause: None,
    })
}

/// Puts all but the records, and returns those.
fn put_partition(fields: &mut Vec<u8>, outcome: Fetched, version: i16) -> Bytes {
    let (error_code, bounds, preferred, records) = match outcome {
        Fetched::Read(records) => (0, Some(records.bounds()), None, Some(records)),
        Fetched::Withheld(bounds) => (0, Some(bounds), None, None),
        Fetched::Nearer(replica, bounds) => (0, Some(bounds), Some(replica), None),
        Fetched::Leader(leader) => (0, None, Some(leader), None),
        Fetched::Failed(code) => (code, None, None, None),
    };
    let [high_watermark, last_stable, start] = bounds.map_or([-1; 3], |bounds| {
        [bounds.high_watermark, bounds.last_stable, bounds.start].map(wire_offset)
    });
    fields.put_i16(error_code);
    fields.put_i64(high_watermark);
    fields.put_i64(last_stable);
    if version >= 5 {
        fields.put_i64(start);
    }
    let aborted = records.as_ref().map(aborted_in).unwrap_or_default();
    fields.put_u32(aborted.len() as u32);
    for transaction in aborted {
        fields.put_i64(transaction.producer_id);
        fields.put_i64(wire_offset(transaction.first_offset));
    }
    if version >= 11 {
        fields.put_i32(preferred.map_or(-1, |replica| wire_id(replica).0));
    }
    let records = records.map_or_else(Bytes::new, |records| match records.filler() {
        Some(filler) if version >= FIRST_VERSION_WITH_FILLER => filler.bytes().clone(),
        _ => records.into_bytes(),
    });
    fields.put_u32(records.len() as u32);
    records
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
