//! ConsumerGroupHeartbeat: all that a member of the consumer protocol sends (KIP-848).

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::context::RequestContext;
use super::shared::groups::stored;
use crate::access::Operation;
use crate::error::ApiError;
use crate::groups::consumer::{Assignor, compile};
use crate::groups::{Heartbeat, Partitions, TopicPartition};

pub async fn handle(
    context: &RequestContext<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let settings = context.settings();
    let interval =
        (settings.consumer_heartbeat_interval).min(settings.consumer_session_timeout / 3);
    beat(context, &request).await.map_or_else(
        |error| {
            let (code, message) = ApiError::fields::<()>(Err(error));
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code)
                .with_error_message(message)
        },
        |response| response.with_heartbeat_interval_ms(interval.as_millis() as i32),
    )
}

async fn beat(
    context: &RequestContext<'_>,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
    let group = context.group(&request.group_id, Operation::Read)?;
    let mut names = request.subscribed_topic_names.iter().flatten();
    names.try_for_each(|name| context.require_on_topic(name, Operation::Describe))?;
    let (beat, shard) = (heartbeat(context, request)?, group.shard()?);
    let (group_id, member_id) = (request.group_id.to_string(), beat.member_id.clone());
    let told = shard
        .run(move |shard, step| shard.consumer_heartbeat(step, &group_id, beat))
        .await;
    let told = told.map_err(|error| match error {
        ResponseError::GroupIdNotFound => ApiError::new(
            error,
            "the group's members speak the classic protocol, and either are no consumers or have an assignor of their own",
        ),
        _ => error.into(),
    })?;
    Ok(ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(member_id.into()))
        .with_member_epoch(told.epoch)
        .with_assignment(told.partitions.as_ref().map(assignment)))
}

fn heartbeat(
    context: &RequestContext,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<Heartbeat, ApiError> {
    let is_join = request.member_epoch == 0;
    let rebalance_timeout = request
        .rebalance_timeout_ms
        .try_into()
        .map(Duration::from_millis)
        .ok();
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    // In version 0, the coordinator gives a member its id.
    let member_id = match &*request.member_id {
        "" if is_join && context.version() == 0 => format!("{:032x}", fastrand::u128(..)),
        given => stored(given)?,
    };
    let problem = match request.instance_id.as_deref() {
        _ if request.group_id.is_empty() || member_id.is_empty() => {
            Some("a group and a member need ids")
        }
        Some("") => Some("an instance's id cannot be empty"),
        None if request.member_epoch == -2 => Some("only a static member can leave for a while"),
        _ if request.member_epoch < -2 => Some("there is no such epoch"),
        _ if is_join && !(subscribes && rebalance_timeout.is_some()) => {
            Some("a member must join with a subscription and a rebalance timeout")
        }
        _ => None,
    };
    problem.map_or(Ok(()), |problem| Err(ApiError::invalid_request(problem)))?;
    if let Some(pattern) = &request.subscribed_topic_regex {
        compile(pattern)
            .map_err(|why| ApiError::new(ResponseError::InvalidRegularExpression, why))?;
    }
    let unsupported = || {
        ApiError::new(
            ResponseError::UnsupportedAssignor,
            "the assignors are uniform and range",
        )
    };
    let assignor = request
        .server_assignor
        .as_ref()
        .map(|name| Assignor::named(name).ok_or_else(unsupported));
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let each = topics.iter().flat_map(|it| {
            it.partitions
                .iter()
                .map(|&index| TopicPartition::new(it.topic_id, index))
        });
        each.collect()
    });
    Ok(Heartbeat {
        member_id,
        epoch: request.member_epoch,
        client_id: context.client_id(),
        client_host: context.client_host(),
        instance_id: request.instance_id.as_deref().map(stored).transpose()?,
        rack: request.rack_id.as_deref().map(stored).transpose()?,
        rebalance_timeout,
        topics: (request.subscribed_topic_names.as_ref())
            .map(|names| names.iter().map(|it| it.to_string()).collect()),
        regex: request.subscribed_topic_regex.as_deref().map(str::to_owned),
        assignor: assignor.transpose()?,
        owned,
        user: context.authorized_user(),
    })
}

fn assignment(partitions: &Partitions) -> Assignment {
    let topics = TopicPartition::by_topic(partitions).into_iter();
    let topics = topics.map(|(id, indexes)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
