//! The steps that wait for a state machine.

use std::sync::Arc;

use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use strandline_engine::Epoch;

use super::Context;
use crate::error::{Cause, Error, Result};
use crate::node::{MemoryPool, Ticket, Timers};

/// Gives a step's caller its result, or the reason that there is none.
pub(super) type Reply = Box<dyn FnOnce(Result<()>) + Send>;

type Step<M> = Box<dyn FnOnce(Result<(&mut M, &mut Context)>) -> Reply + Send>;

/// How a step that appends nothing learns that this node still leads.
#[derive(Clone, Copy)]
pub(super) enum Confirmation {
    ByReplicas,
    ByLease,
}

pub(super) struct Job<M> {
    confirmation: Confirmation,
    /// The only epoch in which it may run, if it matters.
    fence: Option<Epoch>,
    step: Step<M>,
}

impl<M> Job<M> {
    pub fn may_run_in(&self, epoch: Epoch) -> bool {
        self.fence.is_none_or(|fence| fence == epoch)
    }

    pub fn confirmation(&self) -> Confirmation {
        self.confirmation
    }

    pub fn run(self, machine: &mut M, context: &mut Context) -> Reply {
        (self.step)(Ok((machine, context)))
    }

    pub fn refuse(self, error: Error) {
        (self.step)(Err(error.into_rejected()))(Ok(()));
    }
}

pub(super) struct Jobs<M> {
    queue: UnboundedSender<Job<M>>,
    memory: MemoryPool,
    timers: Arc<Timers>,
}

impl<M> Jobs<M> {
    pub fn new(timers: &Arc<Timers>) -> (Arc<Self>, UnboundedReceiver<Job<M>>) {
        let (queue, receiver) = mpsc::unbounded();
        let (memory, timers) = (MemoryPool::default(), timers.clone());
        (
            Arc::new(Self {
                queue,
                memory,
                timers,
            }),
            receiver,
        )
    }

    /// `bytes` is what the step holds while it waits.
    pub fn push<T: Send + 'static>(
        &self,
        fence: Option<Epoch>,
        bytes: usize,
        confirmation: Confirmation,
        step: impl FnOnce(&mut M, &mut Context) -> T + Send + 'static,
    ) -> Ticket<T> {
        let Some(permit) = self.memory.take(bytes) else {
            return Ticket::ready(&self.timers, Err(Cause::Busy.into()));
        };
        let (promise, ticket) = Ticket::promised(&self.timers);
        let step: Step<M> = Box::new(move |machine| {
            let result = machine.map(|(machine, context)| step(machine, context));
            Box::new(move |committed| {
                drop(permit);
                promise.resolve(committed.and(result));
            })
        });
        if let Err(unsent) = self.queue.unbounded_send(Job {
            confirmation,
            fence,
            step,
        }) {
            unsent.into_inner().refuse(Cause::Closed.into());
        }
        ticket
    }
}
