//! What callers have been told, and so what an engine may show them. It shares no code with the
//! engine, and never looks at a file.

mod expected;
mod ledger;
mod seen;
mod served;
mod shedding;

use std::collections::VecDeque;

use strandline_engine::{Bounds, Durability, LogConfig, LogId, Loss, Offset, ReplicaLog};

use crate::campaign::{Trace, Violation, require};

pub(super) use self::expected::Expected;
pub(super) use self::ledger::{Place, Standing, Verdict};
pub(super) use self::seen::{Read, Search, Seen};

/// A change that is durable once its ticket resolves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    Create {
        id: LogId,
        replicated: bool,
        config: LogConfig,
        loss: Option<Loss>,
    },
    Delete,
    Flush,
    Roll,
    Reconfigure(LogConfig),
    Truncate(Offset),
    Reset(Offset),
    DeleteBefore(Offset),
    NoteLoss(Loss),
    ClearLoss,
    Reopen,
    Salvage,
}

/// What a crash takes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    Process,
    Power,
}

#[derive(Clone)]
pub(super) struct Oracle {
    pub slots: Vec<Slot>,
    /// Whether stored bytes have been tampered with. Records may then be lost, but not silently.
    pub is_rotten: bool,
}

/// All that is known of one name.
#[derive(Clone)]
pub(super) struct Slot {
    /// Each log that may have the name, or `None` for none. Unanswered and unconfirmed edits make
    /// it more than one.
    possible: Vec<Option<Expected>>,
    /// The edits asked for and not yet answered, in order.
    asked: VecDeque<Edit>,
    /// Whether the oldest of them shows in the running log, and so in `possible`, already.
    is_applied: bool,
}

impl Oracle {
    pub fn new(logs: usize) -> Self {
        let vacant = Slot {
            possible: vec![None],
            asked: VecDeque::new(),
            is_applied: false,
        };
        Self {
            slots: vec![vacant; logs],
            is_rotten: false,
        }
    }

    /// Any edit may now happen without its answer being heard, not just the next of each log.
    pub fn doubt_all_edits(&mut self) {
        for slot in &mut self.slots {
            while !slot.asked.is_empty() {
                slot.unconfirmed();
            }
        }
    }

    /// The engine, which ran in the mode `durability`, was stopped without being closed.
    pub fn interrupt(&mut self, durability: Durability) {
        for slot in &mut self.slots {
            slot.unconfirmed();
            slot.asked.clear();
            slot.each().for_each(|log| {
                log.is_superseded = false;
                log.interrupt(durability);
            });
        }
    }

    pub fn lose_power(&mut self) {
        self.each().for_each(Expected::lose_power);
    }

    pub fn each(&mut self) -> impl Iterator<Item = &mut Expected> {
        self.slots.iter_mut().flat_map(Slot::each)
    }
}

impl Slot {
    pub fn each(&mut self) -> impl Iterator<Item = &mut Expected> {
        self.possible.iter_mut().flatten()
    }

    pub fn may_be_vacant(&self) -> bool {
        self.possible.iter().any(Option::is_none)
    }

    pub fn may_be_taken(&self) -> bool {
        self.possible.iter().any(Option::is_some)
    }

    pub fn ask(&mut self, edit: Edit) {
        self.asked.push_back(edit);
        if self.asked.len() == 1 {
            self.begin_next();
        }
    }

    /// The oldest edit was refused, and so has not happened.
    pub fn refused(&mut self) -> Result<(), Violation> {
        require!(
            !self.is_applied,
            "false_refusal",
            "{:?} was refused after it had happened",
            self.asked.front()
        );
        self.finish_oldest();
        Ok(())
    }

    fn finish_oldest(&mut self) {
        self.asked.pop_front();
        self.is_applied = false;
        self.begin_next();
    }

    /// The oldest edit may or may not have happened.
    pub fn unconfirmed(&mut self) {
        if !self.is_applied {
            let edited = self.edited();
            self.possible.extend(edited);
        }
        self.finish_oldest();
    }

    /// The oldest edit is done.
    pub fn confirmed(&mut self) -> Result<(), Violation> {
        self.possible
            .retain(|log| log.as_ref().is_none_or(|log| !log.is_superseded));
        self.apply()?;
        self.finish_oldest();
        Ok(())
    }

    /// The running engine has no such log. A deletion shows before it is answered, and is durable then.
    pub fn see_vacant(&mut self) -> Result<(), Violation> {
        if self.asked.front() == Some(&Edit::Delete) && !self.may_be_vacant() {
            self.apply()?;
        }
        require!(self.may_be_vacant(), "lost_log", "the log is gone");
        Ok(())
    }

    /// Whether a salvage or a reopening may have shortened the running log. Its answer has that checked.
    pub fn is_being_salvaged(&self) -> bool {
        matches!(self.asked.front(), Some(Edit::Reopen | Edit::Salvage))
    }

