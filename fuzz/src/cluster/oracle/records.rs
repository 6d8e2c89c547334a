//! Follows a partition's record from version to version.

use std::fmt::Write;
use std::mem;

use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{PartitionRecord, Successor};
use strandline_replicator::store::Version;

use super::history::History;
use crate::campaign::require;
use crate::cluster::Checked;
use crate::cluster::stage::Stage;

impl History {
    pub fn see_record(
        &mut self,
        version: Version,
        record: PartitionRecord,
        must_be_clean: bool,
        stage: &mut Stage,
    ) -> Checked {
        self.min_isrs.insert(version, record.min_isr());
        if !self.configs.contains(&record.config) {
            self.configs.push(record.config);
        }
        let before = mem::replace(&mut self.record, record);
        self.count_changes(&before, stage);
        let (name, record) = (&self.name, &self.record);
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
        let is_unclean = record.unclean_epoch == record.epoch;
        let is_forced = is_unclean && before.successor == Some(Successor { node, forced: true });
        stage.case(match () {
            () if before.isr.contains(&node) => "election_from_isr",
            () if before.elr.contains(&node) => "election_from_elr",
            () if is_forced => "election_forced",
            () if is_unclean => "election_from_list_unclean",
            () => "election_from_list_clean",
        });
        require!(
            !is_unclean || is_forced || !must_be_clean || self.budget.is_short_of_copies(record),
            "needless_unclean_election",
            "epoch {epoch} of {name} is unclean, though no disk has lost what it synced"
        );
        if !before.isr.contains(&node) {
            (self.outsider_epoch, self.confirmed_start) = (record.epoch, 0);
        }
        if is_forced {
            self.budget.see_forced_election();
        }
        if is_forced || !before.is_complete(node) && self.budget.is_exceeded() {
            (self.upheaval, self.is_undecided, self.ledger) = (record.epoch, true, None);
        }
        Ok(())
    }

    fn count_changes(&mut self, before: &PartitionRecord, stage: &mut Stage) {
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
pub fn describe(record: &PartitionRecord) -> String {
    let mut line = format!("min ISR {}", record.min_isr());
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
