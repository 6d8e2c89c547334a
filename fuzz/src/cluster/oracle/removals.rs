//! No record goes unless a deletion, retention or compaction allows it. A replica may go by any
//! settings that its partition has had.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{LogConfig, PartitionName, StoredBatch, TimestampType};

use super::Oracle;
use super::history::History;
use super::ledger::Status;
use crate::campaign::{Violation, require};
use crate::cluster::Checked;
use crate::cluster::setup::node_id;
use crate::cluster::stage::Stage;

impl Oracle {
    pub fn has_dropped(&self, node: usize) -> bool {
        let mut copies = self
            .histories
            .values()
            .filter_map(|log| log.copies.get(&node));
        copies.any(|copy| !copy.dropped.is_empty())
    }

    /// Once the node has matched a leader, its truncations are over. These are the offsets and
    /// bodies of what it must have kept aside, where no setting lets that go soon or change it.
    pub fn take_dropped(&mut self, node: usize, name: &PartitionName) -> Vec<(u64, Bytes)> {
        let mut dropped = Vec::new();
        for history in (self.histories.values_mut()).filter(|history| history.name == *name) {
            let is_kept = !history.has_rotted
                && !history.may_compact()
                && history.least(LogConfig::get_retention_time).is_none();
            if let Some(copy) = history.copies.get_mut(&node)
                && (copy.state.as_ref()).is_some_and(|state| state.follows.is_some())
            {
                dropped.extend(mem::take(&mut copy.dropped).into_iter().filter(|_| is_kept));
            }
        }
        let body = |(offset, id): (u64, usize)| (offset, self.writes[id].body());
        dropped.into_iter().map(body).collect()
    }
}

impl History {
    pub fn may_compact(&self) -> bool {
        (self.configs.iter()).any(|config| config.get_cleanup().compacts())
    }

    /// The least value of a setting, among the settings in which it has a say.
    fn least<T: Ord>(&self, setting: impl Fn(&LogConfig) -> Option<T>) -> Option<T> {
        self.configs.iter().filter_map(setting).min()
    }

    /// The time of day by which records may go: the true one, unless the node with the wrong
    /// clock has had nobody to compare it with.
    pub fn now(&self, stage: &Stage) -> i64 {
        let clock =
            (stage.wrong_clock).filter(|it| it.was_alone && self.soloists >> it.node & 1 == 1);
        stage.unix_millis() + clock.map_or(0, |clock| clock.ahead + clock.behind)
    }

    /// Whether a clock that nothing could check has been so wrong that producers may have expired.
    pub fn may_forget_producers(&self, stage: &Stage) -> bool {
        let expiry = self.least(|config| Some(config.get_producer_expiry()));
        let is_dating = |it: &LogConfig| it.get_timestamp_type() == TimestampType::LogAppendTime;
        let dater = (stage.wrong_clock).filter(|_| self.configs.iter().any(is_dating));
        let error = self.now(stage) - stage.unix_millis() + dater.map_or(0, |clock| clock.behind);
        expiry.is_some_and(|expiry| error >= millis(expiry))
    }

    /// The case that it counts as, if compaction may have removed the record by `now`.
    pub fn reason_to_compact(&self, offset: u64, now: i64) -> Option<&'static str> {
        let kept = self.least(|config| {
            (config.get_cleanup().compacts()).then(|| config.get_tombstone_retention())
        })?;
        let ledger = self.ledger.as_ref()?;
        let entry = ledger.at(offset)?;
        let has_expired = now - entry.sent_at >= millis(kept);
        match entry.status {
            Status::Open => None,
            Status::Aborted => Some("compacted_aborted_record"),
            Status::Marker => has_expired.then_some("compacted_marker"),
            Status::Visible if ledger.is_superseded(offset) => Some("compacted_record"),
            Status::Visible => (entry.is_tombstone && has_expired).then_some("compacted_tombstone"),
        }
    }

    /// Checks the offsets for which the batch has no record.
    pub fn check_omissions(&self, node: usize, batch: &StoredBatch, stage: &mut Stage) -> Checked {
        let header = batch.header();
        if header.record_count() == header.offset_count()
            || self.ledger.is_none() && self.may_compact()
        {
            return Ok(());
        }
        let kept = batch.records().flatten();
        let kept: Vec<_> = kept.map(|record| record.offset().get()).collect();
        let offsets = header.base_offset().get().max(self.allowed_start)..header.end_offset().get();
        for offset in offsets.filter(|offset| !kept.contains(offset)) {
            let reason = self.reason_to_compact(offset, self.now(stage));
            stage.case(reason.ok_or_else(|| {
                let detail = format!("node {node} has no record at {offset} of {}", self.name);
                Violation::new("compacted_too_much", detail)
            })?);
        }
        Ok(())
    }

    /// Allows a replica's `start`, if retention can have led to it.
    pub fn allow_retention(&mut self, start: u64, stage: &mut Stage) {
        if start <= self.allowed_start {
            return;
        }
        let deletes = |config: &LogConfig| config.get_cleanup().deletes();
        let time = self.least(|config| config.get_retention_time().filter(|_| deletes(config)));
        let bytes = self.least(|config| config.get_retention_bytes().filter(|_| deletes(config)));
        let now = self.now(stage);
        let is_old = |offset: u64| {
            let entry = self.ledger.as_ref().and_then(|ledger| ledger.at(offset));
            time.is_some_and(|kept| {
                entry.is_none_or(|entry| now - entry.timestamp.min(entry.sent_at) > millis(kept))
                    || self.reason_to_compact(offset, now).is_some()
            })
        };
        let is_surplus =
            |offset| bytes.is_some_and(|kept| self.catalogue.most_bytes_from(offset + 1) >= kept);
        match (self.allowed_start..start).rfind(|&offset| !is_old(offset)) {
            None => stage.case("retention_by_time"),
            Some(young) if is_surplus(young) => stage.case("retention_by_size"),
            Some(_) => return,
        }
        self.allowed_start = start;
    }

    /// A deletion that was confirmed holds on the whole ISR.
    pub fn check_starts(&self) -> Checked {
        for (&node, copy) in &self.copies {
            let is_bound = self.record.isr.contains(&node_id(node))
                && !self.budget.is_wounded(node)
                && !self.is_exempt(node);
            let state = (copy.state.as_ref()).filter(|state| is_bound && state.is_trusted);
            let start = state.map_or(u64::MAX, |state| state.bounds.start.get());
            require!(
                start >= self.confirmed_start,
                "deleted_records_returned",
                "{} starts at {start} on node {node}, after a deletion before {} was confirmed",
                self.name,
                self.confirmed_start
            );
        }
        Ok(())
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}
