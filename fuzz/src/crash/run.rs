//! One run of the engine, from its opening to its end.

use std::collections::VecDeque;
use std::time::Duration;

use strandline_engine::backup::Summary;
use strandline_engine::{
    Claim, Engine, Error, Flaw, Log, Records, ReplicaLog, Shedding, Ticket, Tombstones,
};

use super::answers::Tickets;
use super::host::Host;
use super::oracle::{Edit, Expected, Outage};
use super::setup::name_of;
use super::step::{Action, Step};
use super::{Halt, faults};
use crate::campaign::{Violation, pick, require};

/// No history leaves the engine this much to do.
const STEPS_TO_SETTLE_MAX: usize = 50_000;
/// The journal is written in whole blocks.
const ROUND_BYTES_MIN: u64 = 4096;

pub(super) enum Ending {
    Close,
    /// The engine is dropped, and the process lives on.
    Abandon,
    Crash(Outage),
}

/// What a reader holds, and a copy of the bytes that it first saw.
pub(super) type Held = (Records, Vec<u8>);

pub(super) struct Run<'h, 'a> {
    pub host: &'h mut Host<'a>,
    pub engine: Engine,
    pub claim: Claim,
    pub tickets: Vec<Tickets>,
    pub maintenances: VecDeque<Ticket<()>>,
    /// Each with whether it is to another directory than the log was in.
    pub moves: Vec<(Ticket<()>, bool)>,
    pub backup: Option<Ticket<Summary>>,
    pub held: Vec<Held>,
    now: Duration,
    pub harms_before: u64,
    /// Whether recovery left a log offline, which the host has found to be in order.
    pub began_impaired: bool,
    /// Such a close gives up on the appends that still wait.
    pub has_close_failed: bool,
    /// One rot is allowed in a history, as two can hide each other.
    awaits_rot: bool,
}

impl<'h, 'a> Run<'h, 'a> {
    pub fn new(host: &'h mut Host<'a>, engine: Engine, held: Vec<Held>) -> Self {
        let is_offline = |log: &Log| log.health().offline.is_some();
        Self {
            tickets: (0..host.shape.logs).map(|_| Tickets::default()).collect(),
            harms_before: faults::harms(&host.disk),
            began_impaired: engine.logs().iter().any(is_offline),
            has_close_failed: false,
            claim: (engine.claim_for_repair()).expect("nobody else has the engine"),
            host,
            engine,
            maintenances: VecDeque::new(),
            moves: Vec::new(),
            backup: None,
            held,
            now: Duration::ZERO,
            awaits_rot: false,
        }
    }

