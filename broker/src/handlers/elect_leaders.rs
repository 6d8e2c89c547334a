//! ElectLeaders: preferred or unclean elections.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use strandline_replicator::Partition;
use tokio::time::{Instant, timeout_at};

use super::context::RequestContext;
use super::context::timeout_of;
use crate::access::Operation;
use crate::broker::Broker;
use crate::cluster::best_replica;
use crate::error::ApiError;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
const TIMEOUT_MAX: Duration = Duration::from_secs(60);
const ELECTIONS_AT_ONCE: usize = 256;

pub async fn handle(
    context: &RequestContext<'_>,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let (granted, is_all) = (
        context.cluster(Operation::Alter),
        request.topic_partitions.is_none(),
    );
    let deadline = Instant::now() + timeout_of(request.timeout_ms, TIMEOUT_MAX);
    let topics = request.topic_partitions.unwrap_or_else(|| {
        let all = granted
            .iter()
            .flat_map(|broker| broker.topics().all())
            .map(|(name, topic)| {
                let indexes = (0..topic.partition_count() as i32).collect();
                TopicPartitions::default()
                    .with_topic(TopicName(name.into()))
                    .with_partitions(indexes)
            });
        all.collect()
    });
    let asked = topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.clone(), index)));
    let elections = stream::iter(BTreeSet::from_iter(asked)).map(async |(topic, index)| {
        let election = async {
            let broker = granted?;
            let partition = broker.topics().partition(&topic, index)?;
            match request.election_type {
                PREFERRED => elect_preferred(&partition).await,
                UNCLEAN => elect_uncleanly(broker, &partition).await,
                _ => Err(ApiError::invalid_request(
                    "there is no such type of election",
                )),
            }
        };
        let outcome = timeout_at(deadline, election).await;
        (
            topic,
            index,
            outcome.unwrap_or(Err(ResponseError::RequestTimedOut.into())),
        )
    });
    let mut results = BTreeMap::<_, Vec<_>>::new();
    for (topic, index, outcome) in elections
        .buffered(ELECTIONS_AT_ONCE)
        .collect::<Vec<_>>()
        .await
    {
        if !(is_all
            && outcome
                .as_ref()
                .is_err_and(|it| it.is(ResponseError::ElectionNotNeeded)))
        {
            let (code, message) = ApiError::fields(outcome);
            let result = PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code);
            results
                .entry(topic)
                .or_default()
                .push(result.with_error_message(message));
        }
    }
    let results = results.into_iter().map(|(topic, results)| {
        ReplicaElectionResult::default()
            .with_topic(topic)
            .with_partition_result(results)
    });
    let error = granted.err().filter(|_| context.version() > 0);
    ElectLeadersResponse::default()
        .with_error_code(error.map_or(0, |it| it.code()))
        .with_replica_election_results(results.collect())
}

async fn elect_preferred(partition: &Partition) -> Result<(), ApiError> {
    let status = partition.status()?;
    match status
        .moving_to
        .as_ref()
        .unwrap_or(&status.replicas)
        .first()
    {
        first if first == status.leader.as_ref() => Err(ResponseError::ElectionNotNeeded.into()),
        Some(&first) if status.isr.contains(&first) => (partition.move_leadership(first).await)
            .map_err(|error| ApiError::new(ResponseError::PreferredLeaderNotAvailable, error)),
        _ => Err(ResponseError::PreferredLeaderNotAvailable.into()),
    }
}

/// Of the replicas that are running, the one with the best log is elected.
async fn elect_uncleanly(broker: &Broker, partition: &Partition) -> Result<(), ApiError> {
    let status = partition.status()?;
    if status.leader.is_some() && status.waiting.is_none() {
        return Err(ResponseError::ElectionNotNeeded.into());
    }
    let unavailable = |why: String| ApiError::new(ResponseError::EligibleLeadersNotAvailable, why);
    let best = best_replica(broker.replicator(), partition.name(), &status.replicas).await;
    let best = best.map_err(|error| unavailable(format!("cannot compare the logs: {error}")))?;
    let to = best.ok_or_else(|| unavailable("no replica with a usable log is running".into()))?;
    tracing::warn!(partition = %partition.name(), %to, "a client asks for an unclean election");
    Ok(partition.force_election_as_of(to, status.version).await?)
}
