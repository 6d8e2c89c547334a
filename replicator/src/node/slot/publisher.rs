//! Announces what has changed about a partition: to subscribers, to the log, and in the totals.

use std::sync::Arc;
use std::task::Waker;

use strandline_engine::{Epoch, PartitionName};

use crate::node::transition_log::Transition;
use crate::node::{Event, NodeContext};
use crate::protocol::{Leader, PartitionState, Replica, Role, Standing};

/// Logs at `$level` if the change is among the first of a burst, and otherwise at the debug level.
macro_rules! log_transition {
    ($node:expr, $transition:expr, $level:ident, $($line:tt)+) => {
        match $node.transitions().note($transition, $node.now()) {
            true => tracing::$level!($($line)+),
            false => tracing::debug!($($line)+),
        }
    };
}

/// What was last announced.
pub(super) struct EventPublisher {
    record: Option<Arc<PartitionState>>,
    role: Role,
    leads: Option<Epoch>,
    standing: Standing,
}

/// Tells subscribers how a partition without a slot has changed. The caller is to wake them.
pub fn publish_state(
    node: &NodeContext,
    partition: &PartitionName,
    former: Option<&PartitionState>,
    record: Option<&PartitionState>,
) -> Vec<Waker> {
    let mut wakers = Vec::new();
    let mut announcement = Announcement {
        node,
        partition,
        wakers: &mut wakers,
    };
    let is_live = |record: &&PartitionState| !record.is_tombstone();
    announcement.record(former.filter(is_live), record.filter(is_live));
    wakers
}

impl EventPublisher {
    pub fn knowing(record: Option<Arc<PartitionState>>) -> Self {
        Self {
            record,
            role: Role::None,
            leads: None,
            standing: Standing::NotReplica,
        }
    }

    pub fn announce(
        &mut self,
        node: &NodeContext,
        partition: &PartitionName,
        replica: &Replica,
        wakers: &mut Vec<Waker>,
    ) {
        let mut announcement = Announcement {
            node,
            partition,
            wakers,
        };
        let record = replica.live_state();
        if self.record.as_ref().map(Arc::as_ptr) != record.map(Arc::as_ptr) {
            let former = std::mem::replace(&mut self.record, record.cloned());
            announcement.record(former.as_deref(), self.record.as_deref());
        }
        let (role, leads) = (replica.role(), replica.leader().map(Leader::epoch));
        if (role, leads) != (self.role, self.leads) {
            announcement.role(role, record.and_then(|record| record.epoch), self.role);
            (self.role, self.leads) = (role, leads);
        }
        if replica.standing() != self.standing {
            self.standing = replica.standing();
            announcement.standing(self.standing);
        }
    }
}

fn has_same_settings(one: &PartitionState, other: &PartitionState) -> bool {
    let policy = |it: &PartitionState| (it.config, it.min_isr_setting, it.unclean_elections);
    policy(one) == policy(other) && (&one.replicas, &one.target) == (&other.replicas, &other.target)
}

struct Announcement<'a> {
    node: &'a NodeContext,
    partition: &'a PartitionName,
    wakers: &'a mut Vec<Waker>,
}

impl Announcement<'_> {
    fn publish(&mut self, event: impl FnOnce(PartitionName) -> Event) {
        let event = event(self.partition.clone());
        self.node.subscribers().publish(&event, self.wakers);
    }

    fn record(&mut self, former: Option<&PartitionState>, record: Option<&PartitionState>) {
        let log_id = record.map(|record| record.log_id);
        let same = former.filter(|former| Some(former.log_id) == log_id);
        if former.is_some() && same.is_none() {
            self.publish(|partition| Event::Deleted { partition });
        }
        let Some(record) = record else {
            return;
        };
        let (leader, epoch) = (record.leader.map(|leader| leader.node), record.epoch);
        if same.is_none_or(|former| (former.leader, former.epoch) != (record.leader, epoch)) {
            self.publish(|partition| Event::Leader {
                partition,
                leader,
                epoch,
            });
        }
        if same.is_none_or(|former| former.isr != record.isr) {
            let isr = record.isr.iter().copied().collect();
            self.publish(|partition| Event::Isr { partition, isr });
        }
        if same.is_none_or(|former| !has_same_settings(former, record)) {
            self.publish(|partition| Event::Settings { partition });
        }
        // Every node sees every record, but each change is to be logged and counted once.
        if let Some(former) = same.filter(|_| leader == Some(self.node.id())) {
            self.account_for(former, record);
        }
    }

    fn account_for(&self, former: &PartitionState, record: &PartitionState) {
        let (node, partition, counters) = (self.node.id(), self.partition, self.node.counters());
        let isr = || record.isr.iter().map(|id| id.get()).collect::<Vec<_>>();
        // A replica that has been moved away is no cause for alarm.
        let mut departed = former.isr.difference(&record.isr);
        if departed.any(|id| record.replicas.contains(id)) {
            counters.isr_shrinks.add(1);
            let can_commit = record.can_commit();
            log_transition!(
                self.node, Transition::IsrShrank, warn,
                %node, %partition, isr = ?isr(), can_commit, "the ISR shrank"
            );
        }
        if !record.isr.is_subset(&former.isr) {
            counters.isr_expansions.add(1);
            log_transition!(
                self.node, Transition::IsrGrew, info,
                %node, %partition, isr = ?isr(), "the ISR grew"
            );
        }
        if record.unclean_epoch != former.unclean_epoch {
            tracing::error!(%node, %partition, "an unclean election may have lost committed records");
        }
        if record.config != former.config {
            log_transition!(
                self.node, Transition::Reconfigured, info,
                %node, %partition, config = ?record.config, "the settings changed"
            );
        }
    }

    fn role(&mut self, role: Role, epoch: Option<Epoch>, former: Role) {
        let (node, partition) = (self.node.id(), self.partition);
        let number = epoch.map(Epoch::get);
        self.node
            .counters()
            .elections_won
            .add((role == Role::Leader).into());
        let transition = match role {
            Role::Leader => Transition::Elected,
            _ => Transition::Resigned,
        };
        // The first election is part of every creation, of which there may be thousands.
        match (role == Role::Leader || former == Role::Leader) && number > Some(0) {
            true => log_transition!(
                self.node, transition, info,
                %node, %partition, ?role, epoch = number, "the role changed"
            ),
            false => tracing::debug!(%node, %partition, ?role, epoch = number, "the role changed"),
        }
        self.publish(|partition| Event::Role {
            partition,
            role,
            epoch,
        });
    }

    fn standing(&mut self, standing: Standing) {
        let (node, partition) = (self.node.id(), self.partition);
        match standing {
            Standing::Halted(reason) => {
                tracing::error!(%node, %partition, %reason, "replica halted");
            }
            Standing::Repairing | Standing::Withheld => {
                log_transition!(
                    self.node, Transition::Unsound, warn,
                    %node, %partition, ?standing, "replica is offline, or may have lost data"
                );
            }
            _ => tracing::debug!(%node, %partition, ?standing, "replica changed"),
        }
        self.publish(|partition| Event::Standing {
            partition,
            standing,
        });
    }
}
