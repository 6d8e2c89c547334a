//! Hears what the engine answers, checks it, and tells the oracle.

use std::collections::VecDeque;
use std::path::Path;

use strandline_engine::{Appended, Error, Log, Offset, ReplicaLog, Ticket};

use super::batches::Stored;
use super::faults;
use super::host::Host;
use super::oracle::{Edit, Place, Seen};
use super::run::Run;
use super::setup::ROOTS;
use crate::campaign::{Violation, require};

pub(super) enum EditTicket {
    Create(Ticket<Log>),
    CreateReplica(Ticket<ReplicaLog>),
    Other(Ticket<()>),
}

/// An append that has not been answered.
pub(super) struct Awaited {
    /// Where it may say that the batch is.
    pub places: Vec<Place>,
    is_retry: bool,
    ticket: Ticket<Appended>,
}

/// The tickets of one log that have not resolved, in order.
#[derive(Default)]
pub(super) struct Tickets {
    appends: VecDeque<Awaited>,
    pub edits: VecDeque<(Edit, EditTicket)>,
}

impl Run<'_, '_> {
    pub(super) fn hear_answers(&mut self) -> Result<(), Violation> {
        while let Some(answer) = self.maintenances.front_mut().and_then(Ticket::try_take) {
            self.maintenances.pop_front();
            self.host.tell(|| format!("  maintenance: {answer:?}"));
            match answer {
                Ok(()) => self.host.trace.case("maintenance", 1),
                Err(Error::Closed) if self.engine.failure().is_some() => {}
                Err(error) => self.check_error(&error)?,
            }
        }
        self.hear_backup()?;
        for (mut ticket, is_real) in std::mem::take(&mut self.moves) {
            match ticket.try_take() {
                None => self.moves.push((ticket, is_real)),
                Some(Ok(())) => self.host.trace.case("log_moved", is_real.into()),
                Some(Err(error))
                    if self.engine.failure().is_some()
                        && matches!(error.cause(), Error::Closed) => {}
                // It goes by the free space that was last measured.
                Some(Err(Error::NoSpace { path }))
                    if ROOTS.iter().any(|it| path == Path::new(it)) => {}
                // A salvage that comes later takes the log offline under the move.
                Some(Err(Error::Salvaging { .. })) => {}
                Some(Err(error)) => self.check_error(&error)?,
            }
        }
        (0..self.host.shape.logs).try_for_each(|slot| {
            // In this order, as a cut comes after the appends before it.
            self.hear_appends(slot)
                .and_then(|()| self.hear_edits(slot))
                .and_then(|()| self.hear_bounds(slot))
                .map_err(|Violation { rule, detail }| {
                    Violation::new(rule, format!("log-{slot}: {detail}"))
                })
        })
    }

    fn hear_appends(&mut self, slot: usize) -> Result<(), Violation> {
        while let Some(awaited) = self.tickets[slot].appends.front_mut()
            && let Some(answer) = awaited.ticket.try_take()
        {
            let (places, is_retry) = (std::mem::take(&mut awaited.places), awaited.is_retry);
            self.tickets[slot].appends.pop_front();
            match answer {
                Ok(appended) => {
                    let given = (
                        appended.base_offset,
                        appended.end_offset,
                        appended.append_time,
                    );
                    let place =
                        (places.iter()).find(|own| (own.base, own.end, own.append_time) == given);
                    require!(
                        place.is_some() && appended.is_duplicate == is_retry,
                        "wrong_offsets",
                        "{appended:?} for one of {places:?}"
                    );
                    let is_recovered = place.is_some_and(|place| place.is_recovered);
                    self.host.trace.case("retry", is_retry.into());
                    (self.host.trace).case("retry_after_recovery", is_recovered.into());
                    self.acknowledge(slot, appended.end_offset);
                }
                Err(error) => {
                    require!(error.may_be_present(), "false_refusal", "{error}");
                    self.check_error(&error)?;
                }
            }
        }
        Ok(())
    }

    fn hear_edits(&mut self, slot: usize) -> Result<(), Violation> {
        while let Some((edit, ticket)) = self.tickets[slot].edits.front_mut()
            && let Some(answer) = ticket.try_take()
        {
            let edit = *edit;
            self.tickets[slot].edits.pop_front();
            self.host
                .tell(|| format!("  log-{slot}: {edit:?}: {answer:?}"));
            self.host.trace.observe((slot, answer.is_ok()));
            let known = &mut self.host.oracle.slots[slot];
            match answer {
                Ok(()) => {
                    known.confirmed()?;
                    self.conclude_edit(slot, edit)?;
                }
                Err(Error::Exists { path }) if !known.may_be_taken() => {
                    require!(false, "no_progress", "{} cannot be reused", path.display());
                }
                // A close does not wait for a long salvage.
                Err(Error::Closed) if matches!(edit, Edit::Reopen | Edit::Salvage) => {
                    known.refused()?
                }
                Err(error) if error.may_be_present() => {
                    known.unconfirmed();
                    self.host.trace.case("edit_unconfirmed", 1);
                    self.check_error(&error)?;
                }
                Err(error) => {
                    known.refused()?;
                    self.check_error(&error)?;
                }
            }
        }
        Ok(())
    }

