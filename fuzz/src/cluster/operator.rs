//! The few cases in which a cluster waits for an operator by design, as acting could destroy data.

use std::time::Duration;

use strandline_engine::{Flaw, Log, PartitionName};
use strandline_replicator::sim::protocol::PartitionRecord;

use super::Checked;
use super::host::Ending;
use super::setup::{node_id, node_index};
use super::step::Operation;
use super::world::World;

impl World<'_> {
    /// Deals with every such case, and says whether there was one.
    pub(super) fn call_operator(&mut self) -> Checked<bool> {
        let mut has_acted = false;
        for name in self.names.clone() {
            let record = self.oracle.record(&name);
            if let Some(operation) = record.and_then(|record| self.remedy(&name, record)) {
                self.stage.case("operator_gave_up_last_copy");
                self.stage.tell(|| format!("> {name}: {operation:?}"));
                self.operate(0, &name, &operation)?;
                has_acted = true;
            } else if let Some(node) = self.keeper_of_stray_log(&name) {
                self.stage.case("operator_removed_stray_log");
                self.end(node, Ending::Crash, Duration::ZERO)?;
                self.hosts[node].wipe(None);
                self.oracle.wound(node, None);
                has_acted = true;
            }
        }
        Ok(has_acted)
    }

    /// What to do if the partition's last copy is damaged.
    fn remedy(&self, name: &PartitionName, record: &PartitionRecord) -> Option<Operation> {
        let health = |node| {
            let log = self.log(node, name);
            let wounded = log.filter(|_| self.oracle.is_wounded(node, name));
            wounded.map(|log| log.health()).unwrap_or_default()
        };
        if let Some(leader) = record.leader {
            let is_alone = record.isr.len() + record.elr.len() == 1;
            let is_damaged = health(node_index(leader.node)).damage.is_some();
            return (is_alone && is_damaged).then_some(Operation::Delete);
        }
        let replicas = || record.replicas.iter().map(|&node| node_index(node));
        replicas().find(|&node| health(node).offline.is_some())?;
        let candidates = replicas().filter(|&node| !self.has_lost_id(node, name));
        let best = candidates.min_by_key(|&node| health(node).offline.is_some());
        Some(best.map_or(Operation::Delete, Operation::ForceElection))
    }

    /// A log that has lost its id, on a node that the record knows no log of, could be anyone's.
    fn keeper_of_stray_log(&self, name: &PartitionName) -> Option<usize> {
        let record = self.oracle.record(name);
        (0..self.hosts.len()).find(|&node| {
            let token = record.and_then(|record| record.token(node_id(node)));
            token.is_none() && self.has_lost_id(node, name)
        })
    }

    fn has_lost_id(&self, node: usize, name: &PartitionName) -> bool {
        let damage = self
            .log(node, name)
            .and_then(|log: Log| log.health().damage);
        damage.is_some_and(|damage| damage.flaw == Flaw::StateLost)
    }
}
