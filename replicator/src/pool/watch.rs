//! Follows the store. A watch resumes where the last one ended. Everything is listed again only
//! if the store cannot give the changes since, or fails the [audit](Seen::audit).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::tasks::{BackgroundTasks, RETRY_PAUSE};
use crate::store::{Change, Entry, Listing, MetadataStore, StoreError, Version};
use crate::wire::{
    Key, MEMBERS_PREFIX, MemberEntry, NODES_PREFIX, PARTITIONS_PREFIX, PREFIX, unseal,
};

/// A watch cannot be interrupted, so this is how long stopping can take.
const WATCH_WAIT: Duration = Duration::from_millis(50);
/// A watch can stall without failing, so it is replaced this often.
const WATCH_LIFETIME: Duration = Duration::from_secs(60);
/// How long a watch may be silent while it owes a change that the audit has found.
const OWED_TIMEOUT: Duration = Duration::from_secs(5);

/// After this many watches have failed without bringing a change, the next would fail too. The
/// changes that they owe may be too large for one reply, for one.
const FAILED_WATCHES_MAX: usize = 3;

pub(super) struct StoreWatcher {
    tasks: BackgroundTasks,
    seen: Seen,
    /// In a row, at the same version.
    failed_watches: usize,
}

impl StoreWatcher {
    /// Gives the node its first listing.
    pub fn start(tasks: BackgroundTasks) -> Result<Self, StoreError> {
        let seen = list(&tasks)?;
        Ok(Self {
            tasks,
            seen,
            failed_watches: 0,
        })
    }

    pub fn run(mut self) {
        let mut outcome = self.follow(Owed::default());
        while self.is_running() {
            let must_list = matches!(outcome, Ok(Next::List) | Err(StoreError::Compacted))
                || self.failed_watches >= FAILED_WATCHES_MAX;
            if let Err(error) = &outcome {
                tracing::debug!(%error, "lost the watch on the store");
                self.tasks.pause(RETRY_PAUSE);
            }
            outcome = match must_list {
                true => self.relist(),
                false => self.resume(),
            };
        }
    }

    fn is_running(&self) -> bool {
        self.tasks.is_running() && self.tasks.node.exclusion().is_none()
    }

    fn relist(&mut self) -> Result<Next, StoreError> {
        match list(&self.tasks) {
            Ok(seen) => (self.seen, self.failed_watches) = (seen, 0),
            Err(error) => {
                tracing::debug!(%error, "cannot list the store");
                self.tasks.pause(RETRY_PAUSE);
                return Ok(Next::List);
            }
        }
        self.follow(Owed::default())
    }

    fn resume(&mut self) -> Result<Next, StoreError> {
        let node = &self.tasks.node;
        let proof = Proof {
            version: node.context().cluster().version(),
            member_key: Key::Member(node.id()).to_string(),
            member_count: node.membership().count(),
        };
        match self.seen.audit(&*self.tasks.store, &proof)? {
            Some(owed) => self.follow(owed),
            None => Ok(Next::List),
        }
    }

    /// Registrations have a second watch, so that a death is not heard behind a backlog of
    /// partitions' states.
    fn follow(&mut self, owed: Owed) -> Result<Next, StoreError> {
        let (tasks, from) = (&self.tasks.clone(), self.seen.version);
        let is_over = &AtomicBool::new(false);
        thread::scope(|scope| {
            let _ends_liveness = SetOnDrop(is_over);
            let liveness = move || {
                // The main watch brings the registrations too, so this one can wait for the next.
                if let Err(error) = follow_liveness(tasks, from, is_over) {
                    tracing::debug!(%error, "lost the watch on the registrations");
                }
            };
            let thread = thread::Builder::new().name("strand-liveness".into());
            let started = thread.spawn_scoped(scope, move || tasks.guard(liveness));
            if let Err(error) = started {
                tracing::warn!(%error, "cannot start a thread to watch the registrations");
            }
            let outcome = self.follow_all(owed);
            self.failed_watches = match outcome.is_err() && self.seen.version == from {
                true => self.failed_watches + 1,
                false => 0,
            };
            outcome
        })
    }

