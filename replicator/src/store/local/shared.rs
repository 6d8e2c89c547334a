//! One table shared between threads.
//!
//! No thread of its own removes lapsed registrations: whoever looks at the table does so first,
//! and a waiting watch wakes at the earliest deadline.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::table::Table;
use crate::store::contract::{
    Change, Entry, Listing, Registration, StoreError, Swap, SwapOutcome, Version, Watch,
};
use crate::store::limits;

pub(super) struct SharedTable {
    /// Held for the whole of a write, and taken before `state`.
    writer: Mutex<()>,
    /// Never held across a sync, so that a slow disk delays no read and no renewal.
    state: Mutex<State>,
    written: Condvar,
}

struct State {
    table: Table,
    /// A write has taken the next version and is on its way to disk, so expiry must wait.
    persisting: bool,
}

impl State {
    fn expire(&mut self) {
        if !self.persisting {
            self.table.expire(Instant::now());
        }
    }

    fn next_expiry(&self) -> Option<Instant> {
        let (deadline, _) = self.table.next_lapse()?;
        (!self.persisting).then_some(deadline)
    }
}

impl SharedTable {
    pub(super) fn new(contents: Listing) -> Arc<Self> {
        Arc::new(Self {
            writer: Mutex::new(()),
            state: Mutex::new(State {
                table: Table::new(contents),
                persisting: false,
            }),
            written: Condvar::new(),
        })
    }

    pub(super) fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        limits::check_key(key)?;
        Ok(self.current().table.get(key))
    }

    pub(super) fn list(&self, prefix: &str) -> Listing {
        self.current().table.list(prefix)
    }

    /// Everything but the registrations.
    pub(super) fn list_unleased(&self) -> Listing {
        self.current().table.list_unleased()
    }

    /// The swaps that match share one version and one call of `persist`.
    pub(super) fn compare_and_swap(
        &self,
        swaps: &[Swap],
        persist: impl FnOnce(&[Change]) -> Result<(), StoreError>,
    ) -> Vec<Result<SwapOutcome, StoreError>> {
        let verdicts = limits::check_swaps(swaps);
        let _writer = self.writer.lock();
        let mut state = self.current();
        let version = state.table.next_version();

        let mut changes = Vec::new();
        let decide = |(swap, verdict): (&Swap, Result<(), StoreError>)| {
            verdict?;
            let found = state.table.get(&swap.key);
            if found.as_ref().map(|entry| entry.version) != swap.expected {
                return Ok(SwapOutcome::Conflict(found));
            }
            changes.push(Change::new(&swap.key, swap.value.clone(), version));
            Ok(SwapOutcome::Applied(version))
        };
        let mut results: Vec<_> = swaps.iter().zip(verdicts).map(decide).collect();
        if changes.is_empty() {
            return results;
        }

        match self.persist(&mut state, || persist(&changes)) {
            Ok(()) => changes.into_iter().for_each(|it| state.table.apply(it)),
            Err(error) => results
                .iter_mut()
                .filter(|result| matches!(result, Ok(SwapOutcome::Applied(_))))
                .for_each(|result| *result = Err(error.clone())),
        }
        results
    }

    pub(super) fn watch(self: &Arc<Self>, prefix: &str, seen: Version) -> Box<dyn Watch> {
        Box::new(LocalWatch {
            shared: Arc::clone(self),
            prefix: prefix.to_owned(),
            seen,
        })
    }

    /// `persist` is given a deletion: neither a registration nor the value it replaces may
    /// outlive the process.
    pub(super) fn register(
        self: &Arc<Self>,
        key: &str,
        value: Bytes,
        ttl: Duration,
        persist: impl FnOnce(&[Change]) -> Result<(), StoreError>,
    ) -> Result<Box<dyn Registration>, StoreError> {
        limits::check_registration(key, &value, ttl)?;
        let _writer = self.writer.lock();
        let mut state = self.current();
        let lease = state.table.next_version();

        let deletion = Change::new(key, None, lease);
        self.persist(&mut state, || persist(slice::from_ref(&deletion)))?;
        state.table.apply(Change::new(key, Some(value), lease));
        state.table.grant(lease, key, Instant::now() + ttl);
        let shared = Arc::clone(self);
        Ok(Box::new(LocalRegistration { shared, lease, ttl }))
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.expire();
        state
    }

    /// Runs `write` with `state` unlocked. Watches wake once the caller lets go of it again.
    fn persist<T>(&self, state: &mut MutexGuard<'_, State>, write: impl FnOnce() -> T) -> T {
        state.persisting = true;
        let result = MutexGuard::unlocked(state, write);
        state.persisting = false;
        self.written.notify_all();
        result
    }
}

