//! A machine through its restarts: the disk, the oracle, and the crashes.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use strandline_engine::sim::{Fault, SimDisk};

use super::allowance::Allowance;
use super::backups::Attempt;
use super::batches::Draft;
use super::oracle::{Oracle, Outage};
use super::run::{Ending, Run};
use super::setup::{Features, Shape, Tuning};
use super::step::Step;
use super::{Halt, faults};
use crate::campaign::{Trace, Violation, pick, require};

/// A fork may crash in its recovery, and so may that fork's fork.
const DEPTH_MAX: u32 = 3;
/// The time of day at which each history begins.
const FIRST_MILLIS: i64 = 1_800_000_000_000;

pub(super) struct Host<'a> {
    pub trace: &'a mut Trace,
    /// Shared with its forks.
    pub allowance: &'a Allowance,
    pub disk: SimDisk,
    pub rng: Rng,
    pub oracle: Oracle,
    pub shape: Shape,
    pub tuning: Tuning,
    /// Each batch that a producer has sent, with its log's number.
    pub sent: Vec<(usize, Draft)>,
    /// Every backup that has been asked for.
    pub backups: Vec<Attempt>,
    /// The time of day, in milliseconds. No fork moves it.
    pub clock: Arc<AtomicI64>,
    /// How many forks lie between this host and the one that plays the history.
    depth: u32,
    /// The last crash, if the engine has not been closed since.
    pub last_outage: Option<Outage>,
    /// What the disk had counted when it was forked.
    inherited: Vec<(&'static str, u64)>,
}

impl<'a> Host<'a> {
    pub fn new(seed: u64, allowance: &'a Allowance, trace: &'a mut Trace) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (disk, shape) = (
            SimDisk::new(seed),
            Shape::draw(&mut rng, Features::of(seed)),
        );
        disk.keep_crash_points(shape.crash_point_share);
        Self {
            trace,
            allowance,
            inherited: disk.counts(),
            disk,
            oracle: Oracle::new(shape.logs),
            shape,
            tuning: Tuning::draw(&mut rng),
            rng,
            sent: Vec::new(),
            backups: Vec::new(),
            clock: Arc::new(FIRST_MILLIS.into()),
            depth: 0,
            last_outage: None,
        }
    }

    /// Plays a history. Then the faults stop, and the engine has to get back to work.
    pub fn live(mut self, steps: &[Step]) -> Result<(), Violation> {
        let outcome = self.play(steps).and_then(|()| self.prove_recovered());
        self.trace.observe(self.disk.content_hash());
        self.trace.case("roll", faults::rolled_segments(&self.disk));
        self.conclude(outcome)
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if self.depth == 0 {
            self.trace.tell(line);
        }
    }

    pub fn now(&self) -> i64 {
        self.clock.load(Relaxed)
    }

    pub fn move_clock(&mut self, millis: i64) {
        let now = self.clock.fetch_add(millis, Relaxed) + millis;
        self.tell(|| format!("the clock moves by {millis} ms, to {now}"));
        if millis < 0 {
            self.trace.case("clock_set_back", 1);
            self.oracle.each().for_each(|log| log.turn_clock_back(now));
        }
    }

    pub fn reseed(&mut self, luck: u64) {
        self.rng = Rng::with_seed(luck);
        self.disk.reseed(!luck);
    }

    /// Crashes and recovers each fork that the last call to the engine left behind. The oracle
    /// must know what that call was asked, and nothing of what it answered. Returns their number.
    pub fn try_crash_points(&mut self, oracle: Option<&Oracle>) -> Result<u64, Violation> {
        self.oracle.is_rotten |= faults::has_rotted(&self.disk);
        let mut count = 0;
        for disk in self.disk.take_crash_points() {
            // Drawn in any case, so that the allowance does not change the history.
            let rng = self.rng.fork();
            if !self.allowance.buy_fork(self.shape.logs) {
                continue;
            }
            count += 1;
            let mut fork = Host {
                trace: self.trace,
                inherited: self.disk.counts(),
                disk,
                rng,
                oracle: oracle.unwrap_or(&self.oracle).clone(),
                sent: Vec::new(),
                backups: self.backups.clone(),
                clock: Arc::clone(&self.clock),
                depth: self.depth + 1,
                ..*self
            };
            fork.oracle.is_rotten |= self.oracle.is_rotten;
            fork.crash_and_recover()?;
        }
        Ok(count)
    }

    fn play(&mut self, steps: &[Step]) -> Result<(), Halt> {
        let mut steps = steps.iter();
        let (mut engine, mut held) = (self.open(false)?, Vec::new());
        let mut is_first = true;
        loop {
            let mut run = Run::new(self, engine, held);
            let ending = run.play(&mut steps, std::mem::take(&mut is_first));
            held = run.end(ending)?;
            if steps.len() == 0 {
                return Ok(());
            }
            if !self.oracle.is_rotten && self.rng.u8(..24) == 0 {
                let removal = self.remove_file();
                self.tell(|| removal.unwrap_or_default());
            }
            self.maybe_retune(3);
            engine = self.open_despite_faults()?;
        }
    }

    /// With no more faults, every log must take appends, and a close must keep all as it is.
    fn prove_recovered(&mut self) -> Result<(), Halt> {
        self.tell(|| "the faults stop".to_owned());
        self.reseed(0);
        faults::heal(&self.disk);
        let engine = self.open(false)?;
        let mut run = Run::new(self, engine, Vec::new());
        let ending = run.prove_progress().map(|()| Ending::Close);
        run.end(ending)?;
        self.lose(Outage::Power);
        self.open(false).map(drop)
    }

    fn crash_and_recover(mut self) -> Result<(), Violation> {
        let outage = self.draw_outage();
        self.crash(outage);
        faults::heal(&self.disk);
        let rot = match self.rng.u8(..24) {
            _ if self.oracle.is_rotten => None,
            0 | 1 => self.flip_bit(),
            2 => self.remove_file(),
            3 | 4 => self.spoil_sector(),
            _ => None,
        };
        if self.depth < DEPTH_MAX && self.rng.u8(..8) == 0 {
            // Recovery has more operations with more logs.
            let share = 0.3 / self.shape.logs.max(3) as f64;
            self.disk.keep_crash_points(share);
        }
        self.maybe_retune(16);
        let (operation, mode) = (self.disk.operations(), self.tuning.durability);
        let outcome = self.recover_and_go_on();
        self.conclude(outcome).map_err(|violation| {
            let rot = rot.map(|rot| format!(", {rot}")).unwrap_or_default();
            let detail = format!(
                "{outage:?} lost at operation {operation}{rot}, opened as {mode}: {}",
                violation.detail
            );
            Violation::new(violation.rule, detail)
        })
    }

    /// What recovery served must survive the next crash too, along with what follows it.
    fn recover_and_go_on(&mut self) -> Result<(), Halt> {
        let engine = match self.rng.u8(..8) {
            0 => self.open_despite_faults()?,
            _ => self.open(false)?,
        };
        faults::heal(&self.disk);
        let odds = match self.last_outage {
            Some(Outage::Process) => 2,
            _ => 10,
        };
        if self.rng.u8(..odds) > 0 {
            return Ok(());
        }
        self.disk.keep_crash_points(0.0);
        let goes_on = self.rng.bool();
        let mut run = Run::new(self, engine, Vec::new());
        let worked = if goes_on {
            run.prove_progress()
        } else {
            Ok(())
        };
        run.end(worked.map(|()| Ending::Crash(Outage::Power)))?;
        self.open(false).map(drop)
    }

    fn conclude(self, outcome: Result<(), Halt>) -> Result<(), Violation> {
        let counts = self.disk.counts().into_iter().zip(self.inherited);
        for ((kind, count), (_, inherited)) in counts {
            self.trace.fault(kind, count.saturating_sub(inherited));
        }
        if let Err(Halt::Violation(violation)) = outcome {
            return Err(violation);
        }
        let misuses = self.disk.violations();
        require!(misuses.is_empty(), "mapping_misused", "{}", misuses[0]);
        Ok(())
    }
}

