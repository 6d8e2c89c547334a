//! Produce and InitProducerId.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse, TopicName,
};
use strandline_engine::{Appended, Batch, BatchError, BatchHeader, Codec};
use strandline_replicator::{Acks, Cause, Error, Ticket};

use super::broker::{Broker, wire_offset};
use super::reply::{Asked, Reply};
use super::{Fault, patience};
use crate::refusal::Refusal;
use crate::topics::refuse_if_internal;

/// How long one request may take to have its batches checked and find room for them.
const SUBMIT_PATIENCE: Duration = Duration::from_secs(30);
const COMMIT_PATIENCE_MAX: Duration = Duration::from_secs(300);
/// An uncompressed batch up to this size is checked sooner than a thread could be woken for it.
const QUICK_CHECK_BYTES: usize = 128 << 10;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;

type Write = Result<Ticket<Appended>, Refusal>;

/// A request whose batches are in the logs, or have been refused.
pub struct Writes {
    wants_reply: bool,
    topics: Vec<(String, Vec<(i32, Write)>)>,
}

struct Submission<'a> {
    broker: &'a Broker,
    version: i16,
    acks: Result<Acks, Refusal>,
    commit_patience: Duration,
    deadline: Instant,
    frame_bytes: usize,
    /// A batch inflated past the limit. One request gets to waste that much time only once.
    bomb: Option<BatchError>,
}

pub async fn submit(
    broker: &Broker,
    request: ProduceRequest,
    version: i16,
    frame_bytes: usize,
) -> Writes {
    let mut submission = Submission {
        broker,
        version,
        acks: Acks::try_from(request.acks).map_err(Refusal::from),
        commit_patience: patience(request.timeout_ms, COMMIT_PATIENCE_MAX),
        deadline: Instant::now() + SUBMIT_PATIENCE,
        frame_bytes,
        bomb: None,
    };
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for topic in request.topic_data {
        let mut writes = Vec::with_capacity(topic.partition_data.len());
        for data in topic.partition_data {
            writes.push((data.index, submission.write(&topic.name, data).await));
            tokio::task::coop::consume_budget().await;
        }
        topics.push((topic.name.to_string(), writes));
    }
    Writes {
        wants_reply: request.acks != 0,
        topics,
    }
}

impl Submission<'_> {
    async fn write(&mut self, topic: &str, data: PartitionProduceData) -> Write {
        let acks = self.acks.clone()?;
        refuse_if_internal(topic)?;
        let partition = self.broker.topics.partition(topic, data.index)?;
        let left = self.deadline.checked_duration_since(Instant::now());
        let left = left.ok_or(Error::from(Cause::TimedOut))?;
        let batch = self.check(data.records.unwrap_or_default()).await?;
        let ticket = partition.submit(batch, acks).timeout(left).await?;
        Ok(match acks {
            Acks::All => ticket.timeout(self.commit_patience),
            _ => ticket,
        })
    }

    async fn check(&mut self, mut bytes: Bytes) -> Result<Batch, Refusal> {
        let header = BatchHeader::parse(&bytes)?;
        if header.is_transactional() {
            // Nothing would ever end its transaction, and that would stop every careful reader.
            return Err(no_transactions());
        }
        if header.codec() == Codec::Zstd && self.version < FIRST_VERSION_WITH_ZSTD {
            let message = "zstd needs version 7 of Produce";
            return Err(Refusal::new(
                ResponseError::UnsupportedCompressionType,
                message,
            ));
        }
        // The log counts a batch by its size, so it must not keep a much larger request alive.
        if bytes.len() < self.frame_bytes / 4 {
            bytes = Bytes::copy_from_slice(&bytes);
        }
        if header.codec() == Codec::None && bytes.len() <= QUICK_CHECK_BYTES {
            return Ok(Batch::parse(bytes)?);
        }
        if let Some(bomb) = self.bomb.clone() {
            return Err(bomb.into());
        }
        let checked = self.broker.checks.run(|| Batch::parse(bytes)).await;
        if let Err(bomb @ BatchError::RecordsTooLarge { .. }) = &checked {
            self.bomb = Some(bomb.clone());
        }
        Ok(checked?)
    }
}

impl Writes {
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
pub async fn init_producer_id(
    broker: &Broker,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let id = match request.transactional_id {
        Some(_) => Err(no_transactions().code),
        None => broker.producer_ids.next().await.map_err(|error| {
            tracing::warn!(%error, "cannot take producer ids");
            ResponseError::CoordinatorLoadInProgress.code()
        }),
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response.with_producer_id(id.into()),
        Err(code) => response.with_error_code(code).with_producer_epoch(-1),
    }
}

/// The one code that both Java and librdkafka take as fatal, and show.
pub(super) fn no_transactions() -> Refusal {
    Refusal::new(
        ResponseError::TransactionalIdAuthorizationFailed,
        "this broker does not support transactions; remove transactional.id",
    )
}
