//! Compaction by key.
//!
//! [`plan`] says whether a log is due, and how far. A [`pass`] then builds the offset map of the
//! dirty keys, and runs all segments up to there through the [`filter`] into [`output`] segments,
//! which are [swapped](swap) in, oldest first.

mod files;
mod group;
mod offset_map;
mod output;
mod pass;
mod plan;
mod record_filter;
mod swap;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::queue::JobQueue;
use crate::error::{Error, Result};
use crate::ids::PartitionName;
use crate::ticket::Promise;
use crate::volume::{Partition, Volume};

const WAITERS_MAX: usize = 1 << 20;

/// Takes the logs that maintenance names in turn.
pub(super) struct Cleaner {
    volume: Arc<Volume>,
    jobs: Arc<JobQueue>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// Orders that come while the cleaner is busy are joined into one.
    next: Option<Order>,
    is_running: bool,
}

#[derive(Default)]
struct Order {
    logs: BTreeMap<PartitionName, Arc<Partition>>,
    /// Those who asked for maintenance, each with how the rest of that went.
    waiters: Vec<(Promise<()>, Result<()>)>,
}

impl Order {
    fn answer(self, outcome: &Result<()>) {
        for (waiter, earlier) in self.waiters {
            waiter.resolve(earlier.and(outcome.clone()));
        }
    }
}

impl Cleaner {
    pub fn new(volume: &Arc<Volume>, jobs: &Arc<JobQueue>) -> Arc<Self> {
        Arc::new(Self {
            volume: Arc::clone(volume),
            jobs: Arc::clone(jobs),
            queue: Mutex::default(),
        })
    }

    /// Gives each of `logs` a pass, if one is due, and then answers `waiters`.
    pub fn order(
        self: &Arc<Self>,
        logs: Vec<Arc<Partition>>,
        waiters: Vec<Promise<()>>,
        outcome: &Result<()>,
    ) {
        let mut order = Order {
            logs: (logs.into_iter().map(|log| (log.name().clone(), log))).collect(),
            waiters: (waiters.into_iter().map(|it| (it, outcome.clone()))).collect(),
        };
        if order.logs.is_empty() {
            return order.answer(&Ok(()));
        }
        let mut queue = self.queue.lock();
        let next = queue.next.get_or_insert_default();
        next.logs.append(&mut order.logs);
        if next.waiters.len() < WAITERS_MAX {
            next.waiters.append(&mut order.waiters);
        }
        let was_running = std::mem::replace(&mut queue.is_running, true);
        drop(queue);
        if !was_running {
            (self.volume.executors().cleaner()).detach(Arc::clone(self).run());
        }
        order.answer(&Err(Error::Busy));
    }

    fn take_order(&self) -> Option<Order> {
        let mut queue = self.queue.lock();
        queue.is_running = queue.next.is_some();
        queue.next.take()
    }

    async fn run(self: Arc<Self>) {
        while let Some(mut order) = self.take_order() {
            // The first failure. It stops no other log's turn.
            let mut outcome = Ok(());
            while let Some((name, log)) = order.logs.pop_first() {
                match pass::clean(&log, &self.jobs).await {
                    Ok(()) | Err(Error::Deleted { .. }) => {}
                    Err(error) if self.volume.check_open().is_err() => {
                        outcome = outcome.and(Err(error))
                    }
                    Err(error) => {
                        tracing::warn!(log = %name, %error, "a pass of compaction was given up");
                        outcome = outcome.and(Err(error));
                    }
                }
            }
            order.answer(&outcome);
        }
    }
}
