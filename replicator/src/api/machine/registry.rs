//! The state machines that run on a node, by their logs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use strandline_engine::{Epoch, LogId};

use super::StateMachine;
use super::job::{Confirmation, Jobs};
use crate::api::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;

#[derive(Default)]
pub struct Machines(Mutex<BTreeMap<LogId, Weak<dyn Commands>>>);

/// A machine's queue, whatever the machine's type.
trait Commands: Send + Sync {
    fn call(&self, fence: Option<Epoch>, command: Bytes) -> Ticket<Bytes>;
}

impl<M: StateMachine> Commands for Jobs<M> {
    fn call(&self, fence: Option<Epoch>, command: Bytes) -> Ticket<Bytes> {
        self.push(
            fence,
            command.len(),
            Confirmation::ByReplicas,
            move |machine, context| machine.handle(&command, context).into(),
        )
    }
}

impl Machines {
    pub(super) fn insert<M: StateMachine>(&self, log_id: LogId, jobs: &Arc<Jobs<M>>) -> Result<()> {
        let mut machines = self.0.lock();
        if machines
            .get(&log_id)
            .is_some_and(|it| it.strong_count() > 0)
        {
            return Err(Error::invalid(
                "the partition",
                "already has a state machine on this node",
            ));
        }
        if machines.len().is_power_of_two() {
            machines.retain(|_, machine| machine.strong_count() > 0);
        }
        machines.insert(log_id, Arc::<Jobs<M>>::downgrade(jobs));
        Ok(())
    }

    pub fn call(&self, partition: &Partition, command: Bytes) -> Ticket<Bytes> {
        let machine = self
            .0
            .lock()
            .get(&partition.log_id())
            .and_then(Weak::upgrade);
        let node = &partition.node;
        match machine {
            Some(machine) => machine.call(partition.fence(), command),
            None => Ticket::ready(node.timers(), Err(Cause::NotServed(node.id()).into())),
        }
    }
}