struct LocalWatch {
    shared: Arc<SharedTable>,
    prefix: String,
    seen: Version,
}

impl Watch for LocalWatch {
    fn next(&mut self, timeout: Duration) -> Result<Vec<Change>, StoreError> {
        let deadline = Instant::now().checked_add(timeout);
        let mut state = self.shared.state.lock();
        loop {
            state.expire();
            let changes = state.table.history().after(self.seen, &self.prefix)?;
            self.seen = self.seen.max(state.table.version());
            if !changes.is_empty() || deadline.is_some_and(|it| it <= Instant::now()) {
                return Ok(changes);
            }
            match deadline.into_iter().chain(state.next_expiry()).min() {
                Some(wake) => _ = self.shared.written.wait_until(&mut state, wake),
                None => self.shared.written.wait(&mut state),
            }
        }
    }
}

struct LocalRegistration {
    shared: Arc<SharedTable>,
    lease: Version,
    ttl: Duration,
}

impl Registration for LocalRegistration {
    fn renew(&mut self) -> Result<(), StoreError> {
        let mut state = self.shared.current();
        let now = Instant::now();
        state.table.renew(self.lease, now, now + self.ttl)
    }

    fn revoke(self: Box<Self>) -> Result<(), StoreError> {
        let _writer = self.shared.writer.lock();
        self.shared.current().table.revoke(self.lease);
        self.shared.written.notify_all();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Arc<SharedTable> {
        SharedTable::new(Listing::new(Vec::new(), Version::default()))
    }

    fn create(key: &str) -> Swap {
        Swap::put(key, None, Bytes::new())
    }

    #[test]
    fn a_call_persists_once_and_shows_nothing_if_that_fails() {
        let shared = empty();
        let failure = StoreError::Unavailable("the disk is full".into());
        let stale = Swap::delete("c", Version::new(7));
        let results = shared.compare_and_swap(&[create("a"), stale, create("b")], |changes| {
            assert_eq!(changes.len(), 2);
            assert_eq!(shared.list("").entries, []);
            Err(failure.clone())
        });
        let conflict = Ok(SwapOutcome::Conflict(None));
        assert_eq!(results, [Err(failure.clone()), conflict, Err(failure)]);
        assert_eq!(shared.list("").entries, []);
    }

    #[test]
    fn a_lapse_during_a_sync_is_ordered_after_the_write() {
        let shared = empty();
        let ttl = Duration::from_millis(20);
        let mut node = shared.register("n", Bytes::new(), ttl, |_| Ok(())).unwrap();
        let mut watch = shared.watch("", Version::default());
        let mut seen = Vec::new();
        shared.compare_and_swap(&[create("a")], |_| {
            seen.extend(watch.next(Duration::ZERO)?);
            seen.extend(watch.next(ttl)?);
            assert_eq!(node.renew(), Err(StoreError::Lapsed));
            Ok(())
        });
        seen.extend(watch.next(Duration::ZERO).unwrap());
        let versions: Vec<_> = seen.iter().map(|change| change.version.get()).collect();
        assert_eq!(versions, [1, 2, 3]);
    }
}
