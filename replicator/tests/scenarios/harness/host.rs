//! One machine: its disk, and the process that may be running on it.

use std::path::PathBuf;
use std::slice;
use std::time::{Duration, SystemTime};

use strandline_engine::sim::{Fault, SimDisk, Unsynced};
use strandline_engine::{
    Batch, BatchHeader, Durability, Engine, LogId, NewLog, Offset, ReplicaLog, Ticket,
};
use strandline_replicator::sim::SimNode;
use strandline_replicator::store::Version;
use strandline_replicator::{NodeId, Replicator};

use super::cluster::Cluster;
use super::notation::parse_log;
use super::{LAG_LIMIT, name};

const ROOT: &str = "/data";

#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub durability: Durability,
    pub direct_syncs: bool,
    pub in_lockstep: bool,
    pub preferred_leader_delay: Option<Duration>,
    /// The time of day that its engine shows, if not the simulated one.
    pub wrong_clock: Option<SystemTime>,
    pub keys: &'static [u8],
}

pub struct Host {
    id: NodeId,
    setup: Setup,
    disk: SimDisk,
    /// How often its engine has been opened.
    pub runs: u64,
    pub process: Option<Process>,
}

pub struct Process {
    pub node: SimNode,
    pub engine: Engine,
    pub is_paused: bool,
    pub is_disk_stalled: bool,
    /// The version of the latest listing that it was given.
    pub heard: Option<Version>,
}

pub fn batch(value: &[u8]) -> Batch {
    Batch::builder().record(None, Some(value)).build().unwrap()
}

fn finish<T>(engine: &Engine, ticket: Ticket<T>) -> T {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {}
    pollster::block_on(ticket).unwrap()
}

impl Host {
    pub fn new(id: NodeId, setup: Setup) -> Self {
        Self {
            id,
            setup,
            disk: SimDisk::new(id.get().into()),
            runs: 0,
            process: None,
        }
    }

    fn seed(&self) -> u64 {
        self.runs * 10 + u64::from(self.id.get())
    }

    /// It never checkpoints of its own accord, so the mark stays where the test left it.
    fn open_engine(&mut self) -> Engine {
        self.runs += 1;
        let mut builder = Engine::builder(ROOT)
            .durability(self.setup.durability)
            .journal_bytes(256 << 10)
            .checkpoint_interval(Duration::from_secs(3600))
            .scrub_delay(Duration::ZERO)
            .adopt_as_replicas();
        if self.setup.direct_syncs {
            builder = builder.direct_sync_bytes(1);
        }
        if let Some(time) = self.setup.wrong_clock {
            builder = builder.clock(move || time);
        }
        builder.open_simulated(&self.disk, self.seed()).unwrap().0
    }

    /// Leaves a cleanly closed log on the disk.
    pub fn plant(&mut self, id: LogId, (batches, high_watermark): (&str, u64)) {
        let engine = self.open_engine();
        let claim = engine.claim_for_repair().unwrap();
        let log = finish(&engine, claim.create_log(NewLog::new(name()).id(id), None));
        for (offset, epoch) in parse_log(batches) {
            if offset != log.bounds().end {
                finish(&engine, log.reset_to(offset));
            }
            log.begin_epoch(epoch).unwrap();
            let value = format!("{offset}:{epoch}");
            let key = self
                .setup
                .keys
                .get(offset.get() as usize)
                .map(slice::from_ref);
            let batch = Batch::builder().record(key, Some(value.as_bytes()));
            log.try_append(&batch.build().unwrap()).unwrap();
        }
        log.raise_high_watermark(Offset::new(high_watermark));
        engine.close().unwrap();
    }

    /// Removes every file that knows of epochs. Returns the id under which the log is taken over.
    pub fn keep_only_records_and_offsets(&mut self) -> LogId {
        for path in self.disk.files() {
            let file = path.file_name().unwrap().to_string_lossy();
            if file.starts_with("strandline.") || file == "leader-epoch-checkpoint" {
                self.disk.remove(&path).unwrap();
            }
        }
        let engine = self.open_engine();
        let id = engine.log(&name()).unwrap().id();
        engine.close().unwrap();
        id
    }

    pub fn start(&mut self, now: Duration) {
        assert!(self.process.is_none(), "it is running already");
        let engine = self.open_engine();
        let mut builder = Replicator::builder(self.id, &engine)
            .lag_limit(LAG_LIMIT)
            .preferred_leader_delay(self.setup.preferred_leader_delay);
        if self.setup.in_lockstep {
            builder = builder.partition_window_bytes(batch(b"x").bytes().len());
        }
        self.process = Some(Process {
            node: SimNode::new(builder, self.seed(), now).unwrap(),
            engine,
            is_paused: false,
            is_disk_stalled: false,
            heard: None,
        });
    }

    pub fn log(&self) -> Option<ReplicaLog> {
        self.process.as_ref()?.node.log(&name())
    }
}

