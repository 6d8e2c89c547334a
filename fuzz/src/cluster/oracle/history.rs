//! One log as the cluster has made it: what is committed, and who must hold that.

use std::collections::{BTreeMap, BTreeSet};

use strandline_engine::{DiskId, Epoch, LogConfig, LogId, Offset, PartitionName, StoredBatch};
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{Leadership, PartitionState};
use strandline_replicator::store::Version;

use super::budget::Budget;
use super::catalogue::Catalogue;
use super::copy::{Copy, Sight, State};
use super::ledger::{Ledger, Status};
use super::stretch::Stretch;
use super::writes::Writes;
use crate::campaign::{Violation, require};
use crate::cluster::setup::node_id;
use crate::cluster::stage::Stage;
use crate::cluster::{BEYOND_PROMISES, Checked};

pub struct History {
    pub name: PartitionName,
    /// The latest in the store, or the last before the log was deleted.
    pub record: PartitionState,
    /// Whether that holds a field of the next release.
    pub has_unknown_field: bool,
    /// The latest version of the record under which anything was committed without some replica.
    /// A store that lacks it may name a replica as in sync that is not.
    pub last_partial_commit: Version,
    pub min_isrs: BTreeMap<Version, usize>,
    /// All the settings that it has had.
    pub configs: Vec<LogConfig>,
    pub winners: BTreeMap<Epoch, Leadership>,
    /// The latest epoch that has been led, and where its leader's log then ended. No earlier
    /// leader can commit more.
    pub ascent: Option<(Epoch, Offset)>,
    /// The disks that each replica has had while the partition had a working leader.
    pub disks: BTreeSet<(NodeId, DiskId)>,
    /// A replica has changed disks whose word an election may need: it had reported a torn tail,
    /// or it acknowledges without a sync.
    pub has_lost_witness: bool,
    /// One bit for each node that has been able to commit alone, and so to go by its own clock.
    pub soloists: u32,
    /// One bit for each node that an operator has tried to force to lead.
    pub nominees: u32,
    pub catalogue: Catalogue,
    /// All that was ever below a high watermark.
    pub committed: Stretch,
    /// What that means. An upheaval or a lone wrong clock ends it, and with it the checks that need it.
    pub ledger: Option<Ledger>,
    pub copies: BTreeMap<usize, Copy>,
    pub budget: Budget,
    /// A bit has flipped in a file that one of its replicas rests on.
    pub has_rotted: bool,
    /// The latest election that was allowed to lose committed records, as it was asked for or
    /// the budget was exceeded.
    pub upheaval: Option<Epoch>,
    /// Its record has allowed an unclean election, or asked for one, at some time.
    pub has_risked_loss: bool,
    /// Nobody has led since, so what is left is not known yet.
    pub is_undecided: bool,
    /// The last epoch of the lone log that it has grown from. That had one copy of each record.
    grown_in: Option<Epoch>,
    pub allowed_start: u64,
    pub confirmed_start: u64,
    /// The latest that was won from outside the ISR, by a replica that may have missed a deletion.
    pub outsider_epoch: Option<Epoch>,
    pub latest_offsets: BTreeMap<Epoch, Offset>,
    /// The nodes that have owned up to a loss, and have yet to rejoin the ISR.
    pub repairing: u32,
}

pub fn find(histories: &mut BTreeMap<LogId, History>, log_id: LogId) -> Checked<&mut History> {
    let unknown = || Violation::new("invented_record", format!("there is no log {log_id}"));
    histories.get_mut(&log_id).ok_or_else(unknown)
}