    fn follow_all(&mut self, mut owed: Owed) -> Result<Next, StoreError> {
        let mut watch = self.tasks.store.watch(PREFIX, self.seen.version)?;
        let (began, mut heard) = (Instant::now(), Instant::now());
        while self.is_running() && began.elapsed() < WATCH_LIFETIME {
            let changes = watch.next(WATCH_WAIT)?;
            if !changes.is_empty() {
                self.tasks.node.handle_changes(&changes);
                for change in changes {
                    owed.keys.remove(&change.key);
                    self.seen.note(change);
                }
                heard = Instant::now();
            }
            let is_due = self.seen.version >= owed.by || heard.elapsed() >= OWED_TIMEOUT;
            if is_due && (!owed.keys.is_empty() || self.seen.version < owed.version) {
                return Ok(Next::List);
            }
        }
        Ok(Next::Resume)
    }
}

enum Next {
    Resume,
    List,
}

fn list(tasks: &BackgroundTasks) -> Result<Seen, StoreError> {
    let known = tasks.node.context().cluster().version();
    let listing = tasks.store.list(PREFIX)?;
    if listing.version < known {
        tasks.node.handle_listing_from_the_past(&listing);
    }
    tasks.node.handle_listing(&listing);
    Ok(Seen::of(listing))
}

