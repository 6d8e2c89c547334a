//! Checks what readers are told.

use std::cmp::Reverse;

use strandline_engine::{Isolation, LogId, Offset, Records, TimedOffset};

use super::Oracle;
use super::history::{History, find};
use super::ledger::Status;
use crate::campaign::{Violation, require};
use crate::cluster::Checked;
use crate::cluster::stage::Stage;

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub node: usize,
    pub log_id: LogId,
    pub from: Offset,
    pub isolation: Isolation,
    /// What was committed when it was asked, if the node then led.
    committed: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub node: usize,
    pub log_id: LogId,
    /// `None` asks for the greatest timestamp.
    pub millis: Option<i64>,
    pub isolation: Isolation,
}

impl Oracle {
    /// A read that the node is about to be asked for.
    pub fn reading(
        &self,
        node: usize,
        log_id: LogId,
        from: Offset,
        isolation: Isolation,
    ) -> Reading {
        let history = self.histories.get(&log_id);
        let led =
            history.filter(|history| history.is_current_leader(node) && !history.is_undecided);
        Reading {
            node,
            log_id,
            from,
            isolation,
            committed: led.map(|history| history.committed.end()),
        }
    }

    pub fn see_read(&mut self, reading: Reading, records: &Records, stage: &mut Stage) -> Checked {
        stage.trace.observe(records.bytes());
        if !records.is_empty() {
            let history = find(&mut self.histories, reading.log_id)?;
            let leads = (history.copies.get(&reading.node)).and_then(|copy| copy.leads());
            stage.case(match (leads, reading.isolation) {
                (Some(_), Isolation::ReadUncommitted) => "read_from_leader",
                (None, Isolation::ReadUncommitted) => "read_from_follower",
                (Some(_), Isolation::ReadCommitted) => "read_committed_from_leader",
                (None, Isolation::ReadCommitted) => "read_committed_from_follower",
            });
        }
        self.see_records(reading, records, stage)?;
        let history = find(&mut self.histories, reading.log_id)?;
        let Reading { node, from, .. } = reading;
        let known = records.bounds().high_watermark;
        let end = history.committed.end().min(reading.committed.unwrap_or(0));
        require!(
            !records.is_empty() || from.max(known).get() >= end || !history.is_current_leader(node),
            "empty_read",
            "node {node} leads, and serves nothing at offset {from}, though {end} is committed"
        );
        Ok(())
    }

    /// They are the committed batches from the one that holds `from` on.
    pub fn see_records(
        &mut self,
        reading: Reading,
        records: &Records,
        stage: &mut Stage,
    ) -> Checked {
        let Reading { node, from, .. } = reading;
        let history = find(&mut self.histories, reading.log_id)?;
        let (mut next, mut held) = (from.get(), Vec::new());
        for batch in records.batches() {
            let batch = batch.map_err(|error| Violation::new("bad_read", error.to_string()))?;
            let (base, end) = (batch.header().base_offset(), batch.header().end_offset());
            require!(
                base.get().max(from.get()) == next && next < end.get(),
                "bad_read",
                "node {node} serves offsets {base} to {end} where {next} belongs"
            );
            let epoch = (history.catalogue).see(node, &batch, None, &mut self.writes)?;
            require!(
                history.committed.at(end.get() - 1) == Some(epoch)
                    || next < history.committed.start()
                    || history.is_exempt(node),
                "uncommitted_read",
                "node {node} serves offset {next} of epoch {epoch}, which is not committed"
            );
            history.check_omissions(node, &batch, stage)?;
            if reading.isolation == Isolation::ReadCommitted {
                let offsets = batch.records().flatten().map(|record| record.offset());
                held.extend(offsets.filter(|&offset| offset >= from).map(Offset::get));
            }
            next = end.get();
        }
        let end = records.bounds().readable_end(reading.isolation);
        require!(
            !records.is_empty() || from >= end,
            "bad_read",
            "node {node} serves nothing at offset {from}, though it can be read up to {end}"
        );
        match reading.isolation {
            Isolation::ReadUncommitted => Ok(()),
            Isolation::ReadCommitted => history.check_isolation(node, &held, records, stage),
        }
    }

