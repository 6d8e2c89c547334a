//! An engine with several directories.

mod absent;
mod failing;
mod moving;
mod opening;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, EngineBuilder, Error, Finding, Log, Ticket};
use tempfile::TempDir;

use crate::fixture::{findings, small_engine};

/// Directories that stand for mount points.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn dir(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn builder(&self, dirs: &[&str]) -> EngineBuilder {
        let first = small_engine(&self.dir(dirs[0]));
        (dirs[1..].iter()).fold(first, |builder, dir| builder.add_dir(self.dir(dir)))
    }

    fn open(&self, dirs: &[&str]) -> (Engine, Vec<Finding>) {
        let (engine, report) = self.builder(dirs).open().unwrap();
        (engine, findings(&report))
    }

    fn unmount(&self, dir: &str) {
        fs::rename(self.dir(dir), self.dir(dir).with_extension("away")).unwrap();
        fs::create_dir_all(self.dir(dir).join("lost+found")).unwrap();
    }

    fn mount(&self, dir: &str) {
        fs::remove_dir_all(self.dir(dir)).unwrap();
        fs::rename(self.dir(dir).with_extension("away"), self.dir(dir)).unwrap();
    }
}

/// The directories `/a` and `/b`, each on a simulated disk.
struct Simulated([SimDisk; 2]);

impl Simulated {
    fn new() -> Self {
        Self([SimDisk::new(1), SimDisk::new(2)])
    }

    fn builder() -> EngineBuilder {
        Engine::builder("/a").add_dir("/b").journal_bytes(64 << 10)
    }

    fn open(&self, builder: EngineBuilder) -> Engine {
        let seed = self.0[0].operations() + self.0[1].operations();
        let opened = builder.open_simulated_on(|index| &self.0[index], seed);
        opened.unwrap().0
    }
}

fn drive<T>(engine: &Engine, mut ticket: Ticket<T>) -> Result<T, Error> {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {}
    ticket.try_take().expect("the engine rests")
}

fn batch() -> Batch {
    let builder = Batch::builder().record(None, Some(&[7; 100]));
    builder.build().unwrap()
}

/// The last part of the name of the data directory that holds `log`.
fn disk_of(log: &Log) -> String {
    let dir = log.dir();
    let name = dir.parent().and_then(Path::file_name).unwrap();
    name.to_str().unwrap().to_owned()
}

fn end(log: &Log) -> u64 {
    log.bounds().end.get()
}
