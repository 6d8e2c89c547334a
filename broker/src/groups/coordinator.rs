//! Runs a shard on each partition of `__consumer_offsets`, and finds a group's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::RwLock;
use strandline_engine::{ErrorKind, LogId, PartitionName};
use strandline_replicator::{Context, Error, Partition, Replicated, Replicator, Role, Ticket};
use tokio::time::sleep;

use super::TopicSource;
use super::memory::Memory;
use super::record::Committed;
use super::rules::{GROUP_BYTES_MAX, GroupRules};
use super::shard::Shard;
use super::waiter::Outcome;
use crate::access::Authorizer;
use crate::error::ApiError;
use crate::settings::{Settings, SettingsError, TopicSettings};
use crate::topics::{Layout, OFFSETS_TOPIC, Topics};
use crate::wire::operator::GroupOffset;

/// Every record of a group repeats its id.
const GROUP_ID_BYTES_MAX: usize = 1024;

/// One node's part in coordinating groups.
pub struct Coordinator {
    replicator: Replicator,
    topics: Arc<Topics>,
    source: Arc<dyn TopicSource>,
    settings: Arc<Settings>,
    memory: Memory,
    /// By partition. The topic is never resized.
    shards: RwLock<Vec<Option<Replicated<Shard>>>>,
}

/// A group as ListGroups shows it.
pub struct GroupSummary {
    pub id: String,
    pub kind: &'static str,
    pub protocol_type: String,
    pub state: &'static str,
}

/// The way to one shard. Its steps fail unless this node leads it.
pub struct ShardHandle {
    machine: Replicated<Shard>,
    timeout: Duration,
}

