//! The few cases in which a cluster waits for an operator by design, as acting could destroy data.

use std::time::Duration;

use strandline_engine::{Flaw, Log, PartitionName};
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::PartitionState;

use super::Checked;
use super::host::Ending;
use super::setup::{DATA_DIRS, node_id, node_index};
use super::step::Operation;
use super::world::World;

impl World<'_> {
    /// Deals with every such case, and says whether there was one.
    pub(super) fn call_operator(&mut self) -> Checked<bool> {
        let mut has_acted = false;
        for name in self.names.clone() {
            let Some(record) = self.oracle.record(&name).cloned() else {
                continue;
            };
            let operation = if let Some(operation) = self.remedy(&name, &record) {
                self.stage.case("operator_gave_up_last_copy");
                operation
            } else if self.oracle.may_await_operator(&record)
                && let Some(node) = self.furthest_replica(&name, &record)
            {
                self.stage.case("operator_forced_election");
                self.require_reason(node, &name)?;
                self.oracle.see_best_log(node, record.log_id)?;
                Operation::ForceElection(node)
            } else {
                continue;
            };
            self.stage.tell(|| format!("> {name}: {operation:?}"));
            self.operate(0, &name, &operation)?;
            has_acted = true;
        }
        // That costs the node its other logs, so it comes last.
        let stray = (self.names.iter()).find_map(|name| self.keeper_of_stray_log(name));
        if let Some(node) = stray.filter(|_| !has_acted) {
            self.stage.case("operator_removed_stray_log");
            self.end(node, Ending::Crash, Duration::ZERO)?;
            self.hosts[node].wipe(&DATA_DIRS, None);
            self.oracle.wound(node, None);
            has_acted = true;
        }
        Ok(has_acted)
    }

    pub(super) fn end_wait(&mut self, name: &PartitionName) -> Checked {
        let is_there = |&node: &NodeId| {
            self.hosts[node_index(node)].process.is_some() && !self.lacks_disk(node_index(node))
        };
        let record = (self.oracle.record(name).cloned())
            .filter(|it| self.oracle.may_await_operator(it) && it.replicas.iter().all(is_there));
        match record.and_then(|record| self.furthest_replica(name, &record)) {
            Some(node) => self.operate(node, name, &Operation::ForceElection(node)),
            None => Ok(()),
        }
    }

    /// The replica whose log goes furthest, by what each says of itself.
    fn furthest_replica(&mut self, name: &PartitionName, record: &PartitionState) -> Option<usize> {
        let reaches = record.replicas.iter().filter_map(|&node| {
            let status = self.partition(node_index(node), name)?.status().ok()?;
            Some((node_index(node), status.reach?))
        });
        let best = reaches.reduce(|best, next| if next.1.outranks(best.1) { next } else { best });
        best.map(|(node, _)| node)
    }

    /// What to do if the partition's last copy is damaged.
    fn remedy(&self, name: &PartitionName, record: &PartitionState) -> Option<Operation> {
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
        let candidates = replicas()
            .filter(|&node| (self.log(node, name)).is_some_and(|log| log.id() == record.log_id));
        let best = candidates.min_by_key(|&node| health(node).offline.is_some());
        Some(best.map_or(Operation::Delete, Operation::ForceElection))
    }

    /// A log that has lost its id, on a node that the record knows no log of, could be anyone's.
    /// So could one in a directory that was away when the store forgot it.
    fn keeper_of_stray_log(&self, name: &PartitionName) -> Option<usize> {
        let record = self.oracle.record(name);
        (0..self.hosts.len()).find(|&node| {
            let token = record.and_then(|record| record.token(node_id(node)));
            let own = record.filter(|record| record.replicas.contains(&node_id(node)));
            let is_own =
                |log: Log| log.is_replicated() && own.is_some_and(|it| it.log_id == log.id());
            let is_forgotten = self.log(node, name).is_some_and(|log| !is_own(log));
            match self.has_lost_id(node, name) {
                true => token.is_none(),
                false => is_forgotten && self.hosts[node].may_keep_stray_logs,
            }
        })
    }

    fn has_lost_id(&self, node: usize, name: &PartitionName) -> bool {
        let damage = self
            .log(node, name)
            .and_then(|log: Log| log.health().damage);
        damage.is_some_and(|damage| damage.flaw == Flaw::StateLost)
    }
}
