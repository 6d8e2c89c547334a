//! Turns an action into a call, and makes those of replicators and operators.

use strandline_engine::{Epoch, Log, LogId, Loss, NewLog, Offset, ReplicaLog};

use super::Halt;
use super::answers::EditTicket;
use super::oracle::Edit;
use super::run::Run;
use super::setup::{ROOTS, draw_log_config, name_of};
use super::step::Action;
use crate::campaign::pick;

/// Each unanswered edit doubles what a log may look like after a crash in `close`.
const UNANSWERED_EDITS_MAX: usize = 3;

impl Run<'_, '_> {
    /// Does `action` to some log.
    pub(super) fn call(&mut self, action: Action) -> Result<(), Halt> {
        let (shape, rng) = (self.host.shape, &mut self.host.rng);
        let slot = rng.usize(..shape.logs);
        let loss = pick(rng, &[Loss::Torn, Loss::Worse]);
        let Some(log) = self.log(slot).filter(|_| action != Action::Create) else {
            return self.create(slot);
        };
        let is_salvage_due = log.health().offline.is_some() && self.host.rng.u8(..5) == 0;
        let edit = match action {
            _ if is_salvage_due && loss == Loss::Torn => Edit::Reopen,
            _ if is_salvage_due => Edit::Salvage,
            Action::Append => return self.append(slot),
            Action::Retry => return self.retry(slot, &log),
            Action::Burst => {
                let mut slots = (0..shape.logs.max(4)).map(|turn| turn % shape.logs);
                return slots.try_for_each(|slot| self.append(slot));
            }
            Action::Copy => return self.copy(slot, &log),
            Action::BeginEpoch => return self.begin_epoch(slot, &log),
            Action::RaiseHighWatermark => return self.raise_high_watermark(slot, &log),
            Action::Move => {
                let dir = pick(&mut self.host.rng, &ROOTS);
                self.host
                    .tell(|| format!("log-{slot}: ask for a move to {dir}"));
                let is_real = !log.dir().starts_with(dir);
                self.moves.push((log.move_to(dir), is_real));
                return self.after_call();
            }
            Action::Read => return self.read(slot, &log),
            Action::Search => return self.search(slot, &log),
            Action::Scan => return self.scan(slot, &log),
            Action::ReleaseHandle => {
                self.held.pop();
                return Ok(());
            }
            Action::Delete => Edit::Delete,
            Action::Flush => Edit::Flush,
            Action::Roll => Edit::Roll,
            Action::Reconfigure => {
                Edit::Reconfigure(draw_log_config(&mut self.host.rng, shape.features))
            }
            Action::Truncate => Edit::Truncate(self.draw_cut(slot, &log)),
            Action::Reset if loss == Loss::Torn => Edit::Reset(self.draw_offset(slot, &log)),
            Action::Reset => Edit::Reset(Offset::new(self.host.rng.u64(..100))),
            Action::DeleteBefore => {
                let offset = self.draw_offset(slot, &log);
                let is_careful = self.host.rng.u8(..8) > 0;
                let limit = is_careful.then(|| log.bounds().high_watermark);
                Edit::DeleteBefore(offset.min(limit.unwrap_or(offset)))
            }
            Action::NoteLoss => Edit::NoteLoss(loss),
            Action::ClearLoss => Edit::ClearLoss,
            Action::Salvage => Edit::Salvage,
            Action::Create
            | Action::BackUp
            | Action::Commit
            | Action::Upkeep
            | Action::Maintain
            | Action::Compact
            | Action::Settle
            | Action::Wait
            | Action::JumpClock
            | Action::InjectFault
            | Action::FillDisk
            | Action::Heal
            | Action::Rot
            | Action::CrashSoon
            | Action::Crash
            | Action::Abandon
            | Action::Close => unreachable!("{action:?} is dealt with before this"),
        };
        self.edit(slot, edit)
    }

    pub(super) fn create(&mut self, slot: usize) -> Result<(), Halt> {
        let rng = &mut self.host.rng;
        let (replicated, loss) = (rng.bool(), (rng.u8(..10) == 0).then_some(Loss::Worse));
        // A log that is made anew may keep its id, as a replica does. Nothing else shows whether
        // an empty log is replicated.
        let id = LogId::new((slot as u128) << 8 | u128::from(replicated) << 1 | rng.u128(..2));
        let edit = Edit::Create {
            id,
            replicated,
            config: draw_log_config(rng, self.host.shape.features),
            loss: loss.filter(|_| replicated),
        };
        self.edit(slot, edit)
    }

