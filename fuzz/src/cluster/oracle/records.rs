//! Follows a partition's record from version to version.

use std::fmt::Write;
use std::mem;

use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{PartitionState, Shortfall, Successor};
use strandline_replicator::store::Version;

use super::history::History;
use crate::campaign::require;
use crate::cluster::Checked;
use crate::cluster::setup::node_index;
use crate::cluster::stage::Stage;

impl History {
    pub fn see_record(
        &mut self,
        version: Version,
        record: PartitionState,
        skips_syncs: bool,
        stage: &mut Stage,
    ) -> Checked {
        self.min_isrs.insert(version, record.min_isr());
        if !self.configs.contains(&record.config) {
            self.configs.push(record.config);
        }
        let before = mem::replace(&mut self.record, record);
        self.count_changes(&before, stage);
        self.follow_members(&before);
        let (name, record) = (&self.name, &self.record);
        self.has_risked_loss |= record.unclean_elections || record.unclean_epoch.is_some();
        if let Some(Successor { node, forced: true }) = record.successor {
            self.has_risked_loss = true;
            require!(
                record.successor == before.successor
                    || self.nominees >> node.get() & 1 == 1
                    || before.unclean_elections,
                "unasked_unclean_election",
                "node {node} is to lead {name} at any cost, which nobody has asked for"
            );
        }
        let Some((leader, epoch)) = record.leader.zip(record.epoch) else {
            return Ok(());
        };
        require!(
            record.epoch >= before.epoch && *self.winners.entry(epoch).or_insert(leader) == leader,
            "epoch_led_twice",
            "epoch {epoch} of {name} is given out again"
        );
        if record.epoch == before.epoch {
            return Ok(());
        }
        let node = leader.node;
        if !stage.trace.tells_details() {
            stage.tell(|| format!("node {node} is elected to lead {name} in epoch {epoch}"));
        }
        let is_unclean = record.unclean_epoch == record.epoch;
        let is_forced = is_unclean && before.successor == Some(Successor { node, forced: true });
        let is_allowed = is_unclean && before.unclean_elections;
        stage.case(match () {
            () if is_forced => "election_forced",
            () if is_allowed => "election_unclean_allowed",
            () if is_unclean => "election_unclean_without_fsync",
            () if before.isr.contains(&node) => "election_from_isr",
            () if before.elr.contains(&node) => "election_from_elr",
            () => "election_from_list_clean",
        });
        require!(
            !is_unclean || is_forced || is_allowed || skips_syncs && self.are_all_back(&before),
            "unasked_unclean_election",
            "epoch {epoch} of {name} is unclean, which nobody has asked for or allowed"
        );
        if !before.isr.contains(&node) || self.budget.is_silently_wounded(node_index(node)) {
            (self.outsider_epoch, self.confirmed_start) = (record.epoch, 0);
        }
        // A log whose records are all deleted has no epoch, so an abandoned tail can outrank it.
        let is_emptied = is_unclean && self.allowed_start >= self.committed.end().max(1);
        if is_forced
            || is_allowed
            || is_emptied
            || !before.is_complete(node) && self.budget.is_exceeded()
        {
            (self.upheaval, self.is_undecided, self.ledger) = (record.epoch, true, None);
        }
        if is_unclean {
            self.budget.see_unclean_election();
            self.note_disks();
        }
        Ok(())
    }

    /// A field that only the next release knows outlasts the rewrites of this one.
    pub fn see_unknown_field(&mut self, field: Option<u32>) -> Checked {
        let had_one = mem::replace(&mut self.has_unknown_field, field.is_some());
        require!(
            field.is_some() || !had_one,
            "unknown_field_dropped",
            "the state of {} has lost a field that the next release wrote",
            self.name
        );
        Ok(())
    }

    /// Whether every replica has said what it holds, from the disk that it had before.
    fn are_all_back(&self, record: &PartitionState) -> bool {
        record.seats.iter().all(|(&node, seat)| {
            let is_new = self.disks.iter().all(|&(other, _)| other != node);
            record.listed.contains_key(&node) && (is_new || self.disks.contains(&(node, seat.disk)))
        })
    }

