//! What callers have been told, and so what an engine may show them. It shares no code with the
//! engine, and never looks at a file.

mod expected;
mod ledger;
mod seen;
mod served;
mod shedding;

use std::collections::VecDeque;

use strandline_engine::{Bounds, Durability, LogConfig, LogId, Loss, Offset};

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
}

impl Oracle {
    pub fn new(logs: usize) -> Self {
        let vacant = Slot {
            possible: vec![None],
            asked: VecDeque::new(),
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
            slot.each().for_each(|log| log.interrupt(durability));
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
    pub fn refused(&mut self) {
        self.asked.pop_front();
        self.begin_next();
    }

    /// The oldest edit may or may not have happened.
    pub fn unconfirmed(&mut self) {
        let edited = self.edited();
        self.possible.extend(edited);
        self.refused();
    }

    /// The oldest edit is done.
    pub fn confirmed(&mut self) -> Result<(), Violation> {
        self.possible = self.edited();
        require!(
            !self.possible.is_empty(),
            "impossible_edit",
            "{:?} succeeded, and should have been refused",
            self.asked.front()
        );
        self.refused();
        Ok(())
    }

    /// The log that a running engine shows as `bounds`.
    pub fn running(&mut self, bounds: Bounds) -> Result<&mut Expected, Violation> {
        let mut expected = Vec::new();
        for log in self.each() {
            if log.spans(bounds) {
                return Ok(log);
            }
            expected.push(log.span());
        }
        let detail = format!("it has {bounds:?}, and should span one of {expected:?}");
        Err(Violation::new("wrong_bounds", detail))
    }

    /// Takes in the `bounds` of a log that is online, and checks them.
    pub fn follow(&mut self, bounds: Bounds, trace: &mut Trace) -> Result<(), Violation> {
        for log in self.each() {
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
        for mut log in self.possible.drain(..).flatten().collect::<Vec<_>>() {
            match log.settle(seen, is_rotten, trace) {
                Ok(()) => {
                    self.possible.push(Some(log));
                    return Ok(());
                }
                Err(violation) => objection = objection.or(Some(violation)),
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