/// What can happen to a machine. None of it lets time pass.
impl Cluster {
    pub fn start(&mut self, node: NodeId) {
        let now = self.now;
        self.host(node).start(now);
        self.register(node);
        self.network.handshakes.remove(&node);
    }

    /// The process is killed, and its registration is left to lapse.
    pub fn crash(&mut self, node: NodeId) {
        self.disk(node).crash_process();
        self.end_process(node);
    }

    /// As a crash, with the wait for its registration to lapse skipped.
    pub fn die(&mut self, node: NodeId) {
        self.crash(node);
        self.store.revoke(node);
    }

    pub fn lose_power(&mut self, node: NodeId, unsynced: Unsynced) {
        self.disk(node).lose_power_with(unsynced);
        self.end_process(node);
        self.store.revoke(node);
    }

    /// Closes the engine cleanly, but hands nothing over.
    pub fn stop(&mut self, node: NodeId) {
        self.process(node).engine.close().unwrap();
        self.die(node);
    }

    /// Dies, and comes back with an empty disk.
    pub fn wipe(&mut self, node: NodeId) {
        self.die(node);
        self.disk(node).wipe(ROOT).unwrap();
        self.start(node);
    }

    fn end_process(&mut self, node: NodeId) {
        self.host(node).process = None;
        self.network.hang_up_all(node, self.now);
        self.store.forget_swap(node);
    }

    /// Gives a node that is down another disk, or an earlier copy of its own.
    pub fn swap_disk(&mut self, node: NodeId, disk: SimDisk) {
        disk.crash_process();
        self.host(node).disk = disk;
    }

    /// From its next run on, its clock stands this far after the latest record's time.
    pub fn put_clock_ahead(&mut self, node: NodeId, by: Duration) {
        self.host(node).setup.wrong_clock = Some(SystemTime::now() + by);
    }

    /// The mode of its next run.
    pub fn reconfigure(&mut self, node: NodeId, durability: Durability) {
        self.host(node).setup.durability = durability;
    }

    pub fn pause(&mut self, node: NodeId) {
        self.process(node).is_paused = true;
    }

    /// It takes small appends and answers heartbeats, but no sync or cut finishes.
    pub fn stall_disk(&mut self, node: NodeId) {
        if let Some(log) = self.hosts[&node]
            .log()
            .filter(|log| log.reserved_bytes() == 0)
        {
            let mut space = log.reserve(1);
            while space.try_take().is_none() && self.engine(node).step_upkeep(self.now) {}
        }
        self.process(node).is_disk_stalled = true;
    }

    /// Ends a pause or a stall.
    pub fn resume(&mut self, node: NodeId) {
        let process = self.process(node);
        (process.is_paused, process.is_disk_stalled) = (false, false);
    }

    pub fn disk(&self, node: NodeId) -> &SimDisk {
        &self.hosts[&node].disk
    }

    /// Flips a bit in the record at `offset`.
    pub fn rot(&self, node: NodeId, offset: u64) {
        self.rot_byte(node, offset, |size| size - 2);
    }

    /// Flips a bit in the batch at `offset`, in the byte that `pick` chooses from its size.
    pub fn rot_byte(&self, node: NodeId, offset: u64, pick: impl FnOnce(usize) -> usize) {
        let (path, bytes) = self.segment(node);
        let size_at = |start: usize| BatchHeader::parse(&bytes[start..]).unwrap().size();
        let start = (0..offset).fold(0, |start, _| start + size_at(start));
        let position = start + pick(size_at(start));
        self.disk(node).flip_bit(path, position as u64, 0).unwrap();
    }

    /// Has each node find rot at its offset, and fail to read for a repair until it has given that up.
    pub fn rot_beyond_repair(&mut self, places: &[(NodeId, u64)]) {
        for &(node, offset) in places {
            self.rot(node, offset);
            assert!(self.engine_log(node).read(Offset::new(offset), 1).is_err());
            (self.disk(node)).set_fault_rate_on(Fault::FailedRead, ".log", 1.0);
        }
        for &(node, _) in places {
            self.run_until(|cluster| cluster.engine_log(node).health().loss.is_some());
            self.disk(node).clear_faults();
        }
    }

    /// Loses power half-way through writing one more batch.
    pub fn tear(&mut self, node: NodeId) {
        self.lose_power(node, Unsynced::Kept);
        let (path, bytes) = self.segment(node);
        let half = &bytes[..BatchHeader::parse(&bytes).unwrap().size() / 2];
        let end = bytes.len() as u64;
        self.disk(node).overwrite(path, end, half).unwrap();
    }

    /// The path and bytes of its first segment.
    pub fn segment(&self, node: NodeId) -> (PathBuf, Vec<u8>) {
        let path = PathBuf::from(format!("{ROOT}/{}/{:020}.log", name(), 0));
        let bytes = self.disk(node).read(&path).unwrap();
        (path, bytes)
    }
}
