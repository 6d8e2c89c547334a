//! Checks what writers are told.

use strandline_engine::{Appended, Batch, Epoch, LogId};
use strandline_replicator::Acks;

use super::history::find;
use super::{Oracle, WriteId};
use crate::campaign::{Violation, require};
use crate::cluster::Checked;
use crate::cluster::stage::Stage;

impl Oracle {
    pub fn next_write(&self) -> WriteId {
        self.writes.next_id()
    }

    pub fn see_write(&mut self, batch: &Batch, now: i64) {
        self.writes.push(batch, now);
    }

    pub fn see_refusal(&mut self, id: WriteId) -> Checked {
        let write = self.writes.get_mut(id).expect("it was announced");
        write.is_refused = true;
        require!(
            write.place.is_none(),
            "refused_write_appeared",
            "write {id} is refused, yet was appended at {:?}",
            write.place
        );
        Ok(())
    }

    pub fn see_acknowledgement(
        &mut self,
        node: usize,
        log_id: LogId,
        id: WriteId,
        acks: Acks,
        appended: Appended,
    ) -> Checked {
        let (place, base) = (self.writes[id].place, appended.base_offset.get());
        if acks == Acks::None && place.is_none() {
            // The append took its log offline, so it was never seen.
            return Ok(());
        }
        let history = find(&mut self.histories, log_id)?;
        let is_behind_rot = history.copies.get(&node).is_some_and(|copy| {
            copy.held.end() < base && copy.state.as_ref().is_some_and(|it| it.is_decaying)
        });
        if acks == Acks::Leader && place.is_none() && is_behind_rot {
            // The log cannot be read as far as that, so it was never seen.
            return Ok(());
        }
        let Some((epoch, _)) = place.filter(|&(_, actual)| actual == base) else {
            let detail = format!("write {id} is said to be at offset {base}, but is at {place:?}");
            return Err(Violation::new("false_acknowledgement", detail));
        };
        let placed = history.catalogue.holding(epoch, base);
        let is_durable = placed.is_some_and(|placed| {
            (placed.end, placed.append_time) == (appended.end_offset.get(), appended.append_time)
                && placed.durable_on & 1 << node != 0
        });
        let is_committed = history.committed.at(base) == Some(epoch) || history.is_exempt(node);
        require!(
            match acks {
                Acks::None => true,
                Acks::Leader => is_durable,
                Acks::All => is_durable && is_committed,
            },
            "false_acknowledgement",
            "node {node} acknowledges write {id} at offset {base} too soon for acks={acks}"
        );
        Ok(())
    }

    /// A retry is absent itself, and gets the offsets of a committed try of the same batch.
    pub fn see_duplicate(
        &mut self,
        node: usize,
        log_id: LogId,
        id: WriteId,
        appended: Appended,
        stage: &mut Stage,
    ) -> Checked {
        self.see_refusal(id)?;
        let history = find(&mut self.histories, log_id)?;
        if history.ledger.is_none() {
            return Ok(());
        }
        let (base, end) = (appended.base_offset.get(), appended.end_offset.get());
        let (retry, epoch) = (&self.writes[id], history.committed.at(base));
        let first = epoch.and_then(|epoch| history.catalogue.holding(epoch, base));
        require!(
            first.is_some_and(|first| {
                (first.end, first.append_time) == (end, appended.append_time)
                    && end - base == retry.records.len() as u64
                    && retry.is_try_of(self.writes[first.write].batch.header())
            }),
            "false_acknowledgement",
            "node {node} answers write {id} with offset {base}, where no try of it is committed"
        );
        let leads = history.copies.get(&node).and_then(|copy| copy.leads());
        stage.case(match leads > epoch {
            true => "retry_recognised_after_failover",
            false => "retry_recognised",
        });
        Ok(())
    }

    /// The node refuses a producer whose earlier batches were all acknowledged. Returns whether
    /// that is final, as it is from a leader that has an excuse for not knowing them.
    pub fn see_rebuff(&mut self, node: usize, log_id: LogId, producer: i64) -> Checked<bool> {
        let history = find(&mut self.histories, log_id)?;
        let is_final = history.is_current_leader(node);
        require!(
            !is_final || history.ledger.is_none() || history.may_compact(),
            "producer_refused",
            "node {node} leads {}, and refuses what producer {producer} rightly sends",
            history.name
        );
        Ok(is_final)
    }

    /// The epoch that the node leads.
    pub fn epoch_led(&self, node: usize, log_id: LogId) -> Option<Epoch> {
        self.histories.get(&log_id)?.copies.get(&node)?.leads()
    }

    /// The leader of `epoch` has confirmed that the records below `start` are deleted.
    pub fn see_deletion(&mut self, log_id: LogId, epoch: Option<Epoch>, start: u64) -> Checked {
        let history = find(&mut self.histories, log_id)?;
        if epoch >= history.outsider_epoch {
            history.confirmed_start = history.confirmed_start.max(start);
        }
        history.check_starts()
    }
}
