//! `crash --from DIR`: crashes the recovery of a copy of a user's directory.
//!
//! The copy is first recovered without faults, which shows what it holds. Each seed then begins
//! again from the copy, crashes its recovery and some appends, and must get all of that back.

mod files;
mod holdings;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, Error, Log, Report};

use self::holdings::Holdings;
use super::faults;
use crate::campaign::{Simulation, Trace, Violation, pick, require};
use crate::findings;

const ROOT: &str = "/srv/data";
/// The logs that a run appends to.
const WRITTEN_MAX: usize = 4;
const STEPS_MAX: usize = 100_000;

/// Why a directory cannot be tried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum BadDirectory {
    #[error("{} does not exist", .0.display())]
    Missing(PathBuf),
    #[error("{} is a file, not a directory", .0.display())]
    NotADirectory(PathBuf),
    #[error("{} has no strandline.state-* file, so it is not an engine's directory", .0.display())]
    NotOurs(PathBuf),
    #[error("{} holds nodes' directories; give one of them, such as {}", .0.display(), .1.display())]
    HoldsNodes(PathBuf, PathBuf),
    #[error("{} is in use; stop its node, or restore a backup of it and give that", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} holds {bytes} bytes, and the copy is kept in memory; to go beyond {max_bytes}, give \
         --max-bytes",
        dir.display()
    )]
    TooLarge {
        dir: PathBuf,
        bytes: u64,
        max_bytes: u64,
    },
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{} does not recover even without a crash: {}", .0.display(), .1)]
    Unsound(PathBuf, String),
}

impl BadDirectory {
    /// Whether the path is not that of an engine's directory.
    pub fn is_wrong_usage(&self) -> bool {
        matches!(
            self,
            Self::Missing(_) | Self::NotADirectory(_) | Self::NotOurs(_) | Self::HoldsNodes(..)
        )
    }
}

/// The simulation behind `strandline-fuzz crash --from DIR`.
#[derive(Debug)]
pub struct Given {
    dir: PathBuf,
    max_bytes: u64,
    disk: SimDisk,
    holdings: Holdings,
    /// How many operations an opening takes when nothing fails.
    operations: u64,
}

/// One opening of the directory, and the crash that ends it.
#[derive(Clone, Copy, Debug)]
pub struct Round(u64);

impl std::fmt::Display for Round {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Round ({:x})", self.0)
    }
}

impl Given {
    /// How large a directory may be by default.
    pub const MAX_BYTES: u64 = 1 << 30;

    /// Copies `dir`, of at most `max_bytes`, into memory. It changes nothing there.
    pub fn load(dir: &Path, max_bytes: u64) -> Result<Self, BadDirectory> {
        let disk = files::copy(dir, max_bytes)?;
        let unsound = |reason: String| {
            let reason = reason.replace(ROOT, &dir.to_string_lossy());
            BadDirectory::Unsound(dir.into(), reason)
        };
        let trial = disk.fork();
        let (engine, _) = open(&trial, 0).map_err(|error| unsound(error.to_string()))?;
        Ok(Self {
            dir: dir.into(),
            max_bytes,
            operations: trial.operations(),
            holdings: Holdings::of(&engine).map_err(unsound)?,
            disk,
        })
    }

    /// What recovery finds in it, in a line.
    pub fn describe(&self) -> String {
        format!("{} holds {}", self.dir.display(), self.holdings)
    }

    fn play_round(
        &self,
        Round(luck): Round,
        disk: &SimDisk,
        holdings: &mut Holdings,
        trace: &mut Trace,
    ) -> Result<(), Violation> {
        let rng = &mut Rng::with_seed(luck);
        disk.reseed(!luck);
        let harms_before = faults::harms(disk);
        if rng.u8(..3) == 0 {
            let fault = faults::inject(disk, rng);
            trace.tell(|| fault);
        }
        let reach = pick(rng, &[0, 0, 30, 300]);
        let operations = rng.u64(1..=self.operations + reach);
        disk.crash_after(operations);
        trace.tell(|| format!("open, and crash after {operations} operations"));

        let opened = open(disk, rng.u64(..));
        trace.case("crash_in_recovery", disk.has_crashed().into());
        let is_excused = disk.has_crashed() || faults::harms(disk) > harms_before;
        let engine = match opened {
            Ok((engine, report)) => {
                count(&report, trace);
                write(&engine, disk, rng, holdings, trace);
                Some(engine)
            }
            Err(error) => {
                require!(is_excused, "cannot_open", "{error}");
                None
            }
        };
        match rng.u8(..4) {
            0 => disk.crash_process(),
            _ => disk.lose_power(),
        }
        drop(engine);
        faults::heal(disk);
        trace.total("crash_states", 1);
        Ok(())
    }