    fn apply(&mut self) -> Result<(), Violation> {
        if !std::mem::replace(&mut self.is_applied, true) {
            self.possible = self.edited();
        }
        require!(
            !self.possible.is_empty(),
            "impossible_edit",
            "{:?} succeeded, and should have been refused",
            self.asked.front()
        );
        Ok(())
    }

    /// The log that a running engine shows as `bounds`.
    pub fn running(&mut self, bounds: Bounds) -> Result<&mut Expected, Violation> {
        let mut expected = Vec::new();
        for log in self.each().filter(|log| !log.is_superseded) {
            if log.spans(bounds) {
                return Ok(log);
            }
            expected.push(log.span());
        }
        let detail = format!("it has {bounds:?}, and should span one of {expected:?}");
        Err(Violation::new("wrong_bounds", detail))
    }

    /// Takes in as much of the oldest edit as shows before it is answered.
    fn see_edit(&mut self, running: &ReplicaLog) -> Result<(), Violation> {
        let bounds = running.bounds();
        match self.asked.front().copied().filter(|_| !self.is_applied) {
            // These show only once they are durable.
            Some(Edit::Truncate(_) | Edit::Reset(_)) => {
                let is_as_before = |log: &mut Expected| {
                    let mut log = log.clone();
                    log.follow(bounds);
                    log.spans(bounds)
                };
                if !self.each().any(is_as_before) {
                    self.apply()?;
                }
            }
            Some(Edit::DeleteBefore(start)) if start == bounds.start => {
                for log in self.each().filter(|log| start <= log.committed_at_most()) {
                    log.start_max = log.start_max.max(start);
                }
            }
            Some(Edit::Reconfigure(config))
                if config == running.config() && self.each().all(|log| log.config != config) =>
            {
                let earlier = self.possible.clone();
                self.apply()?;
                self.supersede(earlier.into_iter().flatten());
            }
            _ => {}
        }
        Ok(())
    }

    fn supersede(&mut self, logs: impl IntoIterator<Item = Expected>) {
        for mut log in logs {
            log.is_superseded = true;
            self.possible.push(Some(log));
        }
    }

    /// Takes in the bounds of a log that is online, and checks them.
    pub fn follow(&mut self, running: &ReplicaLog, trace: &mut Trace) -> Result<(), Violation> {
        self.see_edit(running)?;
        let (bounds, durable_start) = (running.bounds(), running.durable_start());
        // The start rises before that is durable.
        let is_behind = |log: &&mut Expected| !log.is_superseded && log.start < bounds.start;
        let earlier: Vec<_> = self
            .each()
            .filter(is_behind)
            .map(|log| log.clone())
            .collect();
        self.supersede(earlier);
        self.possible.retain(|log| {
            log.as_ref()
                .is_none_or(|log| !log.is_superseded || log.start >= durable_start)
        });
        for log in self.each().filter(|log| !log.is_superseded) {
            let (start, end) = (log.start, log.end());
            log.follow(bounds);
            trace.case("retention", (log.start > start).into());
            let took_all = log.start > start && log.start == bounds.end;
            trace.case("retention_of_all", took_all.into());
            trace.case("cut_in_filler", (log.end() > end).into());
        }
        self.running(bounds)?.check_running(bounds)
    }

    /// Checks a log that was recovered or salvaged. From now on it must stay as it was seen.
    pub fn settle(
        &mut self,
        seen: Option<&Seen>,
        is_rotten: bool,
        trace: &mut Trace,
    ) -> Result<(), Violation> {
        let Some(seen) = seen else {
            require!(self.may_be_vacant(), "lost_log", "the log is gone");
            self.possible = vec![None];
            return Ok(());
        };
        let mut objection = None;
        let mut logs: Vec<_> = self.possible.drain(..).flatten().collect();
        // A log that ends where a truncation would have left it may have read its producers afresh.
        logs.sort_by_key(|log| log.end() != seen.bounds.end);
        for mut log in logs {
            match log.settle(seen, is_rotten, trace) {
                Ok(()) => {
                    self.possible.push(Some(log));
                    return Ok(());
                }
                Err(violation) => match &mut objection {
                    Some(Violation { detail, .. }) => *detail += &format!("; or else {violation}"),
                    None => objection = Some(violation),
                },
            }
        }
        let undead = || Violation::new("undead_log", "it was deleted, or never created");
        Err(objection.unwrap_or_else(undead))
    }

    fn begin_next(&mut self) {
        if let Some(&edit) = self.asked.front() {
            self.each().for_each(|log| log.begin(edit));
        }
    }

    /// What the oldest edit makes of each possible log that can take it.
    fn edited(&self) -> Vec<Option<Expected>> {
        match self.asked.front() {
            Some(&Edit::Create {
                id,
                replicated,
                config,
                loss,
            }) if self.may_be_vacant() => vec![Some(Expected::new(id, replicated, config, loss))],
            Some(Edit::Delete) if self.may_be_taken() => vec![None],
            Some(&edit) => {
                let logs = self.possible.iter().flatten();
                logs.filter_map(|log| log.after(edit)).map(Some).collect()
            }
            None => Vec::new(),
        }
    }
}
