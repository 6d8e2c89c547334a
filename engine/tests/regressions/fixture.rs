//! One log in a simulated engine, which is stepped until it rests.

use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, EngineBuilder, Error, Log, NewLog, PartitionName, Ticket};

pub const FIRST_SEGMENT: &str = "/data/a-0/00000000000000000000.log";

pub fn builder() -> EngineBuilder {
    Engine::builder("/data").journal_bytes(64 << 10)
}

pub fn name() -> PartitionName {
    PartitionName::new("a", 0).unwrap()
}

pub fn batch() -> Batch {
    let builder = Batch::builder().record(None, Some(&[7; 100]));
    builder.build().unwrap()
}

/// It reaches a new block, so a sync of it does not move the recovery point.
pub fn large_batch() -> Batch {
    let builder = Batch::builder().record(None, Some(&[7; 4096]));
    builder.build().unwrap()
}

pub struct Node {
    pub engine: Engine,
    pub log: Log,
}

impl Node {
    /// Opens the engine, and creates the log unless it is there.
    pub fn open(disk: &SimDisk, builder: EngineBuilder) -> Self {
        let (engine, _) = builder.open_simulated(disk, disk.operations()).unwrap();
        let log = engine.log(&name()).unwrap_or_else(|| {
            let ticket = engine.create_log(NewLog::new(name()));
            drive(&engine, ticket).unwrap()
        });
        Self { engine, log }
    }

    pub fn wait<T>(&self, ticket: Ticket<T>) -> Result<T, Error> {
        drive(&self.engine, ticket)
    }

    pub fn append(&self) {
        self.wait(self.log.try_submit(&batch()).unwrap()).unwrap();
    }

    pub fn append_large(&self) {
        self.wait(self.log.try_submit(&large_batch()).unwrap())
            .unwrap();
    }

    pub fn end(&self) -> u64 {
        self.log.bounds().end.get()
    }
}

pub fn drive<T>(engine: &Engine, mut ticket: Ticket<T>) -> Result<T, Error> {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) | engine.step_compaction() {}
    ticket
        .try_take()
        .expect("the engine rests, so it has answered")
}