    fn play_rounds(
        &self,
        disk: &SimDisk,
        rounds: &[Round],
        trace: &mut Trace,
    ) -> Result<(), Violation> {
        let mut holdings = self.holdings.clone();
        (rounds.iter())
            .try_for_each(|&round| self.play_round(round, disk, &mut holdings, trace))?;
        trace.tell(|| "open without faults".to_owned());
        let opened = open(disk, 1);
        let (engine, report) =
            opened.map_err(|it| Violation::new("cannot_open", it.to_string()))?;
        count(&report, trace);
        trace.observe(disk.operations());
        holdings.check(&engine)
    }
}

impl Simulation for Given {
    type Step = Round;

    fn replay(&self, seed: u64) -> String {
        let dir = self.dir.to_string_lossy().replace('\'', r"'\''");
        let command = match self.max_bytes {
            Self::MAX_BYTES => format!("crash --from '{dir}'"),
            bytes => format!("crash --from '{dir}' --max-bytes {bytes}"),
        };
        format!("strandline-fuzz {command} --seed {seed}")
    }

    fn plan(&self, seed: u64) -> Vec<Round> {
        let mut rng = Rng::with_seed(seed);
        (0..rng.u8(1..=8)).map(|_| Round(rng.u64(..))).collect()
    }

    fn play(&self, _seed: u64, rounds: &[Round], trace: &mut Trace) -> Result<(), Violation> {
        let disk = self.disk.fork();
        let played = self.play_rounds(&disk, rounds, trace);
        (disk.counts().into_iter()).for_each(|(kind, count)| trace.fault(kind, count));
        played
    }

    fn required(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Its time stands still, so no retention or compaction comes due. The journal that it makes after
/// recovering the directory's own is small, to keep a seed quick.
fn open(disk: &SimDisk, seed: u64) -> Result<(Engine, Report), Error> {
    let builder = Engine::builder(ROOT).journal_bytes(64 << 10);
    builder.open_simulated(disk, seed)
}

fn count(report: &Report, trace: &mut Trace) {
    for finding in report.findings() {
        trace.tell(|| format!("  {finding}"));
        trace.case(findings::kind_of(finding), 1);
    }
}

/// Appends to a few logs until the disk crashes, and notes what is acknowledged.
fn write(engine: &Engine, disk: &SimDisk, rng: &mut Rng, known: &mut Holdings, trace: &mut Trace) {
    let claim = engine
        .claim_for_repair()
        .expect("nobody else has the engine");
    let chosen = rng.choose_multiple(engine.logs(), WRITTEN_MAX);
    let logs = Vec::from_iter(chosen.iter().filter_map(|log| claim.log(Log::name(log))));
    for _ in 0..rng.u8(..40) {
        let Some(log) = rng.choice(&logs).filter(|_| !disk.has_crashed()) else {
            return;
        };
        let mut value = vec![0; pick(rng, &[8, 200, 3000])];
        rng.fill(&mut value);
        let batch = Batch::builder().timestamp(engine.unix_millis());
        let batch = batch.record(Some(b"strandline-fuzz"), Some(&value)).build();
        // The log may be offline after a fault, or its settings may refuse the batch.
        let Ok(mut ticket) = log.try_submit(&batch.expect("it has one record")) else {
            continue;
        };
        let step = || engine.step_commit() | engine.step_upkeep(Duration::ZERO);
        (0..STEPS_MAX).take_while(|_| step()).for_each(drop);
        // A process that has crashed tells nobody anything.
        if let Some(Ok(appended)) = ticket.try_take().filter(|_| !disk.has_crashed()) {
            trace.total("appends", 1);
            known.note_append(log.name(), appended.base_offset, value);
        }
    }
}
