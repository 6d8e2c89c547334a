//! AlterReplicaLogDirs: moves replicas between this node's disks.

use std::path::{self, Path};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};

use super::context::RequestContext;
use crate::access::Operation;
use crate::broker::Broker;
use crate::error::ApiError;

pub async fn handle(
    context: &RequestContext<'_>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (broker, mut results) = (
        context.cluster(Operation::Alter).map_err(ApiError::from),
        Vec::new(),
    );
    for dir in request.dirs {
        for topic in dir.topics {
            let partitions = topic.partitions.iter().map(|&index| {
                let begun = broker
                    .clone()
                    .and_then(|it| begin(it, &topic.name, index, Path::new(&*dir.path)));
                let (code, _) = ApiError::fields(begun);
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            let result =
                AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect());
            results.push(result.with_topic_name(topic.name));
        }
    }
    AlterReplicaLogDirsResponse::default().with_results(results)
}

/// The move goes on after the reply, and DescribeLogDirs shows it until it is over.
fn begin(broker: &Broker, topic: &str, index: i32, to: &Path) -> Result<(), ApiError> {
    let (engine, partition) = (broker.engine()?, broker.topics().partition(topic, index)?);
    let disk = engine
        .disks()
        .into_iter()
        .find(|disk| path::absolute(&disk.dir).is_ok_and(|dir| dir == to));
    let dir = disk.ok_or(ResponseError::LogDirNotFound)?.dir;
    // Kafka's tool asks again until the reassignment has made the replica.
    let log = engine
        .log(partition.name())
        .filter(|log| log.id() == partition.log_id());
    let log = log.ok_or(ResponseError::ReplicaNotAvailable)?;
    let (moves, name) = (broker.log_moves().clone(), log.name().clone());
    if moves.lock().get(&name) == Some(&dir) {
        return Ok(());
    }
    let mut moved = log.move_to(&dir);
    if let Some(outcome) = moved.try_take() {
        return Ok(outcome?);
    }
    moves.lock().insert(name.clone(), dir);
    tokio::spawn(async move {
        if let Err(error) = moved.await {
            tracing::warn!(partition = %name, %error, "cannot move a replica to another disk");
        }
        moves.lock().remove(&name);
    });
    Ok(())
}