impl Coordinator {
    pub fn new(
        replicator: Replicator,
        topics: Arc<Topics>,
        authorizer: Arc<Authorizer>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            source: topics.source(authorizer),
            memory: Memory::new(settings.group_memory_max_bytes),
            shards: RwLock::default(),
            replicator,
            topics,
            settings,
        }
    }

    /// Ends sessions and expires offsets, even where no request ever comes. It never returns.
    pub async fn run(self: Arc<Self>) {
        let host = async {
            loop {
                let changed = self.topics.changed();
                (0..self.shard_count()).for_each(|index| drop(self.shard(index)));
                changed.await;
            }
        };
        let expire = async {
            loop {
                sleep(self.settings.offsets_check_interval).await;
                for shard in self.led_shards() {
                    // What fails is left for the next time.
                    let _ = self.expire(&shard).await;
                }
            }
        };
        tokio::join!(host, expire);
    }

    pub fn shard_of(&self, group_id: &str) -> Outcome<ShardHandle> {
        let shard = self.shard(self.index_of(group_id)?);
        shard.ok_or(ResponseError::NotCoordinator)
    }

    fn led_shards(&self) -> Vec<ShardHandle> {
        let shards = (0..self.shard_count()).filter_map(|index| self.shard(index));
        (shards.filter(|it| it.partition().role().is_ok_and(|role| role == Role::Leader))).collect()
    }

    /// The groups that this node coordinates, and whether that is all of them.
    pub async fn summaries(&self) -> (Vec<GroupSummary>, bool) {
        self.gather(|shard| {
            let each = shard.groups().map(|(id, group)| {
                let (kind, protocol_type, state) = group.summary();
                GroupSummary {
                    id: id.clone(),
                    kind,
                    protocol_type: protocol_type.to_owned(),
                    state,
                }
            });
            each.collect()
        })
        .await
    }

    /// The same for their offsets, of one `topic` or all, in the logs that this node sees now.
    pub async fn offsets(&self, topic: Option<String>) -> (Vec<GroupOffset>, bool) {
        let gathered = self.gather(move |shard| {
            let groups = shard
                .groups()
                .filter_map(|(id, _)| Some((id, shard.offsets(id)?)));
            let offsets = groups.flat_map(|(id, offsets)| {
                let id = Arc::<str>::from(id.as_str());
                offsets.iter().map(move |it| (id.clone(), it))
            });
            let wanted =
                offsets.filter(|(_, (name, _))| topic.as_ref().is_none_or(|it| it == name.topic()));
            let each = wanted.map(|(group, (name, it))| {
                (
                    it.log_id,
                    GroupOffset {
                        group,
                        partition: name.clone(),
                        offset: it.offset,
                    },
                )
            });
            each.collect()
        });
        let (all, is_complete) = gathered.await;
        let live = all
            .into_iter()
            .filter(|(log_id, it)| self.log_id(&it.partition) == Some(*log_id));
        (live.map(|(_, offset)| offset).collect(), is_complete)
    }

    async fn gather<T: Send + 'static>(
        &self,
        read: impl Fn(&Shard) -> Vec<T> + Clone + Send + 'static,
    ) -> (Vec<T>, bool) {
        let steps = Vec::from_iter(self.led_shards().iter().map(|shard| {
            let read = read.clone();
            shard.run(move |shard, _| Ok(read(shard)))
        }));
        let (mut all, mut is_complete) = (Vec::new(), true);
        for step in steps {
            match step.await {
                Ok(found) => all.extend(found),
                Err(error) => is_complete &= error == ResponseError::NotCoordinator,
            }
        }
        (all, is_complete)
    }

    /// The partition whose leader coordinates a group. The first call creates the topic.
    pub async fn partition_of(&self, group_id: &str) -> Result<Partition, ApiError> {
        let unavailable = |why: String| ApiError::new(ResponseError::CoordinatorNotAvailable, why);
        if group_id.len() > GROUP_ID_BYTES_MAX {
            let message = format!("a group's id has at most {GROUP_ID_BYTES_MAX} bytes");
            return Err(ApiError::new(ResponseError::InvalidGroupId, message));
        }
        if self.shard_count() == 0 {
            let created = self.create_topic().await;
            created.map_err(|why| unavailable(format!("{OFFSETS_TOPIC} is not there: {why}")))?;
        }
        let shard = self.shard_of(group_id);
        let shard =
            shard.map_err(|_| unavailable("the group's partition is being created".into()))?;
        Ok(shard.partition().clone())
    }

    /// From the replicator's view of the store, which can be older than our own election.
    pub fn log_id(&self, name: &PartitionName) -> Option<LogId> {
        Some(self.replicator.partition(name).ok()?.log_id())
    }

    /// Those of `logs` that are proven to be deleted.
    pub async fn deleted(
        &self,
        mut logs: BTreeSet<(PartitionName, LogId)>,
    ) -> Outcome<BTreeSet<LogId>> {
        logs.retain(|(name, log_id)| self.log_id(name) != Some(*log_id));
        // Clients retry this error at the same node.
        (self.topics.deleted(logs).await).or(Err(ResponseError::CoordinatorLoadInProgress))
    }

    async fn expire(&self, shard: &ShardHandle) -> Outcome<()> {
        let logs = shard
            .run(|shard, _| Ok(logs_of(shard.all_offsets())))
            .await?;
        let deleted = Arc::new(self.deleted(logs).await.unwrap_or_default());
        let retention = self.settings.offsets_retention.as_millis() as i64;
        loop {
            let deleted = deleted.clone();
            let step = shard.run(move |shard, context| {
                let cutoff = context.unix_millis().saturating_sub(retention);
                Ok(shard.expire(context, cutoff, &deleted))
            });
            if step.await? {
                return Ok(());
            }
        }
    }

    fn shard_count(&self) -> usize {
        self.topics
            .get(OFFSETS_TOPIC)
            .map_or(0, |it| it.partition_count())
    }

    fn index_of(&self, group_id: &str) -> Outcome<usize> {
        if group_id.len() > GROUP_ID_BYTES_MAX {
            return Err(ResponseError::InvalidGroupId);
        }
        (hash(group_id).checked_rem(self.shard_count())).ok_or(ResponseError::NotCoordinator)
    }

    /// Starts the shard's machine if its partition is new.
    fn shard(&self, index: usize) -> Option<ShardHandle> {
        let partition = self.topics.partition(OFFSETS_TOPIC, index as i32).ok()?;
        let running = |shards: &[Option<Replicated<Shard>>]| {
            let machine = shards.get(index)?.as_ref()?;
            (machine.partition().log_id() == partition.log_id()).then(|| machine.clone())
        };
        let known = running(&self.shards.read());
        let machine = known.or_else(|| {
            let mut shards = self.shards.write();
            let machine = running(&shards).or_else(|| self.start(&partition))?;
            let len = shards.len().max(index + 1);
            shards.resize(len, None);
            Some(shards[index].insert(machine).clone())
        })?;
        let timeout = self.settings.offsets_commit_timeout;
        Some(ShardHandle { machine, timeout })
    }

    fn start(&self, partition: &Partition) -> Option<Replicated<Shard>> {
        let settings = &self.settings;
        let rules = GroupRules {
            initial_delay: settings.group_initial_rebalance_delay,
            min_session_timeout: settings.group_min_session_timeout,
            max_session_timeout: settings.group_max_session_timeout,
            consumer_session_timeout: settings.consumer_session_timeout,
            max_members: settings.group_max_size,
        };
        let (memory, topics) = (self.memory.share(), self.source.clone());
        let new = move || Shard::new(memory.share(), rules, topics.clone());
        partition.state_machine(new).ok()
    }

    async fn create_topic(&self) -> anyhow::Result<()> {
        let layout = Layout::Counts {
            partitions: Some(self.settings.offsets_partitions as usize),
            replicas: self.settings.offsets_replication_factor,
        };
        let overrides = self.topic_settings()?;
        self.topics.ensure(OFFSETS_TOPIC, layout, overrides).await?;
        Ok(())
    }

    /// Whatever the broker's defaults, nothing may be deleted by age or refused for its size.
    fn topic_settings(&self) -> Result<TopicSettings, SettingsError> {
        let mut topic = TopicSettings::default();
        let batch_bytes = GROUP_BYTES_MAX.next_power_of_two();
        topic.set("cleanup.policy", "compact")?;
        topic.set(
            "segment.bytes",
            &self.settings.offsets_segment_bytes.to_string(),
        )?;
        topic.set("max.message.bytes", &batch_bytes.to_string())?;
        // A load that has read an offset must still find its tombstone.
        topic.set("delete.retention.ms", "86400000")?;
        // The timestamps are ours, so no limit on producers' should apply.
        topic.set("message.timestamp.type", "LogAppendTime")?;
        Ok(topic)
    }
}

