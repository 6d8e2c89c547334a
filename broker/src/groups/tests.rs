//! A shard on a real partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use strandline_engine::{LogId, PartitionName};
use strandline_replicator::{
    Context, LocalCluster, ProducerEpoch, Replicated, TransactionPhase, TransactionalId,
    VerificationGuard,
};
use uuid::Uuid;

use super::*;

pub const RULES: GroupRules = GroupRules {
    initial_delay: Duration::ZERO,
    min_session_timeout: Duration::ZERO,
    max_session_timeout: Duration::MAX,
    consumer_session_timeout: Duration::from_secs(45),
    max_members: 10,
};
const NOBODY: Caller = Caller {
    member_id: "",
    instance_id: None,
    generation: -1,
};

/// Topics, and how often they have changed.
#[derive(Default)]
pub struct Shapes(BTreeMap<String, TopicShape>, u64);

impl Shapes {
    pub fn of(topics: &[(&str, i32)]) -> Self {
        let mut shapes = Self::default();
        topics
            .iter()
            .for_each(|&(name, partitions)| shapes.set(name, partitions));
        shapes
    }

    pub fn set(&mut self, name: &str, partitions: i32) {
        self.1 += 1;
        let id = Uuid::from_u128(self.1.into());
        self.0
            .entry(name.into())
            .or_insert(TopicShape { id, partitions })
            .partitions = partitions;
    }

    pub fn partitions(&self, name: &str) -> Partitions {
        (0..self.0[name].partitions)
            .map(|index| TopicPartition::new(self.0[name].id, index))
            .collect()
    }
}

impl TopicSource for Shapes {
    fn version(&self) -> u64 {
        self.1
    }

    fn shape(&self, name: &str) -> Option<TopicShape> {
        self.0.get(name).copied()
    }

    fn names(&self, _: Option<&str>, _: &str) -> Vec<String> {
        self.0.keys().cloned().collect()
    }
}

struct Scene {
    cluster: LocalCluster,
    memory: Memory,
    machine: Replicated<Shard>,
}

impl Scene {
    fn new(memory_bytes: usize) -> Self {
        let (cluster, memory) = (
            LocalCluster::in_memory(1).unwrap(),
            Memory::new(memory_bytes),
        );
        let machine = start(&cluster, &memory);
        Self {
            cluster,
            memory,
            machine,
        }
    }

    fn restart(&mut self) {
        self.cluster.restart(1).unwrap();
        self.machine = start(&self.cluster, &self.memory);
    }

    fn run<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Shard, &mut Context) -> T + Send + 'static,
    ) -> T {
        self.machine.run(step).blocking().unwrap()
    }

    fn commit_as(
        &self,
        caller: Caller<'static>,
        topic: &str,
        offset: i64,
        transaction: Option<(ProducerEpoch, VerificationGuard)>,
    ) -> Outcome<()> {
        let (metadata, log_id) = (String::new(), LogId::new(topic.len() as u128));
        let committed = Committed {
            offset,
            leader_epoch: -1,
            metadata,
            unix_millis: 100,
            log_id,
        };
        let offsets = [(partition(topic), committed)].into();
        self.run(move |shard, step| shard.commit(step, "g", caller, offsets, transaction))
    }

    fn commit(&self, topic: &str, offset: i64) -> Outcome<()> {
        self.commit_as(NOBODY, topic, offset, None)
    }

    fn offset(&self, topic: &str) -> Outcome<Option<i64>> {
        let name = partition(topic);
        self.run(move |shard, _| shard.stable_offset("g", &name))
    }

    /// Commits an offset in a new transaction, and returns what ends that.
    fn begin(&self, offset: i64) -> impl FnOnce(bool) + use<> {
        let id: TransactionalId = self.cluster.node(1).transactional_id("id");
        let producer = id
            .init_producer(Duration::from_secs(60))
            .blocking()
            .unwrap();
        let guard = id.add_partitions(producer, std::slice::from_ref(self.machine.partition()));
        self.commit_as(
            NOBODY,
            "t",
            offset,
            Some((producer, guard.blocking().unwrap())),
        )
        .unwrap();
        move |commits| {
            id.end_in_epoch(producer, commits).blocking().unwrap();
            let over = [
                TransactionPhase::CompleteCommit,
                TransactionPhase::CompleteAbort,
            ];
            while !over.contains(&id.status().blocking().unwrap().unwrap().phase) {}
        }
    }

    fn beat(&self, epoch: i32) -> Outcome<i32> {
        let beat = Heartbeat {
            member_id: "m".into(),
            epoch,
            rebalance_timeout: Some(Duration::from_secs(60)),
            topics: Some(["t".into()].into()),
            ..Heartbeat::default()
        };
        self.run(|shard, step| shard.consumer_heartbeat(step, "g", beat))
            .map(|told| told.epoch)
    }

    fn expire(&self, cutoff: i64, deleted: &[u128]) {
        let deleted = deleted.iter().copied().map(LogId::new).collect();
        assert!(self.run(move |shard, step| shard.expire(step, cutoff, &deleted)));
    }

    fn has_group(&self) -> bool {
        self.run(|shard, _| shard.group("g").is_some())
    }
}

