//! Keeps its own account of every log, and holds each replica and each answer against it.

mod answers;
mod budget;
mod catalogue;
mod copy;
mod directories;
mod history;
mod ledger;
mod reads;
mod records;
mod removals;
mod stretch;
mod writes;

use std::collections::BTreeMap;

use strandline_engine::{Durability, Error, Log, LogId, Offset, PartitionName};
use strandline_replicator::sim::protocol::PartitionState;
use strandline_replicator::sim::{Key, decode_state, field_of_next_release};
use strandline_replicator::store::{Change, Version};

pub use self::copy::Sight;
use self::copy::State;
pub use self::directories::Recollection;
use self::history::History;
pub use self::reads::{Reading, Search};
use self::writes::Writes;
pub use self::writes::{WriteId, label};
use super::Checked;
use super::stage::Stage;
use crate::campaign::{Violation, require};

pub struct Oracle {
    histories: BTreeMap<LogId, History>,
    /// What the store holds now, tombstones included.
    records: BTreeMap<PartitionName, PartitionState>,
    writes: Writes,
    /// The modes that the nodes run in.
    durabilities: &'static [Durability],
    harm: Harm,
    /// A log of one node's engine that is about to become a partition.
    lone_log: Option<(usize, LogId)>,
    /// How often a replica has begun to lead.
    pub ascents: u64,
}

/// What disks have done that is worse than to crash, fill up, or lose what was not acknowledged.
#[derive(Default)]
struct Harm {
    /// A node that acknowledges without a sync has lost its power.
    has_lost_cache: bool,
    has_damaged_disk: bool,
}

impl Oracle {
    pub fn new(durabilities: &'static [Durability]) -> Self {
        Self {
            histories: BTreeMap::new(),
            records: BTreeMap::new(),
            writes: Writes::default(),
            durabilities,
            harm: Harm::default(),
            lone_log: None,
            ascents: 0,
        }
    }

    /// A front-end writes as it likes, so its batches are learnt from the logs.
    pub fn take_any_batch(&mut self) {
        self.writes.learn_from_logs();
    }

    /// Whether no log can have lost a committed record by right.
    pub fn has_kept_within_promises(&self) -> bool {
        (self.histories.iter()).all(|(&id, it)| self.is_promised(id) && it.upheaval.is_none())
    }

