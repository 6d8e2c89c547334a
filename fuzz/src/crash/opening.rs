//! Opens the engine, through faults too, and checks what it has recovered.

use std::sync::Arc;

use strandline_engine::{Damage, Engine, Error, Flaw, Report};

use super::host::Host;
use super::oracle::Seen;
use super::setup::{Tuning, name_of};
use super::{Halt, faults};
use crate::campaign::{Violation, require};
use crate::findings;

impl Host<'_> {
    pub fn maybe_retune(&mut self, odds: u8) {
        if self.rng.u8(..odds) == 0 {
            let old = std::mem::replace(&mut self.tuning, Tuning::draw(&mut self.rng));
            let is_switch = old.durability != self.tuning.durability;
            self.trace.case("mode_switch", is_switch.into());
        }
    }

    /// Faults, a full disk and crashes may defeat a few attempts, but not one without them.
    pub fn open_despite_faults(&mut self) -> Result<Engine, Halt> {
        self.disk.clear_faults();
        for _ in 0..3 {
            match self.rng.u8(..8) {
                0 | 1 => {
                    let fault = faults::inject(&self.disk, &mut self.rng);
                    self.tell(|| fault);
                }
                2 => self.disk.crash_after(self.rng.u64(1..40)),
                3..6 => self.make_flaky(),
                _ => {}
            }
            match self.open(true) {
                Err(Halt::Crashed) => {
                    self.trace.case("failed_open", 1);
                    let outage = self.draw_outage();
                    self.crash(outage);
                    self.disk.clear_faults();
                }
                opened => return opened,
            }
        }
        faults::heal(&self.disk);
        self.open(false)
    }

    /// Opens the engine, and holds each log against the oracle.
    pub fn open(&mut self, may_meet_faults: bool) -> Result<Engine, Halt> {
        let (tuning, harms_before) = (self.tuning, faults::harms(&self.disk));
        self.tell(|| format!("open with {tuning:?}"));
        let opened = tuning
            .builder(self.shape.features, Arc::clone(&self.clock))
            .open_simulated(&self.disk, self.rng.u64(..));
        let crashes = self.try_crash_points(None)?;
        self.trace.case("crash_in_recovery", crashes);
        self.trace.observe(self.disk.operations());
        let is_excused = may_meet_faults
            && (faults::harms(&self.disk) > harms_before || self.disk.has_crashed());
        // Without one of its disks, it counts as not opened.
        let opened = opened.and_then(|(engine, report)| {
            let failure = engine.disks().into_iter().find_map(|disk| disk.failure);
            failure.map_or(Ok((engine, report)), Err)
        });
        let (engine, report) = match opened {
            Ok(_) if self.disk.has_crashed() => return Err(Halt::Crashed),
            Ok(opened) => opened,
            Err(error) => {
                self.tell(|| format!("  fails: {error}"));
                // A crash has torn one copy of the state, and the other cannot be read.
                if self.oracle.is_rotten && is_state_unreadable(&error) {
                    self.trace.case("state_lost", 1);
                    return Err(Halt::StateLost);
                }
                require!(is_excused, "cannot_open", "{error}");
                return Err(Halt::Crashed);
            }
        };
        // Only damage or a fault can make the two copies that a move leaves differ.
        if let Some(log) = engine.duplicates().first() {
            require!(
                self.oracle.is_rotten || is_excused,
                "duplicate_left",
                "{log:?}: {report:?}"
            );
            return Err(match self.oracle.is_rotten {
                true => Halt::StateLost,
                false => Halt::Crashed,
            });
        }
        self.disk.clear_faults();
        if self.last_outage.is_some() {
            self.trace.total("crash_states", 1);
        }
        self.count(&report);
        for slot in 0..self.shape.logs {
            self.check_log(&engine, slot, is_excused)
                .map_err(|violation| {
                    let findings = report.findings().iter().map(ToString::to_string);
                    let findings = findings.collect::<Vec<_>>().join("; ");
                    let detail = format!("log-{slot}: {} [{findings}]", violation.detail);
                    Violation::new(violation.rule, detail)
                })?;
        }
        self.check_backups()?;
        if report.offline().any(|(_, reason)| is_state_lost(reason)) {
            self.trace.case("state_lost", 1);
            return Err(Halt::StateLost);
        }
        Ok(engine)
    }

    fn check_log(
        &mut self,
        engine: &Engine,
        slot: usize,
        is_excused: bool,
    ) -> Result<(), Violation> {
        let (log, is_rotten) = (engine.log(&name_of(slot)), self.oracle.is_rotten);
        if let Some(reason) = log.as_ref().and_then(|log| log.health().offline) {
            let is_damage = matches!(reason, Error::Damaged(_));
            require!(
                if is_damage { is_rotten } else { is_excused },
                "offline",
                "{reason}"
            );
            return Ok(());
        }
        let seen = log.map(|log| Seen::whole(&log, &mut self.rng));
        if let Some(seen) = &seen {
            let (bounds, loss) = (seen.bounds, seen.health.loss);
            self.tell(|| format!("  log-{slot}: {bounds:?}, loss {loss:?}"));
            self.trace.observe((bounds.high_watermark, bounds.end));
            self.trace.case("loss_noted", loss.is_some().into());
            self.trace.case(
                "damage_found_by_read",
                seen.errors().next().is_some().into(),
            );
            let is_held_back = bounds.last_stable < bounds.high_watermark;
            self.trace
                .case("open_transaction_recovered", is_held_back.into());
        }
        self.oracle.slots[slot].settle(seen.as_ref(), is_rotten, self.trace)
    }

    fn count(&mut self, report: &Report) {
        for finding in report.findings() {
            self.tell(|| format!("  {finding}"));
            let kind = findings::kind_of(finding);
            self.trace.observe(kind);
            self.trace.case(kind, 1);
        }
    }
}

fn is_state_lost(reason: &Error) -> bool {
    matches!(
        reason,
        Error::Damaged(Damage {
            flaw: Flaw::StateLost,
            ..
        })
    )
}

fn is_state_unreadable(error: &Error) -> bool {
    let Error::Damaged(Damage { path, flaw, .. }) = error else {
        return false;
    };
    *flaw == Flaw::Unreadable && path.to_string_lossy().contains("strandline.state-")
}
