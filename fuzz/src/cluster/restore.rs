//! The store is restored from a snapshot while the nodes are down, which ends a history. The
//! nodes may refuse it, but it must cost no record.
//!
//! A node that has been down since the snapshot cannot know better than to believe it, so the
//! oracle's account of epochs and members ends here. What it knows to be committed stays.

use std::collections::BTreeMap;
use std::time::Duration;

use strandline_engine::{Batch, LogId, PartitionName};
use strandline_replicator::Acks;
use strandline_replicator::sim::protocol::PartitionState;
use strandline_replicator::sim::{Key, decode_state};

use super::Checked;
use super::event::Event;
use super::host::Ending;
use super::setup::LAG_LIMIT;
use super::world::World;
use crate::campaign::{Violation, require};

const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// The nodes start within this time, and run for as long again.
const START_SPAN: Duration = LAG_LIMIT.saturating_mul(2);

impl World<'_> {
    pub(super) fn restore_store(&mut self) -> Checked {
        let Some(snapshot) = self.snapshot.take() else {
            return self.settle();
        };
        self.stop_faults()?;
        self.end_everywhere(Ending::Crash, START_SPAN)?;
        let before = self.survey()?;
        self.stage.fault("store_restored");
        self.stage.tell(|| "> the store is restored".to_owned());
        (self.stage).cancel(|event| matches!(event, Event::Call(..) | Event::Expiry(_)));
        // A leader that did so has the proof, unless its disk has lost that.
        let must_refuse = self
            .oracle
            .has_committed_partially_since(snapshot.version())
            && !self.oracle.has_seen_harm();
        (self.store, self.is_store_restored) = (snapshot, true);

        self.write_to_all()?;
        let believer = self.hosts.iter().position(|host| host.process.is_some());
        if let Some(node) = believer {
            require!(
                !must_refuse,
                "restored_store_believed",
                "node {node} runs on a store that has replicas in sync which lack committed records"
            );
        }
        self.end_everywhere(Ending::Crash, START_SPAN)?;
        let after = self.survey()?;
        for (log_id, held) in before {
            let left = after.get(&log_id).copied().unwrap_or(0);
            require!(
                left >= held,
                "restored_store_cost_records",
                "a node held log {log_id} up to {held}, and now none holds more than {left}"
            );
        }
        Ok(())
    }

    /// How much of each partition's committed records the best sound copy holds.
    fn survey(&mut self) -> Checked<BTreeMap<LogId, u64>> {
        let mut best = BTreeMap::new();
        for host in &self.hosts {
            let opened = self.setup.engine(None).open_simulated(&host.disk.fork(), 0);
            let (engine, _) =
                opened.map_err(|error| Violation::new("cannot_open", error.to_string()))?;
            for log in engine.logs() {
                let exists = self.oracle.record(log.name()).map(|it| it.log_id) == Some(log.id());
                if exists
                    && self.oracle.is_promised(log.id())
                    && !host.has_rot(log.name())
                    && log.health().offline.is_none()
                {
                    let held = best.entry(log.id()).or_default();
                    *held = self.oracle.committed_in(&log).max(*held);
                }
            }
        }
        Ok(best)
    }

    /// Writes to every node. None may give out an offset that is committed already.
    fn write_to_all(&mut self) -> Checked {
        let mut guarded = self.names.clone();
        guarded.retain(|name| self.has_witness_in_every_quorum(name));
        let (until, mut tickets) = (self.stage.now + START_SPAN * 2, Vec::new());
        while self.stage.now < until {
            for name in self.names.clone() {
                for node in 0..self.hosts.len() {
                    let batch = self.fill(Batch::builder(), 1)?;
                    if let Some(partition) = self.partition(node, &name) {
                        let ticket = partition.try_submit(&batch, Acks::All).ok();
                        let ticket = ticket.filter(|_| guarded.contains(&name));
                        tickets.extend(ticket.map(|ticket| (partition.log_id(), ticket)));
                        self.follow_up(node)?;
                    }
                }
            }
            self.run_for(WRITE_INTERVAL)?;
            let mut acknowledged = Vec::new();
            tickets.retain_mut(|(log_id, ticket)| {
                let answer = ticket.try_take();
                acknowledged.extend(answer.iter().flatten().map(|at| (*log_id, at.base_offset)));
                answer.is_none()
            });
            for (log_id, offset) in acknowledged {
                self.stage.case("restored_store_harmless");
                require!(
                    offset.get() >= self.oracle.committed_end(log_id),
                    "restored_store_cost_records",
                    "offset {offset} of log {log_id} is acknowledged a second time"
                );
            }
        }
        Ok(())
    }

    /// Whether any min ISR replicas that the restored store names include one that holds the last
    /// commit. If not, they can go on by themselves, and nothing could tell them otherwise.
    fn has_witness_in_every_quorum(&self, name: &PartitionName) -> bool {
        let entry = self.store.get(&Key::Partition(name.clone()).to_string());
        let restored = entry.and_then(|entry| decode_state(&entry.value).ok());
        let is_like = |latest: &PartitionState, restored: &PartitionState| {
            let quorums = restored.min_isr() + self.oracle.least_min_isr(latest.log_id);
            (restored.log_id, &restored.replicas) == (latest.log_id, &latest.replicas)
                && self.oracle.is_promised(latest.log_id)
                && quorums > restored.replicas.len()
        };
        let records = self.oracle.record(name).zip(restored);
        !self.oracle.has_seen_harm() && records.is_some_and(|(latest, old)| is_like(latest, &old))
    }
}