fn follow_liveness(
    tasks: &BackgroundTasks,
    from: Version,
    is_over: &AtomicBool,
) -> Result<(), StoreError> {
    let mut watch = tasks.store.watch(NODES_PREFIX, from)?;
    while tasks.is_running() && !is_over.load(Ordering::Relaxed) {
        tasks.node.handle_registrations(&watch.next(WATCH_WAIT)?);
    }
    Ok(())
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Enough of the history that has been followed to know it again. It grows with the nodes alone.
#[derive(Default)]
struct Seen {
    version: Version,
    /// The cluster's key, the member keys and the registrations.
    entries: BTreeMap<String, Entry>,
    /// The latest change to a partition. A store that has lost any has lost this one.
    latest: Option<Change>,
}

/// What the node knows of the store by other ways than the main watch.
struct Proof {
    version: Version,
    member_key: String,
    member_count: u64,
}

/// What a watch must bring, if the store's history goes on from the one that was followed.
#[derive(Debug, Default, PartialEq)]
struct Owed {
    /// A change to each of these.
    keys: BTreeSet<String>,
    /// A change that is at least this late.
    version: Version,
    /// Both come no later than this.
    by: Version,
}

impl Seen {
    fn of(listing: Listing) -> Self {
        let mut seen = Self::default();
        for entry in listing.entries {
            seen.note(Change::new(entry.key, Some(entry.value), entry.version));
        }
        seen.version = listing.version;
        seen
    }

    fn note(&mut self, change: Change) {
        self.version = self.version.max(change.version);
        if change.key.starts_with(PARTITIONS_PREFIX) {
            if (self.latest.as_ref()).is_none_or(|latest| latest.version <= change.version) {
                self.latest = Some(change);
            }
        } else if Key::parse(&change.key).is_some() {
            match entry_of(&change) {
                Some(entry) => self.entries.insert(change.key, entry),
                None => self.entries.remove(&change.key),
            };
        }
    }

    /// Reads the keys that it knows. `None` if the store may have been restored or replaced, which
    /// only a listing can settle. Every change to a running replica's partition is followed by a
    /// write of a member key, so those keys stand for the partitions too.
    fn audit(&self, store: &dyn MetadataStore, proof: &Proof) -> Result<Option<Owed>, StoreError> {
        let (cluster, went_back) = (Key::Cluster.to_string(), Key::WentBack.to_string());
        let latest = self.latest.as_ref();
        let mut found = Vec::new();
        for key in [&cluster, &went_back]
            .into_iter()
            .chain(latest.map(|it| &it.key))
        {
            found.extend(store.get(key)?);
        }
        found.extend(store.list(MEMBERS_PREFIX)?.entries);
        let registrations = store.list(NODES_PREFIX)?;
        found.extend(registrations.entries);
        let found = BTreeMap::from_iter(found.into_iter().map(|it| (it.key.clone(), it)));

        let mut known = self.entries.clone();
        known.extend(latest.and_then(entry_of).map(|it| (it.key.clone(), it)));
        let differing =
            (known.keys().chain(found.keys())).filter(|it| known.get(*it) != found.get(*it));
        let keys = BTreeSet::from_iter(differing.cloned());

        let is_explained = |key: &String| match (found.get(key), known.get(key)) {
            _ if *key == went_back => false,
            (Some(new), old) if *key == cluster => {
                new.version > self.version && old.is_some_and(|old| old.value == new.value)
            }
            (Some(new), _) => new.version > self.version,
            (None, _) => key.starts_with(NODES_PREFIX) || key.starts_with(PARTITIONS_PREFIX),
        };
        let member = (found.get(&proof.member_key)).map(|it| unseal::<MemberEntry>(&it.value));
        let goes_on = registrations.version >= self.version.max(proof.version)
            && member.is_some_and(|it| it.is_ok_and(|it| it.count >= proof.member_count))
            && keys.iter().all(is_explained);
        Ok(goes_on.then_some(Owed {
            keys,
            version: proof.version,
            by: registrations.version,
        }))
    }
}

fn entry_of(change: &Change) -> Option<Entry> {
    let value = change.value.clone()?;
    Some(Entry::new(&change.key, value, change.version))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use strandline_engine::DiskId;

    use super::*;
    use crate::protocol::Incarnation;
    use crate::store::MemoryStore;
    use crate::store::testing::set;
    use crate::wire::{Versions, seal};

    /// Keys under the prefix, each with a count to write or `None` to delete it.
    type Writes<'a> = &'a [(&'a str, Option<u64>)];

    const BACKUP: Writes = &[
        ("cluster", Some(1)),
        ("members/1", Some(1)),
        ("members/2", Some(1)),
        ("nodes/2", Some(1)),
        ("partitions/a-0", Some(1)),
    ];
    const FILLER: Writes = &[("other", Some(0)); 10];

    fn value(count: u64) -> Bytes {
        seal(&MemberEntry {
            count,
            disk: DiskId::default(),
            incarnation: Incarnation::default(),
            address: String::new(),
            versions: Versions::SUPPORTED,
            former_cluster: None,
        })
    }

    fn store(history: &[Writes]) -> MemoryStore {
        let store = MemoryStore::new();
        for &(key, count) in BACKUP.iter().chain(history.iter().copied().flatten()) {
            set(&store, &format!("{PREFIX}{key}"), count.map(value));
        }
        store
    }

    /// The keys that are owed to node 1, which has followed `seen` and written `member_count`.
    fn audit(seen: Writes, member_count: u64, now: &[Writes]) -> Option<Vec<String>> {
        let seen = Seen::of(store(&[seen]).list(PREFIX).unwrap());
        let proof = Proof {
            version: seen.version,
            member_key: format!("{MEMBERS_PREFIX}1"),
            member_count,
        };
        let owed = seen.audit(&store(now), &proof).unwrap()?;
        Some(
            owed.keys
                .iter()
                .map(|key| key.replace(PREFIX, ""))
                .collect(),
        )
    }

    #[test]
    fn a_history_that_goes_on_owes_its_changes() {
        assert_eq!(audit(&[], 1, &[]).unwrap(), [""; 0]);
        let later: Writes = &[
            ("cluster", Some(1)),
            ("members/1", Some(2)),
            ("nodes/2", None),
            ("nodes/3", Some(1)),
            ("partitions/a-0", None),
        ];
        let keys = Vec::from_iter(later.iter().map(|&(key, _)| key));
        assert_eq!(audit(&[], 2, &[later]).unwrap(), keys);
    }

    #[test]
    fn a_restored_store_fails_however_far_its_versions_have_run_on() {
        assert_eq!(audit(FILLER, 1, &[]), None);
        for lost in [
            ("members/2", Some(2)),
            ("members/3", Some(1)),
            ("nodes/2", Some(2)),
            ("nodes/2", None),
            ("partitions/a-0", Some(2)),
        ] {
            assert_eq!(audit(&[lost], 1, &[FILLER]), None, "{lost:?}");
        }
        // The node's own write is lost, which its watch had yet to bring.
        assert_eq!(audit(&[], 2, &[FILLER]), None);
        // No watch will bring this deletion.
        let created = audit(&[("partitions/b-0", Some(1))], 1, &[FILLER]);
        assert_eq!(created.unwrap(), ["partitions/b-0"]);
    }

    #[test]
    fn a_marked_store_and_another_clusters_fail() {
        for sign in [
            ("went-back", Some(1)),
            ("cluster", Some(2)),
            ("cluster", None),
        ] {
            assert_eq!(audit(&[], 1, &[FILLER, &[sign]]), None, "{sign:?}");
        }
    }
}