impl History {
    pub fn new(name: PartitionName, record: PartitionState) -> Self {
        Self {
            name,
            budget: Budget::new(&record),
            has_rotted: false,
            grown_in: record.epoch,
            record,
            has_unknown_field: false,
            last_partial_commit: Version::default(),
            min_isrs: BTreeMap::new(),
            configs: Vec::new(),
            ledger: Some(Ledger::default()),
            winners: BTreeMap::new(),
            ascent: None,
            disks: BTreeSet::new(),
            has_lost_witness: false,
            soloists: 0,
            nominees: 0,
            catalogue: Catalogue::default(),
            committed: Stretch::default(),
            copies: BTreeMap::new(),
            upheaval: None,
            has_risked_loss: false,
            is_undecided: false,
            allowed_start: 0,
            confirmed_start: 0,
            outsider_epoch: None,
            latest_offsets: BTreeMap::new(),
            repairing: 0,
        }
    }

    /// Whether the node may still hold a history that an upheaval abandoned.
    pub fn is_exempt(&self, node: usize) -> bool {
        self.copies.get(&node).and_then(|copy| copy.era) < self.upheaval
    }

    /// Whether the node leads the epoch that the store's record is in.
    pub fn is_current_leader(&self, node: usize) -> bool {
        let leads = self.copies.get(&node).and_then(Copy::leads);
        self.record.leader.is_some() && leads.is_some() && leads == self.record.epoch
    }

    /// Whether the node is running, and its log has all that is committed.
    pub fn holds_committed(&self, node: usize) -> bool {
        self.copies.get(&node).is_some_and(|copy| {
            let end = copy.state.as_ref().map(|state| state.bounds.end.get());
            copy.held.fork(&self.committed).is_none() && end >= Some(self.committed.end())
        })
    }

    /// The ledger, while every replica must agree with it on transactions.
    pub fn transactions(&self) -> Option<&Ledger> {
        (self.ledger.as_ref()).filter(|ledger| !ledger.has_missed_marker)
    }

    /// Says whether the node has begun to lead.
    pub fn see_copy(
        &mut self,
        node: usize,
        sight: &Sight,
        state: State,
        writes: &mut Writes,
        stage: &mut Stage,
    ) -> Checked<bool> {
        if stage.wrong_clock.is_some() && self.may_forget_producers(stage) {
            self.ledger = None;
        }
        let exempt = self.is_exempt(node);
        let copy = self.copies.entry(node).or_default();
        if copy.state.as_ref() == Some(&state) {
            return Ok(false);
        }
        stage.trace.total("states_checked", 1);
        stage.tell_detail(|| format!("  {} on {node}: {}", self.name, state.describe()));
        copy.check_move(node, &state, exempt, stage)?;
        copy.note_dropped(&state, self.allowed_start, &mut self.catalogue);
        let was_online = copy.is_online();
        let thinned = match state.is_online {
            true => copy.catch_up(node, sight, &mut self.catalogue, writes)?,
            false => Vec::new(),
        };
        copy.credit(node, state.bounds.durable_end, &mut self.catalogue);
        if state.is_decaying {
            self.budget.wound(node, &self.record);
        }
        let ascent = state.leads.filter(|_| state.leads != copy.leads());
        let led = state.leads.filter(|_| state.is_confirmed);
        copy.era = copy.era.max(led).max(state.follows);
        let before = copy.state.replace(state.clone());

        let has_enough = self.record.isr.len() >= self.record.min_isr();
        if state.is_confirmed && has_enough && self.is_current_leader(node) {
            self.note_disks();
        } else if state.is_trusted && self.record.isr.contains(&node_id(node)) {
            self.disks.insert((node_id(node), sight.disk));
        }
        if let Some(epoch) = ascent {
            self.ascent = self.ascent.max(Some((epoch, state.bounds.end)));
            let is_caught = !state.is_confirmed && !self.holds_committed(node);
            (stage.trace).case("short_leader_unconfirmed", is_caught.into());
            let (node, incarnation) = (node_id(node), sight.incarnation);
            require!(
                self.winners.get(&epoch) == Some(&Leadership { node, incarnation }),
                "epoch_led_twice",
                "node {node} leads epoch {epoch} of {}, which this run of it did not win",
                self.name
            );
        }
        if self.is_undecided && led >= self.upheaval {
            self.start_over_from(node, &state, stage)?;
        }
        if led.is_some() && self.budget.is_silently_wounded(node) {
            self.check_members()?;
        }
        self.note_commits(node, &state, before.as_ref());
        if state.is_online && !self.is_exempt(node) {
            self.commit(node, &state, writes, stage)?;
        }
        for batch in &thinned {
            self.check_omissions(node, batch, stage)?;
            if was_online {
                self.note_copied(batch, stage);
            }
        }
        self.check_last_stable(node, &state)?;
        self.check_members()?;
        Ok(ascent.is_some())
    }