    /// The record of a partition that exists.
    pub fn record(&self, name: &PartitionName) -> Option<&PartitionState> {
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

    /// Whether the partition has a leader that is free to commit.
    pub fn can_commit(&self, name: &PartitionName) -> bool {
        let history = self
            .record(name)
            .and_then(|it| self.histories.get(&it.log_id));
        history.is_some_and(|history| {
            let mut nodes = history.copies.keys();
            history.record.can_commit() && nodes.any(|&node| history.is_current_leader(node))
        })
    }

    pub fn committed_end(&self, log_id: LogId) -> u64 {
        (self.histories.get(&log_id)).map_or(0, |history| history.committed.end())
    }

    /// The end of the committed records that a log holds or has shed, by its epochs.
    pub fn committed_in(&self, log: &Log) -> u64 {
        let (bounds, epochs) = (log.bounds(), log.epochs());
        let Some(committed) = self.histories.get(&log.id()).map(|it| &it.committed) else {
            return 0;
        };
        let end = bounds.end.get().min(committed.end());
        let mut offsets = bounds.start.get().max(committed.start())..end;
        (offsets.find(|&offset| epochs.at(Offset::new(offset)) != committed.at(offset)))
            .unwrap_or(end)
    }

    /// Whether a store at `version` has missed a replica's dropping out, and commits since.
    pub fn has_committed_partially_since(&self, version: Version) -> bool {
        (self.histories.values()).any(|history| history.last_partial_commit > version)
    }

    /// Whether no version of the log's record can lead to an election that may lose records.
    pub fn is_promised(&self, log_id: LogId) -> bool {
        self.histories.get(&log_id).is_some_and(|history| {
            let budget = &history.budget;
            !history.has_risked_loss && !budget.is_exceeded() && !budget.was_exceeded_silently()
        })
    }

    /// The fewest copies that any of the log's commits can have had.
    pub fn least_min_isr(&self, log_id: LogId) -> usize {
        let history = self.histories.get(&log_id);
        (history.and_then(|history| history.min_isrs.values().copied().min())).unwrap_or(1)
    }

    /// The least last stable offset that a replica with all committed records may have.
    pub fn stable_end(&self, log_id: LogId) -> u64 {
        let ledger = self.histories.get(&log_id).and_then(History::transactions);
        ledger.map_or(0, |ledger| {
            (ledger.first_open(0)).unwrap_or(self.committed_end(log_id))
        })
    }

    pub fn has_seen_harm(&self) -> bool {
        self.harm.has_lost_cache || self.harm.has_damaged_disk
    }

    /// A disk is failing in a way that may leave no replica trusted.
    pub fn see_failing_disk(&mut self) {
        self.harm.has_damaged_disk = true;
    }

    /// The node has lost its power while it acknowledged without a sync.
    pub fn see_lost_cache(&mut self, node: usize) {
        self.harm.has_lost_cache = true;
        (self.histories_of(None)).for_each(|log| log.budget.wound(node, &log.record));
    }

    /// The node may have lost acknowledged records, of one log or of all.
    pub fn wound(&mut self, node: usize, name: Option<&PartitionName>) {
        self.harm.has_damaged_disk = true;
        (self.histories_of(name)).for_each(|log| log.budget.wound(node, &log.record));
    }

    /// A wound that may leave no trace.
    pub fn wound_silently(&mut self, node: usize, name: Option<&PartitionName>) {
        self.harm.has_damaged_disk = true;
        (self.histories_of(name)).for_each(|log| log.budget.wound_silently(node, &log.record));
    }

    /// A wound that may pass for a torn write.
    pub fn rot(&mut self, node: usize, name: Option<&PartitionName>) {
        self.wound(node, name);
        (self.histories_of(name)).for_each(|log| log.has_rotted = true);
    }

    /// The logs that have had this name, or all.
    fn histories_of(&mut self, name: Option<&PartitionName>) -> impl Iterator<Item = &mut History> {
        let histories = self.histories.values_mut();
        histories.filter(move |history| name.is_none_or(|name| *name == history.name))
    }

    /// Whether the rules leave the partition without a leader until an operator picks one: every
    /// replica that held all that is committed may have lost some of it.
    pub fn may_await_operator(&self, record: &PartitionState) -> bool {
        let history = self.histories.get(&record.log_id);
        // An unclean winner's disk may go before it has led, which no other disk can know.
        let mut former_disks = record.listed.values().filter_map(|it| it.former_disk);
        let has_lost_winner = former_disks.any(|disk| disk.is_complete);
        let is_explained = self.harm.has_damaged_disk
            || self.durabilities.len() > 1
            || history.is_some_and(|it| {
                it.has_lost_witness
                    || it.budget.is_short_of_copies(record)
                    || it.is_undecided && has_lost_winner
            });
        is_explained && record.isr.is_empty() && record.elr.is_empty()
    }

    /// The operator has picked the replica that says it reaches furthest. With all of them up,
    /// that loses nothing within the budget.
    pub fn see_best_log(&self, node: usize, log_id: LogId) -> Checked {
        let Some(history) = self.histories.get(&log_id) else {
            return Ok(());
        };
        require!(
            history.budget.is_exceeded() || history.is_undecided || history.holds_committed(node),
            "lost_record",
            "node {node} ranks first for {}, but lacks committed records that another has",
            history.name
        );
        Ok(())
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
        let is_only_copy = |(holder, id)| holder == node && !self.histories.contains_key(&id);
        !self.lone_log.is_some_and(is_only_copy)
            && histories.all(|history| history.budget.can_spare(node, &history.record))
    }

    pub fn see_lone_log(&mut self, node: usize, log_id: LogId) {
        self.lone_log = Some((node, log_id));
    }

    /// Every batch of a restored log must be one that its partition has had at that place.
    pub fn see_backup(&mut self, node: usize, log: &Log) -> Checked {
        let Some(history) = self.histories.get_mut(&log.id()) else {
            return Ok(());
        };
        let mut from = log.bounds().start;
        while from < log.bounds().end {
            let unusable = |error: Error| Violation::new("backup_unusable", error.to_string());
            let records = log.read_to_end(from, 1 << 20).map_err(unusable)?;
            for batch in records.batches() {
                let batch =
                    batch.map_err(|error| Violation::new("backup_unusable", error.to_string()))?;
                let (epoch, base) = (batch.header().epoch(), batch.header().base_offset().get());
                require!(
                    epoch.is_some_and(|epoch| history.catalogue.holding(epoch, base).is_some()),
                    "invented_record",
                    "the backup of node {node} has a batch at {base} that {} never had",
                    history.name
                );
                (history.catalogue).see(node, &batch, None, &mut self.writes)?;
            }
            from = records.next_offset();
        }
        Ok(())
    }

    /// A client has asked for the records below `start` to be deleted.
    pub fn allow_start(&mut self, log_id: LogId, start: u64) {
        if let Some(history) = self.histories.get_mut(&log_id) {
            history.allowed_start = history.allowed_start.max(start);
        }
    }

    /// An operator has asked that the node lead, whatever it lacks.
    pub fn allow_forcing(&mut self, log_id: LogId, node: usize) {
        if let Some(history) = self.histories.get_mut(&log_id) {
            history.nominees |= 1 << node;
        }
    }

    pub fn see_change(&mut self, change: &Change, stage: &mut Stage) -> Checked {
        stage.trace.observe((stage.now, &change.key, &change.value));
        let Some(Key::Partition(name)) = Key::parse(&change.key) else {
            let verb = change.value.as_ref().map_or("goes", |_| "is set");
            stage.tell_detail(|| format!("{} {verb}", change.key));
            return Ok(());
        };
        let Some(value) = &change.value else {
            stage.tell(|| format!("{name} is forgotten"));
            self.records.remove(&name);
            return Ok(());
        };
        let record =
            decode_state(value).map_err(|error| Violation::new("bad_record", error.to_string()))?;
        let version = change.version;
        stage.tell_detail(|| format!("{name} v{}: {}", version.get(), records::describe(&record)));
        self.records.insert(name.clone(), record.clone());
        if record.is_tombstone() {
            return Ok(());
        }
        let skips_syncs = self.durabilities.contains(&Durability::PageCache);
        let history = (self.histories.entry(record.log_id))
            .or_insert_with(|| History::new(name, record.clone()));

        history.see_unknown_field(field_of_next_release(value))?;
        history.see_record(version, record, skips_syncs, stage)?;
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
        self.writes.set_time(stage.unix_millis());
        if let Some((log_id, start)) = sight
            .as_ref()
            .and_then(|it| it.replica.as_ref()?.asked_start)
        {
            self.allow_start(log_id, start.get());
        }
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
