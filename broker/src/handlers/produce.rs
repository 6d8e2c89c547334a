//! Produce.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse,
    TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use strandline_engine::{Appended, Batch, BatchHeader, Codec};
use strandline_replicator::{
    Acks, Cause, Error, Partition, ProducerEpoch, Ticket, TransactionalId, VerificationGuard,
};

use super::context::{RequestContext, TopicKey, timeout_of};
use super::reply::Reply;
use super::shared::batches::{self, pace};
use super::shared::numbers::{wire_epoch, wire_id, wire_offset};
use super::shared::partitions::LeaderHints;
use super::shared::sequences::RefusedSequences;
use super::shared::transactions::verify;
use super::{Fault, Work};
use crate::access::Operation;
use crate::error::ApiError;
use crate::metrics::Direction;
use crate::quotas::Rate;
use crate::topics::refuse_if_internal;

/// How long one request may take to have its batches checked and find room for them.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(30);
const COMMIT_TIMEOUT_MAX: Duration = Duration::from_secs(300);
/// A write that waits for room holds its request's memory. So it does not wait for a partition that
/// has been stuck for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest that a connection is left unread for a quota.
const DEBT_OF_NEWCOMERS_MAX: Duration = Duration::from_secs(20);
/// The longest that a connection is left unread.
const THROTTLE_MAX: Duration = Duration::from_secs(600);
/// About what a write holds until it is answered, here and in the replicator.
const WRITE_BYTES: usize = 256;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_WITH_HINTS: i16 = 10;
/// From here on, a write adds its partition to its transaction (KIP-890).
const FIRST_VERSION_THAT_ADDS: i16 = 12;
const FIRST_VERSION_WITH_IDS: i16 = 13;

type Write = Result<Ticket<Appended>, ApiError>;

/// A batch that has passed its checks.
struct Checked {
    partition: Partition,
    batch: Batch,
    acks: Acks,
    guard: Option<VerificationGuard>,
}

/// A request whose batches are in the logs, or have been refused.
struct Writes {
    wants_reply: bool,
    commit_began: Option<Instant>,
    /// Each with how many of `writes` are its own.
    topics: Vec<(TopicKey, usize)>,
    /// Each with its partition's index.
    writes: Vec<(i32, Write)>,
}

/// Gives the batches their places in the logs. `charge` pays for the request.
pub async fn handle<'a>(
    context: RequestContext<'a>,
    request: ProduceRequest,
    charge: impl Send + 'a,
) -> Work<'a> {
    let throttled = match throttle(&context, &request) {
        Ok(throttled) => throttled,
        Err(fault) => return Work::InTurn(Box::pin(async { Err(fault) })),
    };
    let writes = submit(&context, request).await;
    // The logs count the batches now, so a slow commit need not keep other requests out.
    let memory = context.reply_memory().try_for_writes(writes.held_bytes());
    let memory = memory.ok_or(charge);
    Work::Begun(Box::pin(async move {
        let _memory = memory;
        writes.answer(&context, throttled).await
    }))
}

/// Charges the client's quota, and leaves its connection unread for as long as that is overdrawn.
fn throttle(context: &RequestContext, request: &ProduceRequest) -> Result<Duration, Fault> {
    let Some(throttle) = context.throttle(Rate::Produce) else {
        return Ok(Duration::ZERO);
    };
    // A client that opens a connection for each request would never feel the pauses. Without
    // acks it would not try again, so the write would be lost.
    if request.acks != 0
        && !context.session().was_paused()
        && throttle.delay() > DEBT_OF_NEWCOMERS_MAX
    {
        return Err(Fault::OverQuota);
    }
    let batches = request
        .topic_data
        .iter()
        .flat_map(|it| &it.partition_data)
        .flat_map(|it| &it.records);
    let pause = throttle
        .charge(batches.map(|it| it.len()).sum())
        .min(THROTTLE_MAX);
    if !pause.is_zero() {
        context.metrics().traffic().throttled_requests.inc();
        context.session().pause(pause);
    }
    Ok(pause)
}

async fn submit(context: &RequestContext<'_>, mut request: ProduceRequest) -> Writes {
    let (version, began) = (context.version(), Instant::now());
    let deadline = began + SUBMIT_TIMEOUT;
    let commit_timeout = timeout_of(request.timeout_ms, COMMIT_TIMEOUT_MAX);
    let topics = Vec::from_iter(request.topic_data.iter().map(|topic| {
        let uses_ids = version >= FIRST_VERSION_WITH_IDS;
        let key = TopicKey::new(uses_ids, &topic.name, topic.topic_id);
        (key, topic.partition_data.len())
    }));
    let id = request
        .transactional_id
        .as_ref()
        .map(|id| context.transaction(id, Operation::Write))
        .transpose();
    let acks = (id.as_ref().map_err(|&error| error.into()))
        .and_then(|_| Ok(Acks::try_from(request.acks)?));
    let awaits_commit = matches!(acks, Ok(Acks::All));
    let mut checked = check(context, &topics, &mut request, acks, deadline).await;
    if (checked.iter().flatten()).any(|it| it.batch.header().is_transactional()) {
        // Boxed, as the future of every request would otherwise have room for it.
        let id = id.ok().flatten();
        Box::pin(guard_transaction(context, id.as_ref(), &mut checked)).await;
    }

    let mut writes = Vec::with_capacity(checked.len());
    let mut checked = checked.into_iter();
    for topic in &request.topic_data {
        for (data, checked) in topic.partition_data.iter().zip(&mut checked) {
            pace(writes.len()).await;
            let write = match checked {
                Ok(checked) => checked.submit(deadline, commit_timeout).await,
                Err(error) => Err(error),
            };
            writes.push((data.index, write));
        }
    }
    Writes {
        wants_reply: request.acks != 0,
        commit_began: awaits_commit.then_some(began),
        topics,
        writes,
    }
}