    pub fn note_disks(&mut self) {
        let seats = self.record.seats.iter();
        (self.disks).extend(seats.map(|(&node, seat)| (node, seat.disk)));
    }

    fn follow_members(&mut self, before: &PartitionState) {
        // Only a working leader adds to the ISR, or tidies the list.
        let is_tidied = before.listed.len() > self.record.listed.len() && self.record.can_commit();
        if is_tidied || !self.record.isr.is_subset(&before.isr) && self.record.epoch == before.epoch
        {
            self.note_disks();
        }
        let record = &self.record;
        (self.disks).retain(|(node, _)| record.replicas.contains(node));
        self.has_lost_witness |= before.seats.keys().any(|node| {
            let disk = |record: &PartitionState| Some(record.seats.get(node)?.disk);
            let was_torn =
                (before.listed.get(node)).is_some_and(|it| it.shortfall == Shortfall::Torn);
            let skips_syncs = (record.listed.get(node)).is_some_and(|it| it.page_cache);
            (was_torn || skips_syncs) && disk(before) != disk(record)
        });
        for &node in &record.isr {
            self.soloists |=
                u32::from(record.isr.len() == 1 && record.min_isr() == 1) << node.get();
        }
        // A replica that is made electable again has no way to tell what it has lost.
        for &node in (record.elr.iter()).filter(|node| before.listed.contains_key(node)) {
            if self.budget.is_wounded(node_index(node)) {
                self.budget.wound_silently(node_index(node), record);
            }
            // If its present disk truly has all that is committed, an earlier one adds nothing.
            if self.holds_committed(node_index(node)) {
                (self.disks).extend(record.seats.get(&node).map(|seat| (node, seat.disk)));
            }
        }
    }

    fn count_changes(&mut self, before: &PartitionState, stage: &mut Stage) {
        let record = &self.record;
        for &node in &record.replicas {
            let bit = 1 << node.get();
            if before.token(node).is_some() && before.token(node) != record.token(node) {
                stage
                    .trace
                    .case("repair_begun", u64::from(self.repairing & bit == 0));
                self.repairing |= bit;
            } else if record.isr.contains(&node) && !before.isr.contains(&node) {
                stage.case("isr_grew");
                stage
                    .trace
                    .case("repair_rejoined", u64::from(self.repairing & bit != 0));
                self.repairing &= !bit;
            } else if before.isr.contains(&node) && !record.isr.contains(&node) {
                stage.case("isr_shrank");
            }
        }
    }
}

/// A record in one line, leaving out what is empty.
pub fn describe(record: &PartitionState) -> String {
    let mut line = format!("min ISR {}", record.min_isr());
    line.extend(record.unclean_elections.then_some(", or unclean"));
    let mut add = |label: &str, values: Vec<String>| {
        if !values.is_empty() {
            let _ = write!(line, "; {label} {}", values.join(" "));
        }
    };
    fn all<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
        values.into_iter().map(|value| value.to_string()).collect()
    }
    let seat = |node: &NodeId| match record.token(*node) {
        Some(token) => format!("{node}#{:02x}", token.get() as u8),
        None => node.to_string(),
    };
    add("epoch", all(record.epoch));
    add("unclean", all(record.unclean_epoch));
    add("history", all(record.history.iter()));
    add("commits end at", all(record.commit_end.map(|end| end.end)));
    add("leader", all(record.leader.map(|leader| leader.node)));
    add("replicas", all(record.replicas.iter().map(seat)));
    add("ISR", all(&record.isr));
    add("ELR", all(&record.elr));
    let listed = record.listed.iter();
    add(
        "listed",
        all(listed.map(|(node, left)| format!("{node}: {left:?}"))),
    );
    add(
        "next",
        all(record.successor.map(|next| format!("{next:?}"))),
    );
    add("moving to", all(record.target.iter().flatten()));
    add("retiring", all(record.retiring.keys()));
    line
}