    fn conclude_edit(&mut self, slot: usize, edit: Edit) -> Result<(), Violation> {
        let kind = match edit {
            Edit::Delete => "delete",
            Edit::Truncate(_) => "truncate",
            Edit::Reset(_) => "reset",
            Edit::DeleteBefore(_) => "delete_before",
            Edit::Roll => "roll_asked",
            Edit::Reconfigure(_) => "reconfigure",
            Edit::Reopen => "reopen",
            Edit::Salvage => "salvage",
            _ => return Ok(()),
        };
        self.host.trace.case(kind, 1);
        if !matches!(edit, Edit::Reopen | Edit::Salvage) {
            return Ok(());
        }
        let (seen, oracle) = (
            self.log(slot).as_deref().map(Seen::outline),
            &mut self.host.oracle,
        );
        let known = &mut oracle.slots[slot];
        known.settle(seen.as_ref(), oracle.is_rotten, self.host.trace)?;
        known.each().for_each(|log| log.doubt_high_watermark());
        Ok(())
    }

    fn hear_bounds(&mut self, slot: usize) -> Result<(), Violation> {
        let Some(log) = self.log(slot) else {
            return self.host.oracle.slots[slot].see_vacant();
        };
        match log.health().offline {
            Some(Error::Closed) => {}
            Some(reason) => self.check_error(&reason)?,
            None if self.host.oracle.slots[slot].is_being_salvaged() => {}
            None => {
                self.host.oracle.slots[slot].follow(&log, self.host.trace)?;
                self.acknowledge(slot, log.bounds().durable_end);
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self, slot: usize, end: Offset) {
        let durability = self.host.tuning.durability;
        let logs = self.host.oracle.slots[slot].each();
        logs.for_each(|log| log.acknowledge(end, durability));
    }

    pub(super) fn check_all_answered(&self) -> Result<(), Violation> {
        let is_waiting = |tickets: &Tickets| tickets.appends.len() + tickets.edits.len() > 0;
        let slot = self.tickets.iter().position(is_waiting);
        require!(
            slot.is_none(),
            "no_progress",
            "a ticket of log {slot:?} hangs"
        );
        require!(
            self.maintenances.is_empty() && self.moves.is_empty() && self.backup.is_none(),
            "no_progress",
            "maintenance, a move or a backup hangs"
        );
        Ok(())
    }

    /// Only a fault excuses a failure, and only rot excuses damage.
    pub(super) fn check_error(&self, error: &Error) -> Result<(), Violation> {
        let Host { disk, oracle, .. } = &*self.host;
        let is_rotten = oracle.is_rotten || faults::has_rotted(disk);
        let is_excused = match error {
            Error::Unconfirmed { cause } => return self.check_error(cause),
            Error::Busy
            | Error::Deleted { .. }
            | Error::Exists { .. }
            | Error::IdInUse { .. }
            | Error::BatchExceedsSegment { .. }
            | Error::OutOfRange { .. } => true,
            Error::Damaged(_) => is_rotten,
            Error::Closed => self.has_close_failed,
            Error::Salvaging { name } if self.tickets[name.index() as usize].await_salvage() => {
                true
            }
            Error::Io { .. } | Error::NoSpace { .. } | Error::Salvaging { .. } => {
                faults::harms(disk) > self.harms_before || disk.has_crashed() || self.began_impaired
            }
            _ => false,
        };
        require!(is_excused, "needless_error", "{error}");
        Ok(())
    }
}

impl Awaited {
    pub fn first_try(batch: &Stored, ticket: Ticket<Appended>) -> Self {
        Self {
            places: vec![Place::of(batch)],
            is_retry: false,
            ticket,
        }
    }

    pub fn retry(places: Vec<Place>, ticket: Ticket<Appended>) -> Self {
        Self {
            places,
            is_retry: true,
            ticket,
        }
    }

    fn end(&self) -> Option<Offset> {
        self.places.iter().map(|place| place.end).max()
    }
}

impl Tickets {
    /// A retry is answered ahead of the appends made since its first try.
    pub fn await_append(&mut self, new: Awaited) {
        let place = self.appends.partition_point(|old| old.end() <= new.end());
        self.appends.insert(place, new);
    }

    pub fn await_salvage(&self) -> bool {
        self.edits
            .iter()
            .any(|(edit, _)| matches!(edit, Edit::Reopen | Edit::Salvage))
    }
}

impl EditTicket {
    fn try_take(&mut self) -> Option<Result<(), Error>> {
        match self {
            Self::Create(ticket) => ticket.try_take().map(|answer| answer.map(drop)),
            Self::CreateReplica(ticket) => ticket.try_take().map(|answer| answer.map(drop)),
            Self::Other(ticket) => ticket.try_take(),
        }
    }
}
