//! DescribeLogDirs: this node's disks, and the size of each replica on them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};
use strandline_engine::{DiskStatus, Log, PartitionName};

use super::context::RequestContext;
use super::shared::offsets::partition_name;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let broker = context.broker();
    let Ok(engine) = broker.engine() else {
        return DescribeLogDirsResponse::default()
            .with_error_code(ResponseError::KafkaStorageError.code());
    };
    let mut logs = match request.topics {
        None => engine.logs(),
        Some(topics) => {
            let names = topics.iter().flat_map(|it| {
                it.partitions
                    .iter()
                    .filter_map(|&index| partition_name(&it.topic, index))
            });
            BTreeSet::from_iter(names)
                .iter()
                .filter_map(|name| engine.log(name))
                .collect()
        }
    };
    logs.retain(|log| broker.topics().get(log.name().topic()).is_some());
    let moves = broker.log_moves().lock().clone();
    // Asking a file system for its space can block.
    let results = broker.blocking_pool().run(move || {
        engine
            .disks()
            .into_iter()
            .map(|disk| describe(&disk, &logs, &moves))
            .collect()
    });
    DescribeLogDirsResponse::default().with_results(results.await)
}

fn describe(
    disk: &DiskStatus,
    logs: &[Log],
    moves: &BTreeMap<PartitionName, PathBuf>,
) -> DescribeLogDirsResult {
    let dir = path::absolute(&disk.dir).unwrap_or_else(|_| disk.dir.clone());
    let result = DescribeLogDirsResult::default().with_log_dir(dir.display().to_string().into());
    let space = disk
        .failure
        .is_none()
        .then(|| rustix::fs::statvfs(&dir).ok());
    let Some(space) = space.flatten() else {
        return result.with_error_code(ResponseError::KafkaStorageError.code());
    };
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for log in logs {
        let partition = DescribeLogDirsPartition::default()
            .with_partition_index(log.name().index().cast_signed());
        let is_here = |dir: Option<&Path>| dir == Some(&disk.dir);
        let partition = match is_here(log.dir().parent()) {
            true => partition.with_partition_size(log.size_bytes().cast_signed()),
            false if is_here(moves.get(log.name()).map(PathBuf::as_path)) => {
                partition.with_is_future_key(true)
            }
            false => continue,
        };
        topics
            .entry(log.name().topic())
            .or_default()
            .push(partition);
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(TopicName(name.to_owned().into()))
            .with_partitions(partitions)
    });
    let bytes = |blocks: u64| {
        blocks
            .saturating_mul(space.f_frsize)
            .try_into()
            .unwrap_or(i64::MAX)
    };
    result
        .with_total_bytes(bytes(space.f_blocks))
        .with_usable_bytes(bytes(space.f_bavail))
        .with_topics(topics.collect())
}
