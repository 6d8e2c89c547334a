//! Produce and InitProducerId.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse, TopicName,
};
use strandline_engine::{Appended, BatchHeader, Codec};
use strandline_replicator::{Acks, Cause, Error, Ticket};

use super::batches::pace;
use super::broker::{Broker, wire_offset};
use super::reply::{Asked, Reply};
use super::{Fault, batches, patience};
use crate::refusal::Refusal;
use crate::topics::refuse_if_internal;

/// How long one request may take to have its batches checked and find room for them.
const SUBMIT_PATIENCE: Duration = Duration::from_secs(30);
const COMMIT_PATIENCE_MAX: Duration = Duration::from_secs(300);
/// A write that waits for room holds its request's memory. So it does not wait for a partition that
/// has been stuck for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// About what a write holds until it is answered, here and in the replicator.
const WRITE_BYTES: usize = 256;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;

type Write = Result<Ticket<Appended>, Refusal>;

/// A request whose batches are in the logs, or have been refused.
pub struct Writes {
    wants_reply: bool,
    topics: Vec<(String, Vec<(i32, Write)>)>,
}

pub async fn submit(broker: &Broker, mut request: ProduceRequest, version: i16) -> Writes {
    let deadline = Instant::now() + SUBMIT_PATIENCE;
    let commit_patience = patience(request.timeout_ms, COMMIT_PATIENCE_MAX);
    let acks = Acks::try_from(request.acks).map_err(Refusal::from);

    let (mut targets, mut unchecked) = (Vec::new(), Vec::new());
    for topic in &mut request.topic_data {
        for data in &mut topic.partition_data {
            pace(targets.len()).await;
            let records = data.records.take().unwrap_or_default();
            targets.push(acks.clone().and_then(|acks| {
                refuse_if_internal(&topic.name)?;
                let partition = broker.topics.partition(&topic.name, data.index)?;
                screen(&records, version)?;
                unchecked.push(records);
                Ok((partition, acks))
            }));
        }
    }
    let batches = batches::check(broker, unchecked, deadline).await;

    let (mut batches, mut writes) = (batches.into_iter(), Vec::with_capacity(targets.len()));
    for target in targets {
        pace(writes.len()).await;
        let write = async {
            let (partition, acks) = target?;
            let batch = batches.next().expect("each target has a batch")?;
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.ok_or(Error::from(Cause::TimedOut))?;
            let submit = partition.submit(batch, acks).stall_timeout(STALL_TIMEOUT);
            let ticket = submit.timeout(left).await?;
            Ok(match acks {
                Acks::All => ticket.timeout(commit_patience),
                _ => ticket,
            })
        };
        writes.push(write.await);
    }

    let mut writes = writes.into_iter();
    let topics = request.topic_data.iter().map(|topic| {
        let indexes = topic.partition_data.iter().map(|data| data.index);
        (topic.name.to_string(), indexes.zip(&mut writes).collect())
    });
    Writes {
        wants_reply: request.acks != 0,
        topics: topics.collect(),
    }
}

/// Refuses what a batch's header alone rules out.
fn screen(records: &[u8], version: i16) -> Result<(), Refusal> {
    let header = BatchHeader::parse(records)?;
    if header.is_transactional() {
        // Nothing would ever end its transaction, and that would stop every careful reader.
        return Err(Refusal::no_transactions());
    }
    if header.codec() == Codec::Zstd && version < FIRST_VERSION_WITH_ZSTD {
        let message = "zstd needs version 7 of Produce";
        return Err(Refusal::new(
            ResponseError::UnsupportedCompressionType,
            message,
        ));
    }
    Ok(())
}

impl Writes {
    /// About how much memory it holds.
    pub fn held_bytes(&self) -> usize {
        let topics = self.topics.iter();
        let sizes = topics.map(|(name, writes)| name.len() + (1 + writes.len()) * WRITE_BYTES);
        WRITE_BYTES + sizes.sum::<usize>()
    }

    pub async fn answer(self, asked: Asked) -> Result<Option<Reply>, Fault> {
        if !self.wants_reply {
            // Closing the connection makes the client look for the leader again.
            let mut writes = self.topics.into_iter().flat_map(|(_, writes)| writes);
            let refusal = writes.find_map(|(_, write)| write.err());
            return refusal.map_or(Ok(None), |refusal| Err(Fault::Unacknowledged(refusal)));
        }
        let mut topics = Vec::with_capacity(self.topics.len());
        for (name, writes) in self.topics {
            let mut partitions = Vec::with_capacity(writes.len());
            for (index, write) in writes {
                let outcome = async { Ok(write?.await?) }.await;
                partitions.push(describe(outcome).with_index(index));
            }
            let topic = TopicProduceResponse::default().with_name(TopicName(name.into()));
            topics.push(topic.with_partition_responses(partitions));
        }
        asked.reply(ProduceResponse::default().with_responses(topics))
    }
}

fn describe(outcome: Result<Appended, Refusal>) -> PartitionProduceResponse {
    let described = PartitionProduceResponse::default();
    match outcome {
        Ok(appended) => described
            .with_base_offset(wire_offset(appended.base_offset))
            .with_log_append_time_ms(appended.append_time.unwrap_or(-1))
            .with_log_start_offset(wire_offset(appended.log_start)),
        refused => {
            let (code, message) = Refusal::fields(refused);
            (described.with_base_offset(-1))
                .with_error_code(code)
                .with_error_message(message)
        }
    }
}

/// A producer that asks for a new epoch gets a new id, as in Kafka.
pub fn init_producer_id(request: &InitProducerIdRequest) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => Err(Refusal::no_transactions().code),
        None => crate::cluster::random_producer_id().map_err(|error| {
            tracing::warn!(%error, "cannot make a producer id");
            ResponseError::CoordinatorLoadInProgress.code()
        }),
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(id.into()),
        Err(code) => response.with_error_code(code).with_producer_epoch(-1),
    }
}