    pub fn see_out_of_range(&mut self, reading: Reading) -> Checked {
        let Reading { node, from, .. } = reading;
        let history = find(&mut self.histories, reading.log_id)?;
        let retained = history.allowed_start..=history.committed.end();
        require!(
            !history.is_current_leader(node) || !retained.contains(&from.get()),
            "committed_out_of_range",
            "node {node} leads, and calls the committed offset {from} out of range"
        );
        Ok(())
    }

    pub fn see_latest_offset(&mut self, node: usize, log_id: LogId, latest: Offset) -> Checked {
        let history = find(&mut self.histories, log_id)?;
        let leads = history.copies.get(&node).and_then(|copy| copy.leads());
        let Some(epoch) = leads.filter(|_| !history.is_exempt(node)) else {
            return Ok(());
        };
        let earlier = history.latest_offsets.range(..=epoch).map(|(_, &at)| at);
        let end = history.committed.end();
        require!(
            earlier.max() <= Some(latest)
                && (latest.get() == end || latest.get() < end && !history.is_current_leader(node)),
            "latest_offset_wrong",
            "node {node} gives {latest} as the latest offset in epoch {epoch}; {end} is committed"
        );
        history.latest_offsets.insert(epoch, latest);
        Ok(())
    }

    /// The record fits the search, and only compaction can have removed one that fits better.
    pub fn see_found(
        &mut self,
        search: Search,
        found: Option<TimedOffset>,
        stage: &mut Stage,
    ) -> Checked {
        let found = found.map(|found| (found.offset.get(), found.timestamp));
        stage.trace.observe(found);
        let history = find(&mut self.histories, search.log_id)?;
        let state = (history.copies.get(&search.node)).and_then(|copy| copy.state.as_ref());
        let Some((ledger, state)) = history.ledger.as_ref().zip(state) else {
            return Ok(());
        };
        stage.trace.case("found_by_time", found.is_some().into());
        let end = state.bounds.readable_end(search.isolation);
        let candidates = (ledger.within(state.bounds.start.get()..end.get()))
            .map(|(offset, entry)| (offset, entry.timestamp))
            .filter(|&(_, timestamp)| Some(timestamp) >= search.millis);
        let now = history.now(stage);
        let best = candidates
            .filter(|&own| Some(own) == found || history.reason_to_compact(own.0, now).is_none())
            .min_by_key(|&(offset, timestamp)| match search.millis {
                Some(_) => (Reverse(0), offset),
                None => (Reverse(timestamp), offset),
            });
        require!(
            found == best,
            "wrong_offset_for_time",
            "{search:?} finds {found:?} in place of {best:?}"
        );
        Ok(())
    }
}

impl History {
    /// Of the records `held` in a committed read, a consumer gets the visible ones and no other.
    fn check_isolation(
        &self,
        node: usize,
        held: &[u64],
        records: &Records,
        stage: &mut Stage,
    ) -> Checked {
        let Some(ledger) = self.transactions() else {
            return Ok(());
        };
        let given = records.data().flatten();
        let given: Vec<_> = given.map(|record| record.offset().get()).collect();
        for &offset in held {
            let status = ledger.at(offset).map_or(Status::Open, |entry| entry.status);
            let is_given = given.binary_search(&offset).is_ok();
            require!(
                status != Status::Open && is_given == (status == Status::Visible),
                "isolation_broken",
                "node {node} {} offset {offset} of {}, which is {status:?}",
                if is_given { "serves" } else { "hides" },
                self.name
            );
            let is_aborted = status == Status::Aborted;
            stage.trace.case("aborted_record_hidden", is_aborted.into());
        }
        let bounds = records.bounds();
        let is_held_back = bounds.last_stable < bounds.high_watermark;
        stage.trace.case("read_held_back", is_held_back.into());
        Ok(())
    }
}