    /// Plays steps until one ends this run. If none does, the faults stop and work must resume.
    pub fn play<'s>(
        &mut self,
        steps: impl Iterator<Item = &'s Step>,
        is_first: bool,
    ) -> Result<Ending, Halt> {
        if is_first {
            (0..self.host.shape.logs).try_for_each(|slot| self.create(slot))?;
            self.settle()?;
        }
        self.host.make_flaky();
        for step in steps {
            self.host.reseed(step.luck);
            self.host.allowance.earn_step();
            // Little can be learnt from an engine that has failed, so it is soon restarted.
            let is_down = self
                .engine
                .logs()
                .iter()
                .all(|log| log.health().offline.is_some());
            if is_down && self.host.rng.u8(..6) == 0 {
                return Ok(Ending::Crash(self.host.draw_outage()));
            }
            if let Some(ending) = self.act(step.action)? {
                return Ok(ending);
            }
        }
        self.host.tell(|| "the faults stop".to_owned());
        self.host.reseed(0);
        faults::heal(&self.host.disk);
        self.prove_progress().map(|()| Ending::Close)
    }

    pub fn act(&mut self, action: Action) -> Result<Option<Ending>, Halt> {
        let Host { rng, disk, .. } = self.host;
        match action {
            Action::Commit => (0..rng.u8(1..=3)).try_for_each(|_| self.commit().map(drop))?,
            Action::Upkeep => (0..pick(rng, &[1, 2, 3, 5, 8, 13, 30]))
                .try_for_each(|_| self.upkeep().map(drop))?,
            Action::Compact => (0..rng.u8(1..=40)).try_for_each(|_| match self.compact()? {
                true => Ok(()),
                false => self.upkeep().map(drop),
            })?,
            Action::Maintain => {
                self.host.tell(|| "ask for maintenance".to_owned());
                self.maintenances.push_back(self.engine.maintain());
            }
            Action::BackUp => self.back_up()?,
            Action::JumpClock => {
                let seconds = pick(rng, &[-100, -3, 1, 3, 20, 200]);
                self.host.move_clock(seconds * 1000);
            }
            Action::Settle => self.settle()?,
            Action::Wait => {
                let delay = Duration::from_millis(pick(rng, &[1, 100, 1000, 6000]));
                self.host.tell(|| format!("{delay:?} pass"));
                self.now += delay;
                self.host.move_clock(delay.as_millis() as i64);
            }
            Action::InjectFault | Action::FillDisk => {
                let fault = match action {
                    Action::FillDisk => faults::fill(disk, rng),
                    _ => faults::inject(disk, rng),
                };
                self.host.tell(|| fault);
            }
            Action::Heal => {
                faults::heal(disk);
                self.host.tell(|| "the disk heals".to_owned());
                self.awaits_rot = false;
            }
            Action::Rot if self.awaits_rot || self.host.oracle.is_rotten => {}
            Action::Rot => {
                let rot = match rng.u8(..5) {
                    0 => self.host.flip_bit().unwrap_or_default(),
                    1 => self.host.spoil_sector().unwrap_or_default(),
                    _ => faults::inject_rot(disk, rng),
                };
                self.host.tell(|| rot);
                self.awaits_rot = true;
            }
            Action::CrashSoon => {
                let operations = rng.u64(1..12);
                disk.crash_after(operations);
                self.host
                    .tell(|| format!("a crash is {operations} operations away"));
            }
            Action::Crash => return Ok(Some(Ending::Crash(self.host.draw_outage()))),
            Action::Abandon => return Ok(Some(Ending::Abandon)),
            Action::Close => return Ok(Some(Ending::Close)),
            action => self.call(action)?,
        }
        Ok(None)
    }

    /// Once the faults have stopped, every ticket resolves, any log of an engine that still runs can
    /// be reopened, or after rot salvaged, and every log that is online takes an append.
    pub fn prove_progress(&mut self) -> Result<(), Halt> {
        self.settle_fully()?;
        for slot in 0..self.host.shape.logs {
            self.bring_online(slot)?;
            let mut has_progressed = self.takes_append(slot)?;
            // The append may be the first to meet an unreadable sector at the log's end.
            if matches!(self.offline(slot), Some(Error::Damaged(at)) if at.flaw == Flaw::Unreadable)
            {
                self.bring_online(slot)?;
                has_progressed = self.takes_append(slot)?;
            }
            require!(
                has_progressed,
                "no_progress",
                "log-{slot} takes no append: {:?}",
                self.log(slot).map(|log| log.health())
            );
        }
        Ok(())
    }

    fn offline(&self, slot: usize) -> Option<Error> {
        self.log(slot).and_then(|log| log.health().offline)
    }

    fn bring_online(&mut self, slot: usize) -> Result<(), Halt> {
        if self.offline(slot).is_none() {
            return Ok(());
        }
        self.edit(slot, Edit::Reopen)?;
        self.settle_fully()?;
        if self.offline(slot).is_none() {
            return Ok(());
        }
        require!(
            self.host.oracle.is_rotten
                || faults::has_rotted(&self.host.disk)
                || self.engine.failure().is_some(),
            "no_progress",
            "log-{slot} cannot be reopened: {:?}",
            self.offline(slot)
        );
        self.edit(slot, Edit::Salvage)?;
        self.settle_fully()?;
        // After a mere failure it checks only past the mark, and may then meet older rot
        // as it reads the producers' batches.
        if matches!(self.offline(slot), Some(Error::Damaged(_))) {
            self.edit(slot, Edit::Salvage)?;
        }
        self.settle_fully()?;
        require!(
            self.offline(slot).is_none() || self.engine.failure().is_some(),
            "no_progress",
            "log-{slot} cannot be salvaged: {:?}",
            self.offline(slot)
        );
        Ok(())
    }

    /// False only if the log is online, and an append does not become durable.
    fn takes_append(&mut self, slot: usize) -> Result<bool, Halt> {
        let Some(log) = self.log(slot).filter(|_| self.offline(slot).is_none()) else {
            return Ok(true);
        };
        let before = log.bounds().end;
        self.append_tame(slot, &log)?;
        self.settle_fully()?;
        Ok(log.bounds().durable_end > before)
    }

    /// Ends the run. Returns the handles that outlive it.
    pub fn end(mut self, ending: Result<Ending, Halt>) -> Result<Vec<Held>, Halt> {
        let ending = match ending {
            Ok(Ending::Close) => self.close(),
            ending => ending,
        };
        self.count();
        let ending = match ending {
            Err(Halt::Crashed) => Ending::Crash(self.host.draw_outage()),
            ending => ending?,
        };
        for (records, first_seen) in &self.held {
            require!(
                records.bytes() == first_seen,
                "handle_changed",
                "{records:?}"
            );
        }
        match ending {
            Ending::Close => return Ok(self.held),
            Ending::Abandon => {
                self.host.tell(|| "the engine is dropped".to_owned());
                self.host.oracle.interrupt(self.host.tuning.durability);
            }
            Ending::Crash(outage) => self.host.crash(outage),
        }
        Ok(Vec::new())
    }

    fn close(&mut self) -> Result<Ending, Halt> {
        let is_online = |&slot: &usize| {
            self.log(slot)
                .is_some_and(|log| log.health().offline.is_none())
        };
        let online: Vec<_> = (0..self.host.shape.logs).filter(is_online).collect();
        self.allow(Expected::allow_maintenance);
        let closed = self.engine.close();
        self.host.tell(|| format!("close: {closed:?}"));
        self.has_close_failed = closed.is_err();
        let mut unheard = self.host.oracle.clone();
        unheard.doubt_all_edits();
        self.host.try_crash_points(Some(&unheard))?;
        if self.host.disk.has_crashed() {
            self.host.oracle = unheard;
            self.host.oracle.is_rotten |= faults::has_rotted(&self.host.disk);
            return Err(Halt::Crashed);
        }
        self.hear_answers()?;
        self.check_all_answered()?;
        if let Err(error) = closed {
            self.check_error(&error)?;
            return Ok(Ending::Abandon);
        }
        for slot in online {
            self.host.oracle.slots[slot]
                .each()
                .for_each(Expected::close);
        }
        self.host.note_close();
        Ok(Ending::Close)
    }

    fn count(&mut self) {
        let (metrics, trace) = (self.engine.metrics(), &mut *self.host.trace);
        trace.observe((metrics.appended_bytes, metrics.journal_writes));
        trace.total("appends", metrics.appends);
        trace.case("journal_round", metrics.journal_writes);
        trace.case("direct_sync", metrics.direct_syncs);
        trace.case("checkpoint", metrics.checkpoints);
        trace.case("compaction_pass", metrics.compaction_passes);
        let laps = metrics.journal_writes * ROUND_BYTES_MIN / self.host.tuning.journal_bytes;
        trace.case("journal_wrap", laps);
    }
}

