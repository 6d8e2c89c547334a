//! Checks what clients are told.

use strandline_engine::{Appended, Batch, LogId, Offset, Records};
use strandline_replicator::Acks;

use super::history::History;
use super::{Oracle, WriteId};
use crate::campaign::Violation;
use crate::cluster::stage::Stage;
use crate::cluster::{Checked, ensure};

impl Oracle {
    pub fn next_write(&self) -> WriteId {
        self.writes.0.len()
    }

    pub fn see_write(&mut self, batch: &Batch) {
        self.writes.push(batch);
    }

    pub fn see_refusal(&mut self, id: WriteId) -> Checked {
        let write = &mut self.writes.0[id];
        write.is_refused = true;
        ensure!(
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
        let (place, base) = (self.writes.0[id].place, appended.base_offset.get());
        if acks == Acks::None && place.is_none() {
            // The append took its log offline, so it was never seen.
            return Ok(());
        }
        let history = history(self, log_id)?;
        let Some((epoch, _)) = place.filter(|&(_, actual)| actual == base) else {
            let detail = format!("write {id} is said to be at offset {base}, but is at {place:?}");
            return Err(Violation::new("false_acknowledgement", detail));
        };
        let placed = history.catalogue.holding(epoch, base);
        let is_durable = placed.is_some_and(|placed| {
            placed.end == appended.end_offset.get() && placed.durable_on & 1 << node != 0
        });
        let is_committed = history.committed.at(base) == Some(epoch) || history.is_exempt(node);
        ensure!(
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

    pub fn see_read(
        &mut self,
        node: usize,
        log_id: LogId,
        from: Offset,
        records: &Records,
        stage: &mut Stage,
    ) -> Checked {
        stage.trace.observe(records.bytes());
        if !records.is_empty() {
            let copy = history(self, log_id)?.copies.get(&node);
            stage.case(match copy.and_then(|copy| copy.leads()) {
                Some(_) => "read_from_leader",
                None => "read_from_follower",
            });
        }
        self.see_records(node, log_id, from, records)
    }

    /// They are the committed batches from the one that holds `from` on, byte for byte.
    pub fn see_records(
        &mut self,
        node: usize,
        log_id: LogId,
        from: Offset,
        records: &Records,
    ) -> Checked {
        let unknown = || Violation::new("invented_record", format!("there is no log {log_id}"));
        let history = self.histories.get_mut(&log_id).ok_or_else(unknown)?;
        let mut next = from.get();
        for batch in records.batches() {
            let batch = batch.map_err(|error| Violation::new("bad_read", error.to_string()))?;
            let (base, end) = (batch.header().base_offset(), batch.header().end_offset());
            ensure!(
                base.get().max(from.get()) == next && next < end.get(),
                "bad_read",
                "node {node} serves offsets {base} to {end} where {next} belongs"
            );
            let epoch = (history.catalogue).see(node, &batch, None, &mut self.writes)?;
            ensure!(
                history.committed.at(next) == Some(epoch)
                    || next < history.committed.start()
                    || history.is_exempt(node),
                "uncommitted_read",
                "node {node} serves offset {next} of epoch {epoch}, which is not committed"
            );
            next = end.get();
        }
        ensure!(
            !records.is_empty() || from >= records.bounds().high_watermark,
            "bad_read",
            "node {node} serves nothing at offset {from}, below its high watermark"
        );
        Ok(())
    }

    pub fn see_out_of_range(&mut self, node: usize, log_id: LogId, offset: Offset) -> Checked {
        let history = history(self, log_id)?;
        let retained = history.allowed_start..=history.committed.end();
        ensure!(
            !history.is_current_leader(node) || !retained.contains(&offset.get()),
            "committed_out_of_range",
            "node {node} leads, and calls the committed offset {offset} out of range"
        );
        Ok(())
    }

    pub fn see_latest_offset(&mut self, node: usize, log_id: LogId, latest: Offset) -> Checked {
        let history = history(self, log_id)?;
        let leads = history.copies.get(&node).and_then(|copy| copy.leads());
        let Some(epoch) = leads.filter(|_| !history.is_exempt(node)) else {
            return Ok(());
        };
        let earlier = history.latest_offsets.range(..=epoch).map(|(_, &at)| at);
        let end = history.committed.end();
        ensure!(
            earlier.max() <= Some(latest)
                && (latest.get() == end || latest.get() < end && !history.is_current_leader(node)),
            "latest_offset_wrong",
            "node {node} gives {latest} as the latest offset in epoch {epoch}; {end} is committed"
        );
        history.latest_offsets.insert(epoch, latest);
        Ok(())
    }
}

fn history(oracle: &mut Oracle, log_id: LogId) -> Checked<&mut History> {
    let unknown = || Violation::new("invented_record", format!("there is no log {log_id}"));
    oracle.histories.get_mut(&log_id).ok_or_else(unknown)
}
