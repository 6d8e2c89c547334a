//! The calls that block, each kind on threads of its own: the store's, name resolution, and
//! reads from the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, TryRecvError, select_biased};

use super::dispatch::{Dispatch, Job, Reads};
use crate::node::{Link, Node};
use crate::store::{MetadataStore, StoreError, Swap, Version};
use crate::transport::Stream;
use crate::wire::PREFIX;

const SWAPS_PER_CALL: usize = 512;
/// Past this many reads, one listing is cheaper.
const GETS_PER_ROUND: usize = 32;
/// A watch cannot be interrupted, so this is how long stopping can take.
const WATCH_WAIT: Duration = Duration::from_millis(50);
/// A watch can stall without failing, so everything is read afresh this often.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);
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

    fn is_running(&self) -> bool {
        self.stop.try_recv() == Err(TryRecvError::Empty)
    }

    pub fn dial(&self, dials: &Receiver<(Arc<Link>, String)>) {
        let mut attempts = BTreeMap::new();
        while let Some((link, address)) = self.next(dials) {
            let attempt: &mut usize = attempts.entry(link.dialled).or_default();
            match (!link.is_closed()).then(|| Stream::dial(&address, *attempt)) {
                Some(Ok(stream)) => self.dispatch.post(link.id.get(), Job::Adopt(link, stream)),
                Some(Err(error)) => self
                    .node
                    .peers()
                    .disconnect(&link, format!("{address}: {error}")),
                None => {}
            }
            *attempt += 1;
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

    /// Whatever was asked during one call goes in the next.
    pub fn swap(&self, inbox: &Receiver<Swap>) {
        while let Some(first) = self.next(inbox) {
            let swaps: Vec<_> = iter::once(first)
                .chain(inbox.try_iter())
                .take(SWAPS_PER_CALL)
                .collect();
            let results = self.store.compare_and_swap(&swaps).into_iter();
            let missing = iter::repeat(Err(StoreError::Unavailable("it gave no result".into())));
            for (swap, result) in swaps.iter().zip(results.chain(missing)) {
                self.node.handle_swapped(&swap.key, result);
            }
        }
    }

    pub fn get(&self, inbox: &Receiver<String>) {
        while let Some(first) = self.next(inbox) {
            let keys: BTreeSet<_> = iter::once(first).chain(inbox.try_iter()).collect();
            let read = match keys.len() > GETS_PER_ROUND {
                true => self.list().map(drop),
                false => keys.iter().try_for_each(|key| {
                    self.store
                        .get(key)?
                        .inspect(|entry| self.node.handle_entry(entry));
                    Ok(())
                }),
            };
            if let Err(error) = read {
                tracing::debug!(%error, "cannot read the store");
            }
        }
    }

    pub fn check_alarm(&self) {
        let (node, mut before) = (self.node.id(), None);
        loop {
            // A store that does not answer is reported by the renewals.
            if let Ok(alarm) = self.store.alarm()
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

    pub fn list(&self) -> Result<Version, StoreError> {
        let known = self.node.context().cluster().version();
        let listing = self.store.list(PREFIX)?;
        let version = listing.version;
        if version < known {
            self.node.handle_listing_from_the_past(&listing);
        }
        self.node.handle_listing(&listing);
        Ok(version)
    }

    pub fn watch(&self, listed: Version) {
        let mut followed = self.follow(listed);
        while self.is_running() {
            if let Err(error) = followed {
                tracing::debug!(%error, "lost the watch on the store");
                self.pause(RETRY_PAUSE);
            }
            followed = self.list().and_then(|version| self.follow(version));
        }
    }

    fn follow(&self, version: Version) -> Result<(), StoreError> {
        let (mut watch, began) = (self.store.watch(PREFIX, version)?, Instant::now());
        while self.is_running() && began.elapsed() < RELIST_INTERVAL {
            self.node.handle_changes(&watch.next(WATCH_WAIT)?);
        }
        Ok(())
    }
}