    /// A replica has been sent a batch that lacks records.
    fn note_copied(&mut self, batch: &StoredBatch, stage: &mut Stage) {
        let header = batch.header();
        stage.trace.case("filler_copied", header.is_filler().into());
        if let Some(ledger) = &mut self.ledger {
            let offsets = header.base_offset().get()..header.end_offset().get();
            let is_missed = (ledger.within(offsets)).any(|(_, own)| own.status == Status::Marker);
            ledger.has_missed_marker |= is_missed;
        }
    }

    fn check_last_stable(&self, node: usize, state: &State) -> Checked {
        let (ledger, bounds) = (
            self.transactions().filter(|_| state.is_online),
            state.bounds,
        );
        let open = ledger.and_then(|ledger| ledger.first_open(bounds.start.get()));
        require!(
            open.is_none_or(|open| bounds.last_stable.get() <= open),
            "isolation_broken",
            "node {node} has {bounds:?} of {}, where {open:?} is in an open transaction",
            self.name
        );
        Ok(())
    }

    /// Of what was committed, there remains what the first leader after an upheaval holds.
    fn start_over_from(&mut self, node: usize, state: &State, stage: &mut Stage) -> Checked {
        let mut left = self.copies[&node].held.clone();
        let end = left.fork(&self.committed).unwrap_or(self.committed.end());
        if end.min(left.end()) < self.committed.end() {
            stage.case("committed_records_given_up");
            if self.record.unclean_epoch < self.upheaval {
                return Err(
                    match self.has_rotted || self.budget.was_exceeded_silently() {
                        true => Violation::new(BEYOND_PROMISES, "a loss passed for a torn write"),
                        false => Violation::new(
                            "unrecorded_loss",
                            format!(
                                "{} lost records in an election recorded as clean",
                                self.name
                            ),
                        ),
                    },
                );
            }
        }
        let end = if left.start() < self.committed.start() {
            0
        } else {
            end
        };
        left.keep(left.start(), end.max(state.bounds.high_watermark.get()));
        (self.committed, self.is_undecided) = (left, false);
        self.latest_offsets.clear();
        Ok(())
    }

    /// Notes what a leader commits by right. A deposed one may still do so after an upheaval, and
    /// followers keep that high watermark over whatever the new leader holds too.
    fn note_commits(&mut self, node: usize, state: &State, before: Option<&State>) {
        if state.leads.or(before.and_then(|was| was.leads)).is_none() {
            return;
        }
        // It may have passed through several versions of the record at once.
        let since = before.map(|was| was.version).unwrap_or_default();
        let min_isrs = self.min_isrs.range(since..).map(|(_, &min_isr)| min_isr);
        let min_isr = min_isrs.min().unwrap_or(1);
        let held = &self.copies[&node].held;
        let from = before.map_or(0, |was| was.bounds.high_watermark.get());
        let mut offset = from.min(self.committed.end()).max(held.start());
        while offset < state.bounds.high_watermark.get()
            && let Some(epoch) = held.at(offset)
            && let Some(placed) = self.catalogue.holding(epoch, offset)
        {
            placed.was_committed |= placed.durable_on.count_ones() as usize >= min_isr;
            offset = placed.end;
        }
    }

