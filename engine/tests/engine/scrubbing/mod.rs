//! The background scrub.

mod changes;
mod finding;
mod pace;

use std::path::PathBuf;
use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, EngineBuilder, Log, LogConfig, NewLog, Ticket};

use crate::fixture::name;
use crate::fixture::waiting::drive;

const SECOND: Duration = Duration::from_secs(1);
const PIECE_BYTES: u64 = 256 << 10;

/// A piece a second, from the start.
fn builder() -> EngineBuilder {
    let builder = Engine::builder("/data").journal_bytes(16 << 10);
    let builder = builder.scrub_bytes_per_second(PIECE_BYTES);
    builder.scrub_delay(Duration::ZERO).scrub_rest(SECOND)
}

/// One log of a simulated engine.
struct Rig {
    disk: SimDisk,
    engine: Engine,
    log: Log,
    now: Duration,
}

impl Rig {
    fn new(builder: EngineBuilder, config: LogConfig) -> Self {
        let disk = SimDisk::new(1);
        let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
        let created = engine.create_log(NewLog::new(name("a-0")).config(config));
        Self {
            log: drive(&engine, created).unwrap(),
            disk,
            engine,
            now: Duration::ZERO,
        }
    }

    /// The engine on a copy of the disk, which this one closed a minute before.
    fn fork(&self) -> Self {
        let disk = self.disk.fork();
        let (engine, _) = builder().open_simulated(&disk, 2).unwrap();
        engine.step_upkeep(60 * SECOND);
        Self {
            log: engine.logs().remove(0),
            disk,
            engine,
            now: Duration::ZERO,
        }
    }

    fn wait(&self, ticket: Ticket<()>) {
        drive(&self.engine, ticket).unwrap();
    }

    /// Syncs a batch of one record for each key.
    fn append(&self, keys: &str, value_bytes: usize) {
        for key in keys.bytes() {
            let batch = Batch::builder().record(Some(&[key]), Some(&vec![key; value_bytes]));
            drop(self.log.try_submit(&batch.build().unwrap()).unwrap());
        }
        self.wait(self.log.flush());
    }

    fn seal(&self, keys: &str, value_bytes: usize) {
        self.append(keys, value_bytes);
        self.wait(self.log.roll());
    }

    fn step(&mut self) -> bool {
        self.now += SECOND;
        self.engine.step_scrub(self.now)
    }

    fn finish_pass(&mut self) {
        let passes = self.engine.metrics().scrub_passes;
        let is_over = (0..100).any(|_| self.step() && self.engine.metrics().scrub_passes > passes);
        assert!(is_over);
    }

    fn scrubbed_bytes(&self) -> u64 {
        self.engine.metrics().scrubbed_bytes
    }

    fn segment_bytes(&self, base: u64) -> u64 {
        self.disk.read(segment(base)).unwrap().len() as u64
    }

    #[track_caller]
    fn assert_nothing_found(&self) {
        let metrics = self.engine.metrics();
        assert_eq!(self.log.health().damage, None);
        assert_eq!((metrics.scrub_rewrites, metrics.scrub_failures), (0, 0));
    }
}

fn segment(base: u64) -> PathBuf {
    format!("/data/a-0/{base:020}.log").into()
}