/// Driving the engine.
impl Run<'_, '_> {
    pub fn log(&self, slot: usize) -> Option<ReplicaLog> {
        self.claim.log(&name_of(slot))
    }

    fn commit(&mut self) -> Result<bool, Halt> {
        let stepped = self.engine.step_commit();
        self.after_step(stepped, "step_commit")
    }

    fn upkeep(&mut self) -> Result<bool, Halt> {
        self.allow(Expected::allow_maintenance);
        // As a leader would, for the logs that are replicated.
        for log in (0..self.tickets.len()).filter_map(|slot| self.log(slot)) {
            log.allow_shedding(Shedding::Retention, Tombstones::Expire);
        }
        let stepped = self.engine.step_upkeep(self.now);
        self.after_step(stepped, "step_upkeep")
    }

    fn compact(&mut self) -> Result<bool, Halt> {
        if !self.engine.step_compaction() {
            return Ok(false);
        }
        // A step of its own changes no log, so the oracle may hear of it afterwards.
        self.allow(Expected::allow_compaction);
        let crashes = self.host.try_crash_points(None)?;
        self.host.trace.case("crash_in_compaction", crashes);
        self.after_step(true, "step_compaction")
    }

    fn allow(&mut self, allow: fn(&mut Expected, i64)) {
        let now = self.host.now();
        self.host.oracle.each().for_each(|log| allow(log, now));
    }

    fn after_step(&mut self, stepped: bool, name: &str) -> Result<bool, Halt> {
        if stepped {
            let operations = self.host.disk.operations();
            self.host
                .tell(|| format!("{name}, up to operation {operations}"));
        }
        self.after_call().map(|()| stepped)
    }

    /// Steps until there is nothing to do at this time.
    fn settle(&mut self) -> Result<(), Halt> {
        for _ in 0..STEPS_TO_SETTLE_MAX {
            if !(self.commit()? | self.upkeep()? | self.compact()?) {
                return Ok(());
            }
        }
        Err(Violation::new("no_progress", "the engine never comes to rest").into())
    }

    /// Also waits out any pause, and then expects every ticket to have resolved.
    fn settle_fully(&mut self) -> Result<(), Halt> {
        for _ in 0..2 {
            self.settle()?;
            while let Some(until) = self.engine.held_until() {
                self.now = self.now.max(until);
                self.settle()?;
            }
            self.now += Duration::from_millis(1100);
        }
        Ok(self.check_all_answered()?)
    }

    /// Follows every call to the engine, once the oracle knows what was asked in it.
    pub fn after_call(&mut self) -> Result<(), Halt> {
        self.host.note_moment();
        self.host.try_crash_points(None)?;
        // A process that has crashed tells nobody anything.
        if self.host.disk.has_crashed() {
            return Err(Halt::Crashed);
        }
        // The oracle follows one copy of each log, so none may be created again on the other disk.
        let mut failures = self.engine.disks().into_iter().filter_map(|it| it.failure);
        if let (None, Some(reason)) = (self.engine.failure(), failures.next()) {
            self.check_error(&reason)?;
            self.host.trace.case("disk_out", 1);
            return Err(Halt::Crashed);
        }
        Ok(self.hear_answers()?)
    }
}
