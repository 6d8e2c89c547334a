//! The work that maintenance leaves for the compactor.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::bell::Bell;
use super::core::LogCore;
use crate::error::{Error, Result};
use crate::ids::PartitionName;
use crate::ticket::Promise;

const WAITERS_MAX: usize = 1 << 20;

/// Logs that are to have a pass of compaction, if one is due.
#[derive(Default)]
pub(crate) struct Order {
    pub logs: BTreeMap<PartitionName, Arc<LogCore>>,
    /// Those who asked for maintenance, each with how the rest of that went.
    waiters: Vec<(Promise<()>, Result<()>)>,
}

impl Order {
    pub fn answer(self, outcome: &Result<()>) {
        for (waiter, earlier) in self.waiters {
            waiter.resolve(earlier.and(outcome.clone()));
        }
    }
}

/// Orders that come while the compactor is busy are joined into one.
#[derive(Default)]
pub(crate) struct Orders {
    next: Mutex<Option<Order>>,
    pub bell: Arc<Bell>,
}

impl Orders {
    /// With no logs, the waiters are answered at once.
    pub fn place(&self, logs: Vec<Arc<LogCore>>, waiters: Vec<Promise<()>>, outcome: &Result<()>) {
        let mut order = Order {
            logs: (logs.into_iter().map(|log| (log.name.clone(), log))).collect(),
            waiters: (waiters.into_iter().map(|waiter| (waiter, outcome.clone()))).collect(),
        };
        if order.logs.is_empty() {
            return order.answer(&Ok(()));
        }
        let mut guard = self.next.lock();
        let next = guard.get_or_insert_default();
        next.logs.append(&mut order.logs);
        if next.waiters.len() < WAITERS_MAX {
            next.waiters.append(&mut order.waiters);
        }
        drop(guard);
        self.bell.ring();
        order.answer(&Err(Error::Busy));
    }

    pub fn take(&self) -> Option<Order> {
        self.next.lock().take()
    }
}
