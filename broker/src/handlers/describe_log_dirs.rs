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
use crate::access::Operation;
use crate::error::ApiError;

const FIRST_VERSION_WITH_ERROR: i16 = 3;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let granted = context.cluster(Operation::Describe).map_err(ApiError::from);
    let (broker, engine) = match granted.and_then(|broker| Ok((broker, broker.engine()?))) {
        Ok(both) => both,
        // Earlier versions have no place for it.
        Err(_) if context.version() < FIRST_VERSION_WITH_ERROR => {
            return DescribeLogDirsResponse::default();
        }
        Err(error) => return DescribeLogDirsResponse::default().with_error_code(error.code),
    };
    let mut logs = match request.topics {
        None => engine.logs(),
        Some(topics) => {
            let names = topics.iter().flat_map(|it| {
                it.partitions
                    .iter()
                    .filter_map(|&index| PartitionName::new(&it.topic, index.try_into().ok()?).ok())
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