/// An outcome for each batch of the request, in order.
async fn check(
    context: &RequestContext<'_>,
    topics: &[(TopicKey, usize)],
    request: &mut ProduceRequest,
    acks: Result<Acks, ApiError>,
    deadline: Instant,
) -> Vec<Result<Checked, ApiError>> {
    let count = topics.iter().map(|(_, count)| count).sum();
    let (mut targets, mut unchecked) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for ((key, _), data) in topics.iter().zip(&mut request.topic_data) {
        let topic = acks.clone().and_then(|acks| {
            let topic = context.topic_by(key, Operation::Write)?;
            refuse_if_internal(topic.name())?;
            let batches = data.partition_data.iter().flat_map(|it| &it.records);
            topic.count_records(Direction::Received, batches.map(|it| it.len()).sum());
            Ok((topic.batch_rules()?, topic, acks))
        });
        for data in &mut data.partition_data {
            pace(targets.len()).await;
            let records = data.records.take().unwrap_or_default();
            targets.push(
                topic
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|(rules, topic, acks)| {
                        let partition = topic.partition(data.index)?;
                        screen(&records, context.version())?;
                        unchecked.push((records, *rules));
                        Ok((partition, *acks))
                    }),
            );
        }
    }
    let mut batches = batches::check(context.blocking_pool(), unchecked, deadline)
        .await
        .into_iter();
    let checked = targets.into_iter().map(|target: Result<_, ApiError>| {
        let (partition, acks) = target?;
        let batch = batches.next().expect("each target has a batch")?;
        Ok(Checked {
            partition,
            batch,
            acks,
            guard: None,
        })
    });
    checked.collect()
}

/// Refuses what a batch's header alone rules out.
fn screen(records: &[u8], version: i16) -> Result<(), ApiError> {
    if BatchHeader::parse(records)?.codec() == Codec::Zstd && version < FIRST_VERSION_WITH_ZSTD {
        let message = "zstd needs version 7 of Produce";
        return Err(ApiError::new(
            ResponseError::UnsupportedCompressionType,
            message,
        ));
    }
    Ok(())
}

/// Gives each transactional batch a guard, or refuses it. One that no coordinator knows of would open
/// a transaction that nothing ends. The coordinator is asked once, for all that are a log's first.
async fn guard_transaction(
    context: &RequestContext<'_>,
    id: Option<&TransactionalId>,
    checked: &mut [Result<Checked, ApiError>],
) {
    let (mut sender, mut unverified) = (None, Vec::new());
    for outcome in checked {
        let Some((write, producer)) = outcome.as_mut().ok().and_then(Checked::with_producer) else {
            continue;
        };
        let guard = match id {
            Some(_) if *sender.get_or_insert(producer) == producer => write
                .partition
                .verification_guard(producer)
                .map_err(ApiError::from),
            _ => Err(ApiError::new(
                ResponseError::InvalidTxnState,
                "transactional batches need a transactional id, and all must be of its producer",
            )),
        };
        match guard {
            Ok(None) => unverified.push((write.partition.clone(), outcome)),
            Ok(guard) => write.guard = guard,
            Err(error) => *outcome = Err(error),
        }
    }
    let (partitions, outcomes): (Vec<_>, Vec<_>) = unverified.into_iter().unzip();
    let Some((id, producer)) = id.zip(sender).filter(|_| !partitions.is_empty()) else {
        return;
    };
    let adds = context.version() >= FIRST_VERSION_THAT_ADDS;
    let guard = verify(id, producer, &partitions, adds).await;
    let mut refused = context.session().refused_sequences();
    for outcome in outcomes {
        if let Ok(write) = outcome
            && let Err(error) = write.accept(guard, producer, &mut refused)
        {
            *outcome = Err(error);
        }
    }
}

impl Checked {
    async fn submit(self, deadline: Instant, commit_timeout: Duration) -> Write {
        let left = deadline.checked_duration_since(Instant::now());
        let left = left.ok_or_else(|| Error::from(Cause::TimedOut))?;
        let mut submit = self.partition.submit(self.batch, self.acks);
        if let Some(guard) = self.guard {
            submit = submit.guarded(guard);
        }
        let ticket = submit.stall_timeout(STALL_TIMEOUT).timeout(left).await?;
        Ok(match self.acks {
            Acks::All => ticket.timeout(commit_timeout),
            _ => ticket,
        })
    }