    /// Holds the node's high watermark against what is committed, and adds what is new.
    fn commit(
        &mut self,
        node: usize,
        state: &State,
        writes: &Writes,
        stage: &mut Stage,
    ) -> Checked {
        self.allow_retention(state.bounds.start.get(), stage);
        let (name, held) = (&self.name, &self.copies[&node].held);
        let (start, end) = (state.bounds.start.get(), state.bounds.high_watermark.get());
        let fork = held.fork(&self.committed).filter(|&fork| fork < end);
        require!(
            fork.is_none(),
            "committed_record_changed",
            "node {node} has another record than was committed at {fork:?} of {name}"
        );
        // After an unclean election, a follower may have deleted what the winner has yet to commit.
        let may_be_ahead = self.record.unclean_epoch.is_some() && !self.is_current_leader(node);
        require!(
            start <= self.allowed_start && (start <= self.committed.end() || may_be_ahead),
            "start_too_high",
            "{name} starts at {start} on node {node}"
        );
        while let offset = self.committed.end()
            && offset < end
            && let Some(epoch) = held.at(offset)
            && let Some(placed) = self.catalogue.holding(epoch, offset)
        {
            let copies = placed.durable_on.count_ones();
            require!(
                placed.was_committed || Some(epoch) <= self.grown_in,
                "committed_too_soon",
                "node {node} commits offset {offset} of {name}, which {copies} replicas have had"
            );
            self.committed.extend_to(placed.end, epoch);
            if (state.waits_for.as_ref()).is_some_and(|isr| isr.len() < state.replicas) {
                self.last_partial_commit = self.last_partial_commit.max(state.version);
            }
            if let Some(ledger) = &mut self.ledger {
                ledger.add(&writes[placed.write], placed.append_time, stage)?;
            }
        }
        Ok(())
    }

    /// Whoever could be elected holds all that is committed, and is waited for.
    pub fn check_members(&mut self) -> Checked {
        self.check_starts()?;
        let (name, record, end) = (&self.name, &self.record, self.committed.end());
        for (&node, copy) in &self.copies {
            let Some(state) = copy.state.as_ref().filter(|state| state.is_trusted) else {
                continue;
            };
            if record.is_complete(node_id(node)) && !self.is_undecided {
                let fork = copy.held.fork(&self.committed);
                // The winner of an unclean election syncs its log before it leads.
                let will_sync = record.unclean_epoch > self.ascent.map(|(epoch, _)| epoch);
                let held_end = match will_sync {
                    true => state.bounds.end.get(),
                    false => state.bounds.durable_end.get(),
                };
                let is_whole = fork.is_none() && held_end >= end;
                // One that may not know of its loss is held to account only once it has the say.
                let is_silent = self.budget.is_silently_wounded(node);
                let has_say = record.is_confirmed() && self.is_current_leader(node);
                if !is_whole && (has_say || !is_silent) {
                    let lacked = fork.unwrap_or(held_end);
                    let rule = match self.budget.was_exceeded_silently() {
                        true => BEYOND_PROMISES,
                        false => "lost_record",
                    };
                    let detail =
                        format!("node {node} may lead {name}, but lacks committed offset {lacked}");
                    return Err(Violation::new(rule, detail));
                }
                // Until it has matched the leader, what it acknowledged before may still count.
                let has_matched = self.ascent.is_some_and(|(epoch, start)| {
                    [state.follows, record.epoch] == [Some(epoch); 2]
                        && state.bounds.durable_end >= start
                        && state.knows_start
                });
                let has_caught_up = is_whole && (has_say || has_matched || !is_silent);
                if has_caught_up && record.isr.contains(&node_id(node)) && !state.is_decaying {
                    self.budget.heal(node);
                }
            }
            if let Some(waits_for) = &state.waits_for
                && self.is_current_leader(node)
            {
                require!(
                    (record.isr.union(&record.elr)).all(|member| waits_for.contains(member)),
                    "member_not_awaited",
                    "node {node} commits {name} with {waits_for:?}, but others may lead it"
                );
            }
        }
        self.budget.review(&self.record);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
