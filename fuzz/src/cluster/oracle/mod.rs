//! Keeps its own account of every log, and holds each replica and each answer against it.

mod answers;
mod budget;
mod catalogue;
mod copy;
mod history;
mod ledger;
mod reads;
mod records;
mod removals;
mod stretch;
mod writes;

use std::collections::BTreeMap;

use strandline_engine::{LogId, PartitionName};
use strandline_replicator::sim::protocol::PartitionRecord;
use strandline_replicator::sim::{Key, decode_record};
use strandline_replicator::store::Change;

pub use self::copy::Sight;
use self::copy::State;
use self::history::History;
pub use self::reads::{Reading, Search};
use self::writes::Writes;
pub use self::writes::{WriteId, label};
use super::Checked;
use super::stage::Stage;
use crate::campaign::Violation;

pub struct Oracle {
    histories: BTreeMap<LogId, History>,
    /// What the store holds now, tombstones included.
    records: BTreeMap<PartitionName, PartitionRecord>,
    writes: Writes,
    always_syncs: bool,
    /// Whether any disk has done worse than to crash, fill up, or lose what was not acknowledged.
    has_seen_harm: bool,
    /// How often a replica has begun to lead.
    pub ascents: u64,
}

impl Oracle {
    pub fn new(always_syncs: bool) -> Self {
        Self {
            histories: BTreeMap::new(),
            records: BTreeMap::new(),
            writes: Writes::default(),
            always_syncs,
            has_seen_harm: false,
            ascents: 0,
        }
    }

    /// The record of a partition that exists.
    pub fn record(&self, name: &PartitionName) -> Option<&PartitionRecord> {
        self.records
            .get(name)
            .filter(|record| !record.is_tombstone())
    }

    /// The nodes that take themselves for the leader.
    pub fn claimants(&self, name: &PartitionName) -> Vec<usize> {
        let histories = self.histories.values().filter(|log| log.name == *name);
        let copies = histories.flat_map(|history| &history.copies);
        let leading = copies.filter(|(_, copy)| copy.leads().is_some());
        leading.map(|(&node, _)| node).collect()
    }

    pub fn committed_end(&self, log_id: LogId) -> u64 {
        (self.histories.get(&log_id)).map_or(0, |history| history.committed.end())
    }

    /// The least last stable offset that a replica with all committed records may have.
    pub fn stable_end(&self, log_id: LogId) -> u64 {
        let ledger = self.histories.get(&log_id).and_then(History::transactions);
        ledger.map_or(0, |ledger| {
            (ledger.first_open(0)).unwrap_or(self.committed_end(log_id))
        })
    }

    pub fn has_seen_harm(&self) -> bool {
        self.has_seen_harm
    }

    /// A disk is failing in a way that may leave no replica trusted.
    pub fn excuse_unclean_elections(&mut self) {
        self.has_seen_harm = true;
    }

    /// The node may have lost acknowledged records, of one log or of all.
    pub fn wound(&mut self, node: usize, name: Option<&PartitionName>) {
        self.has_seen_harm = true;
        for history in self.histories.values_mut() {
            if name.is_none_or(|name| *name == history.name) {
                history.budget.wound(node, &history.record);
            }
        }
    }

    /// A wound that may pass for a torn write.
    pub fn rot(&mut self, node: usize, name: Option<&PartitionName>) {
        self.wound(node, name);
        for history in self.histories.values_mut() {
            history.has_rotted |= name.is_none_or(|name| *name == history.name);
        }
    }

    pub fn is_wounded(&self, node: usize, name: &PartitionName) -> bool {
        let history = self
            .record(name)
            .and_then(|record| self.histories.get(&record.log_id));
        history.is_some_and(|history| history.budget.is_wounded(node))
    }

    /// Whether every partition would be within its budget if the node lost all that it has.
    pub fn can_spare(&self, node: usize) -> bool {
        let records = self.records.values();
        let mut histories = records.filter_map(|record| self.histories.get(&record.log_id));
        histories.all(|history| history.budget.can_spare(node, &history.record))
    }

    /// A client has asked for the records below `start` to be deleted.
    pub fn allow_start(&mut self, log_id: LogId, start: u64) {
        if let Some(history) = self.histories.get_mut(&log_id) {
            history.allowed_start = history.allowed_start.max(start);
        }
    }

    pub fn see_change(&mut self, change: &Change, stage: &mut Stage) -> Checked {
        stage.trace.observe((stage.now, &change.key, &change.value));
        let Some(Key::Partition(name)) = Key::parse(&change.key) else {
            let verb = change.value.as_ref().map_or("goes", |_| "is set");
            stage.tell(|| format!("{} {verb}", change.key));
            return Ok(());
        };
        let Some(value) = &change.value else {
            stage.tell(|| format!("{name} is forgotten"));
            self.records.remove(&name);
            return Ok(());
        };
        let record = decode_record(value)
            .map_err(|error| Violation::new("bad_record", error.to_string()))?;
        let version = change.version;
        stage.tell(|| format!("{name} v{}: {}", version.get(), records::describe(&record)));
        self.records.insert(name.clone(), record.clone());
        if record.is_tombstone() {
            return Ok(());
        }
        let must_be_clean = self.always_syncs && !self.has_seen_harm;
        let history = (self.histories.entry(record.log_id))
            .or_insert_with(|| History::new(name, record.clone()));
        history.see_record(version, record, must_be_clean, stage)?;
        history.check_members()
    }

    /// Takes in the node's log of this name, or that it has none.
    pub fn see(
        &mut self,
        node: usize,
        name: &PartitionName,
        mut sight: Option<Sight>,
        stage: &mut Stage,
    ) -> Checked {
        for (&log_id, history) in &mut self.histories {
            if history.name != *name {
                continue;
            }
            match sight.take_if(|sight| sight.log.id() == log_id) {
                Some(sight) => {
                    let (state, writes) = (State::of(&sight), &mut self.writes);
                    let has_ascended = history.see_copy(node, &sight, state, writes, stage)?;
                    self.ascents += u64::from(has_ascended);
                }
                None => drop(history.copies.remove(&node)),
            }
        }
        Ok(())
    }

    /// The node's process has ended.
    pub fn see_end(&mut self, node: usize) {
        let histories = self.histories.values_mut();
        for copy in histories.filter_map(|history| history.copies.get_mut(&node)) {
            copy.state = None;
        }
    }
}