impl ShardHandle {
    pub fn partition(&self) -> &Partition {
        self.machine.partition()
    }

    /// Queues `step` at once. It is answered when all that it has seen or written is committed.
    pub fn run<
        T: Send + 'static,
        F: FnOnce(&mut Shard, &mut Context) -> Outcome<T> + Send + 'static,
    >(
        &self,
        step: F,
    ) -> impl Future<Output = Outcome<T>> + use<T, F> {
        outcome(self.machine.run_on_lease(step).timeout(self.timeout))
    }

    /// As [`run`](Self::run), but only once the other replicas have confirmed that this node leads.
    pub async fn run_confirmed<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Shard, &mut Context) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        outcome(self.machine.run(step).timeout(self.timeout)).await
    }
}

/// A step that takes too long may still be committed.
async fn outcome<T>(step: Ticket<Outcome<T>>) -> Outcome<T> {
    step.await.map_err(|error: Error| match error.kind() {
        ErrorKind::NotLeader
        | ErrorKind::FencedEpoch
        | ErrorKind::UnknownPartition
        | ErrorKind::UnknownLogId
        | ErrorKind::Storage => ResponseError::NotCoordinator,
        ErrorKind::Busy | ErrorKind::OffsetNotAvailable => ResponseError::CoordinatorLoadInProgress,
        ErrorKind::FencedProducer => ResponseError::InvalidProducerEpoch,
        ErrorKind::InvalidTransactionState => ResponseError::InvalidTxnState,
        ErrorKind::BatchTooLarge => ResponseError::InvalidCommitOffsetSize,
        _ => ResponseError::CoordinatorNotAvailable,
    })?
}

/// The logs that `offsets` are of, for [`Coordinator::deleted`] to judge.
pub fn logs_of<'a>(
    offsets: impl Iterator<Item = (&'a PartitionName, &'a Committed)>,
) -> BTreeSet<(PartitionName, LogId)> {
    (offsets.map(|(name, offset)| (name.clone(), offset.log_id))).collect()
}

/// Java's hash of a string, so that a group has the partition that a Kafka operator expects.
fn hash(group_id: &str) -> usize {
    let units = group_id.encode_utf16().map(i32::from);
    let hash = units.fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit));
    hash.checked_abs().unwrap_or(0) as usize
}
