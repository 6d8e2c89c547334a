//! The child's side: a writer thread for each log, which goes on until the process ends.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use strandline_engine::{
    Appended, Durability, Engine, EngineBuilder, Epoch, InvalidName, Log, LogConfig, NewLog,
    Offset, PartitionName, Ticket,
};

use super::event::{Event, Recipe, Step};
use crate::child;

pub(super) const LOGS: usize = 4;
/// The exit code that follows an [`Event::Failed`].
pub(super) const FAILED: i32 = 1;
const DIRECT_SYNC_BYTES: usize = 32 << 10;
const SEGMENT_BYTES: [u32; LOGS] = [128 << 10, 256 << 10, 256 << 10, 8 << 20];
/// A log's start is raised at this length, which keeps each check short.
const RECORDS_MAX: u64 = 600;

/// The engine's durability mode, as a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Acknowledge what is on the device
    Fsync,
    /// Acknowledge what is in the page cache
    PageCache,
}

/// The flags of the child process.
#[derive(Clone, Debug, clap::Args)]
pub struct Workload {
    dir: PathBuf,
    #[arg(value_enum)]
    mode: Mode,
    seed: u64,
    /// Open the directory, and write nothing
    #[arg(long)]
    idle: bool,
}

pub(super) fn partition(log: usize) -> Result<PartitionName, InvalidName> {
    PartitionName::new("crash", log as u32)
}

/// The limits are low, so that a short run wraps the journal and uses both lanes.
pub(super) fn engine_builder(dir: &Path, mode: Mode) -> EngineBuilder {
    let durability = match mode {
        Mode::Fsync => Durability::Fsync,
        Mode::PageCache => Durability::PageCache,
    };
    let builder = Engine::builder(dir).durability(durability);
    builder
        .journal_bytes(256 << 10)
        .direct_sync_bytes(DIRECT_SYNC_BYTES)
}

/// A short write to a pipe is atomic, so a kill leaves no half of a line.
fn tell(event: &Event) -> Result<()> {
    let line = serde_json::to_string(event)? + "\n";
    Ok(io::stdout().write_all(line.as_bytes())?)
}

fn fail(error: &anyhow::Error) -> ! {
    // If the pipe is what failed, the parent is gone.
    let _ = tell(&Event::Failed(format!("{error:#}")));
    process::exit(FAILED)
}

impl Workload {
    /// Writes until the engine fails or the parent goes.
    pub fn run(&self) -> ExitCode {
        child::exit_on_panic();
        self.write()
            .map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS)
    }

    fn write(&self) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        let interval = Duration::from_millis(1 << rng.u32(1..10));
        let builder = engine_builder(&self.dir, self.mode).checkpoint_interval(interval);
        let (engine, _) = builder.open()?;
        let io_backend = engine.io_backend().to_string();
        tell(&Event::Opened { io_backend })?;
        if self.idle {
            return Ok(());
        }
        thread::scope(|scope| {
            for index in 0..LOGS {
                let (engine, rng) = (&engine, rng.fork());
                scope.spawn(move || {
                    let Err(error) = Writer::new(engine, index, rng).and_then(Writer::run);
                    fail(&error)
                });
            }
        });
        Ok(())
    }
}

struct Writer<'a> {
    engine: &'a Engine,
    index: usize,
    log: Log,
    rng: Rng,
    epoch: u32,
    in_flight: VecDeque<Ticket<Appended>>,
}

fn create(engine: &Engine, index: usize) -> Result<Log> {
    let step = |step| tell(&Event::Step { log: index, step });
    let config = LogConfig::default().segment_bytes(SEGMENT_BYTES[index]);
    let new = NewLog::new(partition(index)?).config(config);
    step(Step::Creating)?;
    let log = engine.create_log(new).blocking()?;
    step(Step::Created)?;
    Ok(log)
}

impl<'a> Writer<'a> {
    fn new(engine: &'a Engine, index: usize, rng: Rng) -> Result<Self> {
        let found = engine.log(&partition(index)?);
        let log = found.map_or_else(|| create(engine, index), Ok)?;
        let epoch = log.epochs().latest().unwrap_or_default().get();
        let in_flight = VecDeque::new();
        Ok(Self {
            engine,
            index,
            log,
            rng,
            epoch,
            in_flight,
        })
    }

    fn run(mut self) -> Result<Infallible> {
        loop {
            let bounds = self.log.bounds();
            let (start, end) = (bounds.start.get(), bounds.end.get());
            match self.rng.u32(..300) {
                _ if end - start > RECORDS_MAX => self.raise_start(start..=end)?,
                0 => self.recreate()?,
                1 => self.raise_start(start..=end)?,
                2..6 => self.truncate(start.max(end.saturating_sub(100))..=end)?,
                6..9 => self.begin_epoch()?,
                9..30 => self.append(end, DIRECT_SYNC_BYTES..3 * DIRECT_SYNC_BYTES)?,
                30..60 => self.append(end, 1000..DIRECT_SYNC_BYTES / 2)?,
                _ => self.append(end, 0..1000)?,
            }
        }
    }

    fn step(&self, step: Step) -> Result<()> {
        tell(&Event::Step {
            log: self.index,
            step,
        })
    }

    fn append(&mut self, base: u64, bytes: Range<usize>) -> Result<()> {
        let records = self.rng.u32(1..5);
        let recipe = Recipe {
            base,
            epoch: self.epoch,
            records,
            value_bytes: self.rng.usize(bytes) / records as usize,
            seed: self.rng.u64(..),
        };
        self.step(Step::Appending(recipe))?;
        if self.in_flight.is_empty() && self.rng.bool() {
            let end = self.log.append(recipe.batch()?)?.end_offset.get();
            return self.step(Step::Appended { end });
        }
        self.in_flight
            .push_back(self.log.submit(recipe.batch()?).blocking()?);
        let left = self.rng.usize(..6);
        self.settle(left)
    }

    /// Waits until at most `left` appends are in flight.
    fn settle(&mut self, left: usize) -> Result<()> {
        while self.in_flight.len() > left
            && let Some(ticket) = self.in_flight.pop_front()
        {
            let end = ticket.blocking()?.end_offset.get();
            self.step(Step::Appended { end })?;
        }
        let metrics = self.engine.metrics();
        tell(&Event::Counters {
            journal_writes: metrics.journal_writes,
            direct_syncs: metrics.direct_syncs,
            checkpoints: metrics.checkpoints,
        })
    }

    fn begin_epoch(&mut self) -> Result<()> {
        self.epoch += 1;
        self.log.begin_epoch(Epoch::new(self.epoch))?;
        Ok(())
    }

    fn truncate(&mut self, offsets: RangeInclusive<u64>) -> Result<()> {
        let offset = self.rng.u64(offsets);
        self.settle(0)?;
        self.step(Step::Truncating { offset })?;
        self.log.truncate_to(Offset::new(offset)).blocking()?;
        self.step(Step::Truncated)?;
        self.begin_epoch()
    }

    fn raise_start(&mut self, offsets: RangeInclusive<u64>) -> Result<()> {
        let start = self.rng.u64(offsets);
        self.settle(0)?;
        self.step(Step::RaisingStart { start })?;
        self.log.delete_before(Offset::new(start)).blocking()?;
        self.step(Step::RaisedStart)
    }

    fn recreate(&mut self) -> Result<()> {
        self.settle(0)?;
        self.step(Step::Deleting)?;
        self.log.delete().blocking()?;
        self.step(Step::Deleted)?;
        (self.log, self.epoch) = (create(self.engine, self.index)?, 0);
        Ok(())
    }
}