fn start(cluster: &LocalCluster, memory: &Memory) -> Replicated<Shard> {
    let partition = cluster
        .node(1)
        .open_partition("offsets", 1)
        .blocking()
        .unwrap();
    let (memory, topics) = (
        memory.share(),
        Arc::new(Shapes::of(&[("t", 1), ("other", 1)])),
    );
    let machine = partition
        .state_machine(move || Shard::new(memory.share(), RULES, topics.clone()))
        .unwrap();
    machine.call_idempotent("").blocking().unwrap();
    machine
}

fn partition(topic: &str) -> PartitionName {
    PartitionName::new(topic, 0).unwrap()
}

#[test]
fn an_offset_in_a_transaction_is_unstable_until_that_ends_and_counts_only_if_it_commits() {
    let mut scene = Scene::new(1 << 20);
    scene.commit("t", 1).unwrap();
    for (offset, commits, expected) in [(2, false, 1), (3, true, 3)] {
        let end = scene.begin(offset);
        assert_eq!(scene.offset("t"), Err(UnstableOffsetCommit));
        scene.expire(i64::MAX, &[]);
        end(commits);
        assert_eq!(scene.offset("t"), Ok(Some(expected)));
    }

    // Compaction will keep only the later record.
    let end = scene.begin(4);
    scene.commit("t", 5).unwrap();
    end(true);
    assert_eq!(scene.offset("t"), Ok(Some(5)));
    drop(scene.begin(6));
    scene.restart();
    assert_eq!(scene.offset("t"), Err(UnstableOffsetCommit));
    scene.begin(7)(false);
    assert_eq!(scene.offset("t"), Ok(Some(5)));
}

#[test]
fn offsets_expire_once_no_member_has_read_their_topic_for_long_enough() {
    let mut scene = Scene::new(1 << 20);
    for (topic, offset) in [("t", 1), ("other", 2), ("deleted", 3)] {
        scene.commit(topic, offset).unwrap();
    }
    let left = |scene: &Scene| ["t", "other", "deleted"].map(|it| scene.offset(it).unwrap());
    scene.expire(99, &[7]);
    assert_eq!(left(&scene), [Some(1), Some(2), None]);

    let epoch = scene.beat(0).unwrap();
    scene.restart();
    assert_eq!(scene.beat(epoch), Ok(epoch));
    scene.expire(100, &[]);
    assert_eq!(left(&scene), [Some(1), None, None]);

    // The group's own record is dated now.
    scene.beat(-1).unwrap();
    scene.expire(100, &[]);
    assert_eq!(left(&scene), [Some(1), None, None]);
    scene.expire(i64::MAX, &[]);
    assert!(!scene.has_group());
    scene.restart();
    assert!(!scene.has_group());
    assert_eq!(scene.memory.spare_bytes(), 1 << 20);
}

#[test]
fn only_what_no_member_uses_can_be_deleted() {
    let mut scene = Scene::new(1 << 20);
    scene.commit("t", 1).and(scene.commit("other", 2)).unwrap();
    scene.beat(0).unwrap();
    assert_eq!(
        scene.run(|shard, step| shard.delete(step, "g")),
        Err(NonEmptyGroup)
    );
    let both = [partition("t"), partition("other")].into();
    assert_eq!(
        scene.run(move |shard, step| shard.delete_offsets(step, "g", &both)),
        Ok(["t".into()].into())
    );
    assert_eq!(
        [scene.offset("t"), scene.offset("other")],
        [Ok(Some(1)), Ok(None)]
    );

    scene.beat(-1).unwrap();
    let end = scene.begin(3);
    assert_eq!(scene.run(|shard, step| shard.delete(step, "g")), Ok(true));
    end(true);
    assert!(!scene.has_group());
    scene.restart();
    assert_eq!(
        scene.run(|shard, step| shard.delete(step, "g")),
        Err(GroupIdNotFound)
    );
}

#[test]
fn with_no_memory_left_only_known_offsets_move() {
    let mut scene = Scene::new(1400);
    scene.commit("t", 1).unwrap();
    assert_eq!(scene.commit("other", 1), Err(InvalidCommitOffsetSize));
    assert_eq!(scene.beat(0), Err(GroupMaxSizeReached));
    scene.restart();
    assert_eq!(
        (scene.commit("t", 2), scene.offset("t")),
        (Ok(()), Ok(Some(2)))
    );
}
