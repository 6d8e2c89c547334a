//! What would hold up a connection, each kind on threads of its own: the store's calls, name
//! resolution, reads from the disk, and the node's async work.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{iter, mem};

use async_task::Runnable;
use crossbeam_channel::{Receiver, RecvTimeoutError, TryRecvError, select_biased};
use strandline_engine::cork;

use super::dispatch::{Dispatch, Reads};
use super::mailbox::Job;
use super::swap_queue::SwapQueue;
use crate::node::{Connection, Node, Priority};
use crate::store::{MetadataStore, StoreError, Swap};
use crate::transport::Stream;

/// How many steps of async work share a cork.
const POLLS_PER_CORK: usize = 32;
const ALARM_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct BackgroundTasks {
    pub node: Arc<Node>,
    pub dispatch: Arc<Dispatch>,
    pub store: Arc<dyn MetadataStore>,
    /// Never sent on; its sender is dropped to stop the threads.
    pub stop: Receiver<()>,
}

impl BackgroundTasks {
    fn next<T>(&self, inbox: &Receiver<T>) -> Option<T> {
        select_biased! {
            recv(self.stop) -> _ => None,
            recv(inbox) -> item => item.ok(),
        }
    }

    /// Says whether to carry on.
    pub fn pause(&self, span: Duration) -> bool {
        self.stop.recv_timeout(span) == Err(RecvTimeoutError::Timeout)
    }

    /// A panic, which can be in a caller's waker or store, stops the node as a crash would.
    /// Otherwise it would go on leading with a thread missing.
    pub fn guard<T>(&self, run: impl FnOnce() -> T) -> T {
        panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panicked| {
            tracing::error!(node = %self.node.id(), "a thread panicked, so this node has stopped");
            self.dispatch.has_failed.store(true, Ordering::Release);
            self.dispatch.stop_workers();
            self.node.close();
            panic::resume_unwind(panicked)
        })
    }

    pub fn is_running(&self) -> bool {
        self.stop.try_recv() == Err(TryRecvError::Empty)
    }

    /// A link's connections come one after another, and its address is resolved once for them all.
    pub fn dial(&self, dials: &Receiver<(Arc<Connection>, String)>) {
        let (mut attempts, mut resolved) = (BTreeMap::new(), None);
        while let Some((connection, address)) = self.next(dials) {
            if connection.is_closed() {
                continue;
            }
            let link = connection.place().map(|place| place.link);
            let remote = match resolved {
                Some((latest, remote)) if latest == link => Ok(remote),
                _ => {
                    let attempt: &mut usize = attempts.entry(connection.dialled()).or_default();
                    Stream::resolve(&address, mem::replace(attempt, *attempt + 1))
                }
            };
            resolved = remote.as_ref().ok().map(|&remote| (link, remote));
            let mailbox = self.dispatch.mailbox(connection.shard());
            match remote.and_then(|remote| Stream::dial(&address, remote)) {
                Ok(stream) => mailbox.post(Job::Adopt(connection, stream)),
                Err(error) => {
                    (self.node.peers()).disconnect(&connection, format!("{address}: {error}"));
                }
            }
        }
    }

    pub fn read(&self, jobs: &Reads) {
        while let Some(job) = jobs.next(&self.stop) {
            // A caller's waker can panic, and that must not cost every later reader a thread.
            if panic::catch_unwind(AssertUnwindSafe(job)).is_err() {
                tracing::error!(node = %self.node.id(), "a read panicked");
            }
        }
    }

    pub fn poll(&self, ready: &Receiver<Runnable>) {
        while let Some(first) = self.next(ready) {
            let polls = iter::once(first)
                .chain(ready.try_iter())
                .take(POLLS_PER_CORK);
            let run = || self.guard(|| cork::hold(|| polls.for_each(|it| _ = it.run())));
            // A panic has stopped the node, and this thread goes on to drop the cancelled work.
            drop(panic::catch_unwind(AssertUnwindSafe(run)));
        }
    }

    /// Whatever was asked during one call goes in the next, as far as it fits.
    pub fn swap(&self, inbox: &Receiver<(Swap, Priority)>) {
        let mut queue = SwapQueue::default();
        while self.is_running() {
            if queue.is_empty() {
                let Some(first) = self.next(inbox) else { break };
                queue.push(first);
            }
            inbox.try_iter().for_each(|swap| queue.push(swap));
            // One swap that conflicts would double what its whole request costs the store.
            let mut swaps = queue.take_call();
            swaps.retain(|swap| !self.node.withdraw_if_outdated(swap));
            if swaps.is_empty() {
                continue;
            }
            let results = self.store.compare_and_swap(&swaps).into_iter();
            let missing = iter::repeat(Err(StoreError::Unavailable("it gave no result".into())));
            for (swap, result) in swaps.iter().zip(results.chain(missing)) {
                self.node.handle_swapped(&swap.key, result);
            }
        }
    }

    /// Reads one key at a time, so that a node whose watch lags adds little to the store's load.
    /// The watch mostly brings the rest meanwhile.
    pub fn get(&self, inbox: &Receiver<String>) {
        while let Some(first) = self.next(inbox) {
            let keys: BTreeSet<_> = iter::once(first).chain(inbox.try_iter()).collect();
            let keys = keys.iter().take_while(|_| self.is_running());
            for key in keys.filter(|key| self.node.awaits_entry(key)) {
                match self.store.get(key) {
                    Ok(entry) => entry.iter().for_each(|it| self.node.handle_entry(it)),
                    Err(error) => {
                        tracing::debug!(%error, "cannot read the store");
                        break;
                    }
                }
            }
        }
    }

    pub fn check_alarm(&self) {
        let (node, mut before, mut was_refused) = (self.node.id(), None, false);
        loop {
            let alarm = self.store.alarm();
            if let Err(StoreError::Refused(reason)) = &alarm
                && !mem::replace(&mut was_refused, true)
            {
                tracing::warn!(%node, reason, "the metadata store will not tell of its alarms");
            }
            // A store that does not answer is reported by the renewals.
            if let Ok(alarm) = alarm
                && alarm != before
            {
                match &alarm {
                    Some(alarm) => {
                        tracing::error!(%node, "the metadata store has an alarm: {alarm}")
                    }
                    None => tracing::info!(%node, "the metadata store's alarm has ended"),
                }
                self.node.set_store_alarm(alarm.is_some());
                before = alarm;
            }
            if !self.pause(ALARM_INTERVAL) {
                return;
            }
        }
    }
}
