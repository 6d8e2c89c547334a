//! What stays the same throughout one seed.

use std::time::Duration;

use fastrand::Rng;
use strandline_engine::{Durability, Engine, EngineBuilder, LogConfig, PartitionName, ReadMode};
use strandline_replicator::{NodeId, Replicator, ReplicatorBuilder};

use super::workload::Workload;
use crate::campaign::pick;

/// The second is used only with two disks.
pub const DATA_DIRS: [&str; 2] = ["/data", "/more"];
/// What a node is given in place of a directory that is not mounted.
const BARE_MOUNT_POINT: &str = "/bare";
/// A tenth of the default. Every timer of the protocol keeps pace with it.
pub const LAG_LIMIT: Duration = Duration::from_secs(1);

/// A step picks one of a front-end's partitions by a number below this, which many counts divide.
const FRONT_END_PARTITIONS: usize = 60;

#[derive(Clone, Debug)]
pub struct Setup {
    pub nodes: usize,
    pub partitions: usize,
    pub workload: Workload,
    /// The settings that a partition begins with.
    pub log_config: LogConfig,
    /// Each run of a node takes one of these.
    pub durabilities: &'static [Durability],
    /// Whether as many replicas as min ISR may lose data at once.
    pub exceeds_budget: bool,
    /// Whether partitions may be set to allow unclean elections.
    pub allows_unclean_elections: bool,
    /// Whether a node's clock may fall behind. If not, producers' clocks may be far ahead. With
    /// both, nothing would tell a record's age.
    pub has_slow_clock: bool,
    /// Whether some runs of the nodes are of the next release.
    pub mixes_releases: bool,
    /// Whether the history ends with a restore of the store.
    pub restores_store: bool,
    pub has_two_disks: bool,
    /// The nodes have from one shard up to this many.
    shards_max: usize,
    pub network_latency: Duration,
    pub disk_latency: Duration,
    pub store_latency: Duration,
    /// The share of frames that are held up or lost, and of store calls that go wrong.
    pub network_trouble: f32,
    pub store_trouble: f32,
    pub lease: Duration,
    pub election_stagger: Duration,
    pub preferred_leader_delay: Option<Duration>,
    partition_window_bytes: usize,
    connection_window_bytes: usize,
    read_mode: ReadMode,
    journal_bytes: u64,
    direct_sync_bytes: usize,
    cache_bytes: usize,
    queued_bytes: usize,
    checkpoint_interval: Duration,
    maintenance_interval: Duration,
    compaction_map_bytes: usize,
}

pub fn node_id(node: usize) -> NodeId {
    NodeId::new(node as u32)
}

pub fn node_index(id: NodeId) -> usize {
    id.get() as usize
}

impl Setup {
    pub fn draw(seed: u64) -> Self {
        use Durability::{Fsync, PageCache};
        let rng = &mut Rng::with_seed(seed).fork();
        let (micros, millis) = (Duration::from_micros, Duration::from_millis);
        let workload = Workload::draw(rng);
        Self {
            workload,
            log_config: workload.draw_config(rng),
            nodes: pick(rng, &[1, 2, 2, 3, 3, 3, 3, 3, 4, 4, 5]),
            partitions: pick(rng, &[1, 1, 1, 2, 3]),
            durabilities: match rng.u8(..8) {
                0 => &[PageCache],
                1 => &[Fsync, PageCache],
                _ => &[Fsync],
            },
            exceeds_budget: rng.u8(..6) == 0,
            allows_unclean_elections: rng.u8(..8) == 0,
            has_slow_clock: rng.u8(..3) == 0,
            mixes_releases: rng.u8(..4) == 0,
            restores_store: rng.u8(..10) == 0,
            network_latency: micros(pick(rng, &[100, 1000, 8000])),
            disk_latency: micros(pick(rng, &[50, 500, 3000])),
            store_latency: micros(pick(rng, &[300, 3000, 20_000])),
            network_trouble: pick(rng, &[0.0, 0.0, 0.002, 0.02]),
            store_trouble: pick(rng, &[0.0, 0.0, 0.05, 0.3]),
            lease: millis(pick(rng, &[200, 200, 600])),
            election_stagger: millis(pick(rng, &[0, 10, 50])),
            preferred_leader_delay: pick(rng, &[None, Some(millis(100)), Some(millis(1500))]),
            partition_window_bytes: pick(rng, &[200, 4 << 10, 8 << 20]),
            connection_window_bytes: pick(rng, &[300, 8 << 10, 32 << 20]),
            read_mode: pick(rng, &[ReadMode::Mapped, ReadMode::Copied]),
            journal_bytes: pick(rng, &[16 << 10, 64 << 10]),
            direct_sync_bytes: pick(rng, &[1, 1, 1 << 10, 4 << 10, 256 << 10]),
            cache_bytes: pick(rng, &[0, 0, 16 << 10, 1 << 20]),
            queued_bytes: pick(rng, &[2 << 10, 1 << 20, 1 << 20]),
            checkpoint_interval: millis(pick(rng, &[50, 500, 5000])),
            maintenance_interval: millis(match workload.sheds_records {
                true => pick(rng, &[40, 300]),
                false => 30_000,
            }),
            compaction_map_bytes: pick(rng, &[200, 64 << 10]),
            has_two_disks: rng.u8(..4) == 0,
            shards_max: pick(rng, &[1, 1, 2, 3]),
        }
    }

    /// Within the promises of the default settings. The front-end makes its own partitions.
    pub fn for_front_end(nodes: usize, seed: u64) -> Self {
        let drawn = Self::draw(seed);
        Self {
            nodes,
            partitions: FRONT_END_PARTITIONS,
            workload: Workload {
                has_producers: true,
                ..Workload::default()
            },
            durabilities: &[Durability::Fsync],
            exceeds_budget: false,
            allows_unclean_elections: false,
            restores_store: false,
            ..drawn
        }
    }

    pub fn names(&self) -> Vec<PartitionName> {
        (0..self.partitions as u32)
            .filter_map(|index| PartitionName::new("p", index).ok())
            .collect()
    }

    /// `unmounted` is the index of a directory that the node is to lack.
    pub fn engine(&self, unmounted: Option<usize>) -> EngineBuilder {
        let mut dirs = DATA_DIRS;
        unmounted.inspect(|&index| dirs[index] = BARE_MOUNT_POINT);
        let second = self.has_two_disks.then_some(dirs[1]);
        (second.into_iter())
            .fold(Engine::builder(dirs[0]), EngineBuilder::add_dir)
            .read_mode(self.read_mode)
            .journal_bytes(self.journal_bytes)
            .direct_sync_bytes(self.direct_sync_bytes)
            .cache_bytes(self.cache_bytes)
            .max_queued_bytes_per_log(self.queued_bytes)
            .checkpoint_interval(self.checkpoint_interval)
            .maintenance_interval(self.maintenance_interval)
            .compaction_map_bytes(self.compaction_map_bytes)
    }

    pub fn replicator(&self, node: usize, engine: &Engine) -> ReplicatorBuilder {
        Replicator::builder(node_id(node), engine)
            .threads(self.shards_max - node % self.shards_max)
            .lag_limit(LAG_LIMIT)
            .lease(self.lease)
            .election_stagger(self.election_stagger)
            .preferred_leader_delay(self.preferred_leader_delay)
            .partition_window_bytes(self.partition_window_bytes)
            .connection_window_bytes(self.connection_window_bytes)
    }
}