    pub(super) fn edit(&mut self, slot: usize, edit: Edit) -> Result<(), Halt> {
        let unanswered = &self.tickets[slot].edits;
        // What a salvage kept has to be seen before another edit changes it.
        let follows_salvage = self.tickets[slot].await_salvage();
        if unanswered.len() >= UNANSWERED_EDITS_MAX || follows_salvage {
            return Ok(());
        }
        let Some(ticket) = self.send(slot, edit) else {
            return Ok(());
        };
        self.host.tell(|| format!("log-{slot}: ask for {edit:?}"));
        self.host.oracle.slots[slot].ask(edit);
        self.tickets[slot].edits.push_back((edit, ticket));
        self.after_call()
    }

    fn send(&mut self, slot: usize, edit: Edit) -> Option<EditTicket> {
        let log = self.log(slot);
        Some(EditTicket::Other(match edit {
            Edit::Create {
                id,
                replicated,
                config,
                loss,
            } => {
                let new = NewLog::new(name_of(slot)).id(id).config(config);
                return Some(match replicated {
                    true => EditTicket::CreateReplica(self.claim.create_log(new, loss)),
                    false => EditTicket::Create(self.engine.create_log(new)),
                });
            }
            Edit::Delete => log?.delete(),
            Edit::Flush => log?.flush(),
            Edit::Roll => log?.roll(),
            Edit::Reconfigure(config) => log?.reconfigure(config),
            Edit::Truncate(offset) => log?.truncate_to(offset),
            Edit::Reset(start) => log?.reset_to(start),
            Edit::DeleteBefore(start) => log?.delete_before(start),
            Edit::NoteLoss(loss) => log?.note_loss(loss),
            Edit::ClearLoss => log?.clear_loss(),
            Edit::Reopen => log?.reopen(),
            Edit::Salvage => log?.salvage(),
        }))
    }

    fn begin_epoch(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let latest = log.epochs().latest().max(log.last_epoch());
        let epoch = Epoch::new(latest.unwrap_or_default().get() + self.host.rng.u32(1..4));
        let begun = log.begin_epoch(epoch);
        self.host
            .tell(|| format!("log-{slot}: begin epoch {epoch}: {begun:?}"));
        if let Err(error) = begun {
            self.check_error(&error)?;
        }
        self.after_call()
    }

    fn raise_high_watermark(&mut self, slot: usize, log: &ReplicaLog) -> Result<(), Halt> {
        let offset = match self.host.rng.bool() {
            true => log.bounds().durable_end,
            false => self.draw_offset(slot, log),
        };
        if log.health().offline.is_none() {
            self.host
                .tell(|| format!("log-{slot}: raise the high watermark to {offset}"));
            log.raise_high_watermark(offset);
            let logs = self.host.oracle.slots[slot].each();
            logs.for_each(|log| log.raise_high_watermark(offset));
        }
        self.after_call()
    }

    /// Half the cuts of a compacted log go into what is compacted.
    fn draw_cut(&mut self, slot: usize, log: &Log) -> Offset {
        let (bounds, rng) = (log.bounds(), &mut self.host.rng);
        let clean_to = log.compacted_to();
        let known = self.host.oracle.slots[slot].running(bounds);
        let batches = known.map(|log| log.batches()).unwrap_or_default();
        let compacted = &batches[..batches.partition_point(|batch| batch.end <= clean_to)];
        match rng.choice(compacted).filter(|_| rng.bool()) {
            Some(batch) => Offset::new(batch.end.get() - rng.u64(..2)),
            None => self.draw_offset(slot, log),
        }
    }

    /// An offset at or near the edge of some batch, more often a late one.
    pub(super) fn draw_offset(&mut self, slot: usize, log: &Log) -> Offset {
        let (bounds, rng) = (log.bounds(), &mut self.host.rng);
        let known = self.host.oracle.slots[slot].running(bounds);
        let batches = known.map(|log| log.batches()).unwrap_or_default();
        let reach = pick(rng, &[3, 10, usize::MAX]);
        let edge = match rng.choice(&batches[batches.len().saturating_sub(reach)..]) {
            Some(batch) => pick(rng, &[batch.base, batch.end]),
            None => bounds.start,
        };
        Offset::new(
            edge.get()
                .saturating_add_signed(pick(rng, &[-1, 0, 0, 0, 1])),
        )
    }
}