/// Crashing.
impl Host<'_> {
    pub fn draw_outage(&mut self) -> Outage {
        use Outage::{Power, Process};
        pick(&mut self.rng, &[Power, Power, Power, Process])
    }

    pub fn crash(&mut self, outage: Outage) {
        self.oracle.interrupt(self.tuning.durability);
        self.lose(outage);
    }

    pub fn note_close(&mut self) {
        self.trace.case("clean_close", 1);
        self.last_outage = None;
    }

    pub fn make_flaky(&mut self) {
        if self.shape.failure_rate > 0.0 {
            let flakiness = faults::make_flaky(&self.disk, &mut self.rng, self.shape.failure_rate);
            self.tell(|| flakiness);
        }
    }

    /// Flips a bit of some file, and says which.
    pub fn flip_bit(&mut self) -> Option<String> {
        let flipped = faults::flip_bit(&self.disk, &mut self.rng)?;
        self.trace.fault(Fault::BitRot.name(), 1);
        self.oracle.is_rotten = true;
        Some(flipped)
    }

    /// Makes a sector of some file unreadable, and says which.
    pub fn spoil_sector(&mut self) -> Option<String> {
        let spoiled = faults::spoil_sector(&self.disk, &mut self.rng)?;
        self.trace.fault(Fault::UnreadableSector.name(), 1);
        self.oracle.is_rotten = true;
        Some(spoiled)
    }

    /// Removes some file while the engine is not running, and says which.
    fn remove_file(&mut self) -> Option<String> {
        let removed = faults::remove_file(&self.disk, &mut self.rng, self.tuning.durability)?;
        self.trace.fault(faults::FILE_REMOVED, 1);
        self.oracle.is_rotten = true;
        Some(removed)
    }

    fn lose(&mut self, outage: Outage) {
        self.tell(|| format!("{outage:?} is lost"));
        if (self.last_outage.replace(outage), outage) == (Some(Outage::Process), Outage::Power) {
            self.trace.case("power_loss_after_process_crash", 1);
        }
        match outage {
            Outage::Process => self.disk.crash_process(),
            Outage::Power => {
                self.disk.lose_power();
                self.oracle.lose_power();
            }
        }
    }
}