    /// Takes the coordinator's answer for a batch of a transaction that the log does not have open.
    fn accept(
        &mut self,
        guard: Result<VerificationGuard, ResponseError>,
        producer: ProducerEpoch,
        refused: &mut RefusedSequences,
    ) -> Result<(), ApiError> {
        let stream = (
            self.partition.log_id(),
            self.partition.status()?.epoch,
            producer,
        );
        let sequence = self.batch.header().base_sequence().unwrap_or_default();
        match guard {
            Ok(guard) if refused.admit(stream, sequence) => self.guard = Some(guard),
            Ok(_) => return Err(ResponseError::OutOfOrderSequenceNumber.into()),
            // Not every producer retries a write after a coordinator's error.
            Err(ResponseError::CoordinatorNotAvailable) => {
                refused.refuse(stream, sequence);
                let message = "the transaction's coordinator did not answer";
                return Err(ApiError::new(ResponseError::NotEnoughReplicas, message));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// `None` unless it is transactional.
    fn with_producer(&mut self) -> Option<(&mut Self, ProducerEpoch)> {
        let header = Some(self.batch.header()).filter(|header| header.is_transactional())?;
        let (id, epoch) = header.producer_id().zip(header.producer_epoch())?;
        Some((self, ProducerEpoch { id, epoch }))
    }
}

impl Writes {
    /// About how much memory it holds.
    fn held_bytes(&self) -> usize {
        let names = self.topics.iter().map(|(key, _)| key.fields().0.len());
        (1 + self.topics.len() + self.writes.len()) * WRITE_BYTES + names.sum::<usize>()
    }

    async fn answer(
        self,
        context: &RequestContext<'_>,
        throttled: Duration,
    ) -> Result<Option<Reply>, Fault> {
        if !self.wants_reply {
            // Closing the connection makes the client look for the leader again.
            let error = self.writes.into_iter().find_map(|(_, write)| write.err());
            return error.map_or(Ok(None), |error| Err(Fault::Unacknowledged(error)));
        }
        let (mut topics, mut hints) = (
            Vec::with_capacity(self.topics.len()),
            LeaderHints::default(),
        );
        let mut writes = self.writes.into_iter();
        for (key, count) in self.topics {
            let mut partitions = Vec::with_capacity(count);
            for (index, write) in writes.by_ref().take(count) {
                let outcome = match write {
                    Ok(ticket) => ticket.await.map_err(ApiError::from),
                    Err(error) => Err(error),
                };
                let mut described = describe(outcome).with_index(index);
                if context.version() >= FIRST_VERSION_WITH_HINTS
                    && let Some((leader, epoch)) =
                        hints.hint(context, &key, index, described.error_code)
                {
                    described.current_leader = LeaderIdAndEpoch::default()
                        .with_leader_id(wire_id(leader))
                        .with_leader_epoch(wire_epoch(Some(epoch)));
                }
                partitions.push(described);
            }
            let (name, id) = key.fields();
            let topic =
                TopicProduceResponse::default().with_name(TopicName(name.to_owned().into()));
            topics.push(topic.with_topic_id(id).with_partition_responses(partitions));
        }
        let mut partitions = topics.iter().flat_map(|it| &it.partition_responses);
        if let Some(began) = self
            .commit_began
            .filter(|_| partitions.any(|it| it.error_code == 0))
        {
            context
                .metrics()
                .commits()
                .observe(began.elapsed().as_secs_f64());
        }
        let endpoints = hints.into_nodes().map(|node| {
            NodeEndpoint::default()
                .with_node_id(wire_id(node.id))
                .with_host(node.address.host.into())
                .with_port(node.address.port.into())
                .with_rack(node.rack.map(Into::into))
        });
        let response = ProduceResponse::default()
            .with_responses(topics)
            .with_throttle_time_ms(throttled.as_millis() as i32);
        context
            .responder()
            .reply(response.with_node_endpoints(endpoints.collect()))
    }
}

fn describe(outcome: Result<Appended, ApiError>) -> PartitionProduceResponse {
    let described = PartitionProduceResponse::default();
    match outcome {
        Ok(appended) => described
            .with_base_offset(wire_offset(appended.base_offset))
            .with_log_append_time_ms(appended.append_time.unwrap_or(-1))
            .with_log_start_offset(wire_offset(appended.log_start)),
        Err(error) => {
            let blame = |index: &i32| BatchIndexAndErrorMessage::default().with_batch_index(*index);
            let records = error.records().iter().map(blame).collect();
            let (code, message) = ApiError::fields::<()>(Err(error));
            (described.with_base_offset(-1))
                .with_record_errors(records)
                .with_error_code(code)
                .with_error_message(message)
        }
    }
}
