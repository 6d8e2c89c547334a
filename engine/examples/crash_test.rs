//! Crash-tests a piece of a broker on the simulated disk.
//!
//!     cargo run -p strandline-engine --features sim --example crash_test
//!
//! The code under test stores a consumer's position in a log, and compacts that log. It is
//! crashed at every disk operation, first as it should be written and then with a mistake.

use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, Error, Log, Offset, PartitionName, Ticket};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The broker's code: the last record of the log is the position.
struct Position {
    engine: Engine,
    log: Log,
}

#[derive(Clone, Copy, Debug)]
enum Compaction {
    AfterTheWrite,
    BeforeTheWrite,
}

impl Position {
    fn open(disk: &SimDisk, seed: u64) -> Result<Self> {
        let builder = Engine::builder("/data").journal_bytes(64 << 10);
        let (engine, _report) = builder.open_simulated(disk, seed)?;
        let name = PartitionName::new("position", 0)?;
        let log = match engine.log(&name) {
            Some(log) => log,
            None => drive(&engine, engine.create_log(name))?,
        };
        Ok(Self { engine, log })
    }

    fn store(&self, position: u8, compaction: Compaction) -> Result<()> {
        let batch = Batch::builder().record(None, Some(&[position])).build()?;
        let old_end = self.log.bounds().end;
        let write = || drive(&self.engine, self.log.try_submit(&batch)?).map(drop);
        let compact = || drive(&self.engine, self.log.delete_before(old_end));
        match compaction {
            Compaction::AfterTheWrite => write().and_then(|()| compact()),
            Compaction::BeforeTheWrite => compact().and_then(|()| write()),
        }
    }

    fn load(&self) -> Result<Option<u8>> {
        let bounds = self.log.bounds();
        if bounds.start == bounds.end {
            return Ok(None);
        }
        let last = self.log.read(Offset::new(bounds.end.get() - 1), 1)?;
        let batch = last.batches().next().ok_or("no batch")??;
        let record = batch.records().next().ok_or("no record")??;
        Ok(record.value().map(|value| value[0]))
    }
}

/// A simulated engine has no threads: it moves only when it is stepped, and time is an argument.
fn drive<T>(engine: &Engine, mut ticket: Ticket<T>) -> Result<T> {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {}
    Ok(ticket.try_take().unwrap_or(Err(Error::Busy))?)
}

/// Returns how many crashes were tried, and how many of them lost a stored position.
fn crash_everywhere(compaction: Compaction) -> Result<(u64, u64)> {
    let disk = SimDisk::new(1);
    let position = Position::open(&disk, 0)?;
    position.store(0, compaction)?;

    // From here on, each disk operation leaves a copy of the disk that crashed in it.
    disk.keep_crash_points(1.0);
    let (mut tried, mut lost) = (0, 0);
    for next in 1..=5 {
        position.store(next, compaction)?;
        for crashed in disk.take_crash_points() {
            crashed.lose_power();
            tried += 1;
            let found = Position::open(&crashed, tried)?.load()?;
            // The call had not returned, so the old position is as good as the new.
            lost += u64::from(found != Some(next - 1) && found != Some(next));
        }
    }
    Ok((tried, lost))
}

fn main() -> Result<()> {
    for compaction in [Compaction::AfterTheWrite, Compaction::BeforeTheWrite] {
        let (tried, lost) = crash_everywhere(compaction)?;
        println!("{compaction:?}: {lost} of {tried} power losses lost the position");
    }
    Ok(())
}

#[test]
fn only_the_mistake_loses_the_position() -> Result<()> {
    assert_eq!(crash_everywhere(Compaction::AfterTheWrite)?.1, 0);
    assert_ne!(crash_everywhere(Compaction::BeforeTheWrite)?.1, 0);
    Ok(())
}
