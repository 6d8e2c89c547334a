//! The manifest: the checksummed metadata of a volume and its logs, kept in two copies.
//!
//! Commits that wait together share one write. A log's entry is taken when that write begins, so an
//! older entry never replaces a newer one.

mod changes;
mod convert;
mod delta;
mod file;
mod meta;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::changes::ManifestImage;
pub(crate) use self::file::{Copies, ManifestFile};
pub(crate) use self::meta::{DiskSet, Move, Ownership, VolumeMeta};
use super::Volume;
use super::partition::Partition;
use crate::error::{Error, Result};
use crate::ids::{LogId, PartitionName};
use crate::log::meta::LogMeta;
use crate::ticket::{self, Promise, Ticket};

pub(crate) enum Change {
    /// A new log, whose own directory is synced.
    Create(Box<LogMeta>),
    Update(Arc<Partition>),
    /// A log goes offline for good. Its files are removed afterwards.
    Delete(Arc<Partition>),
    /// A deleted log's directory is gone.
    Removed(PartitionName),
    /// It goes with the log's creation on the target, and with its deletion on the source.
    AddMove(Move),
    RemoveMove(Move),
    /// The journal is needed only from this sector on.
    JournalTail(u64),
    /// Everything is synced, and nothing more will be written.
    Close,
}

pub(crate) struct Manifest {
    /// It is written with every commit, and may be ahead of the file.
    meta: Mutex<VolumeMeta>,
    /// Those of its logs, and of the logs that are being created.
    ids: Mutex<BTreeSet<LogId>>,
    queue: Mutex<Queue>,
    /// `None` once the volume has stopped.
    file: Mutex<Option<ManifestFile>>,
}

#[derive(Default)]
struct Queue {
    commits: Vec<Commit>,
    is_writing: bool,
    is_closed: bool,
}

struct Commit {
    changes: Vec<Change>,
    promise: Promise<()>,
}

impl Commit {
    fn has(&self, is_kind: fn(&Change) -> bool) -> bool {
        self.changes.iter().any(is_kind)
    }
}

impl Manifest {
    pub(super) fn new(file: ManifestFile, ids: Vec<LogId>) -> Self {
        Self {
            meta: file.volume.clone().into(),
            ids: Mutex::new(ids.into_iter().collect()),
            queue: Mutex::default(),
            file: Some(file).into(),
        }
    }

    /// The next commit records any change to it.
    pub fn meta(&self) -> MutexGuard<'_, VolumeMeta> {
        self.meta.lock()
    }

    pub fn has_id(&self, id: LogId) -> bool {
        self.ids.lock().contains(&id)
    }

    /// Those that are being created count too.
    pub fn log_count(&self) -> usize {
        self.ids.lock().len()
    }

    pub fn take_id(&self, id: LogId) {
        self.ids.lock().insert(id);
    }

    pub fn release_id(&self, id: LogId) {
        self.ids.lock().remove(&id);
    }

    pub(super) fn commit(&self, volume: &Arc<Volume>, changes: Vec<Change>) -> Ticket<()> {
        let ((promise, ticket), mut queue) = (ticket::pair(), self.queue.lock());
        if queue.is_closed {
            return Ticket::ready(Err(Error::Closed));
        }
        queue.commits.push(Commit { changes, promise });
        if !mem::replace(&mut queue.is_writing, true) {
            drop(queue);
            let writer = Arc::clone(volume);
            volume.io().blocking().detach(async move {
                while let Some(commits) = writer.manifest.take_commits() {
                    (writer.executors).guard(|| writer.manifest.write(&writer, commits));
                }
            });
        }
        ticket
    }

    fn take_commits(&self) -> Option<Vec<Commit>> {
        let mut queue = self.queue.lock();
        queue.is_writing = !queue.commits.is_empty();
        queue.is_writing.then(|| mem::take(&mut queue.commits))
    }

    /// A failure to write the file stops the volume.
    fn write(&self, volume: &Volume, mut commits: Vec<Commit>) {
        let mut file = self.file.lock();
        let outcome = match (file.as_mut(), volume.failure()) {
            (Some(file), None) => {
                refuse_unready(volume, file, &mut commits);
                self.stage_and_write(volume, file, &commits)
            }
            (_, failure) => Err(failure.cloned().unwrap_or(Error::Closed)),
        };
        drop(file);
        if let Err(error) = &outcome {
            // First, so that no append resumes in a log that the manifest shows otherwise.
            volume.fail(error.clone());
        }
        for Commit { promise, .. } in commits {
            promise.resolve(outcome.clone().map_err(Error::unconfirmed));
        }
    }

    fn stage_and_write(
        &self,
        volume: &Volume,
        file: &mut ManifestFile,
        commits: &[Commit],
    ) -> Result<()> {
        let mut recorded = Vec::new();
        for change in commits.iter().flat_map(|commit| &commit.changes) {
            match change {
                Change::Create(meta) => {
                    file.stage(meta);
                    self.meta()
                        .pending_deletes
                        .retain(|name| *name != meta.name);
                }
                Change::Update(log) => {
                    let Some(entry) = log.state().manifest_entry() else {
                        continue;
                    };
                    file.stage(&entry);
                    recorded.push((log, entry.generation, entry.offsets.start, entry.end()));
                }
                Change::Delete(log) => {
                    // Only now. A checkpoint that sees it so frees its entries in the journal.
                    let name = log.name().clone();
                    log.update(|state| state.go_offline(Error::Deleted { name }));
                    file.stage_removal(log.id());
                    self.meta().pending_deletes.push(log.name().clone());
                }
                Change::Removed(removed) => {
                    self.meta().pending_deletes.retain(|name| name != removed)
                }
                Change::AddMove(added) => self.meta().moves.push(*added),
                Change::RemoveMove(removed) => self.meta().moves.retain(|it| it != removed),
                Change::JournalTail(tail) => self.meta().journal_tail = *tail,
                Change::Close => self.meta().running = None,
            }
        }
        file.volume = self.meta().clone();
        file.commit()?;

        for (log, generation, start, end) in recorded {
            log.update(|state| state.handle_recorded(generation, start, end));
        }
        (volume.journal().iter()).for_each(|journal| journal.free(file.volume.journal_tail));
        Ok(())
    }

    /// The writer's threads have stopped, so what is still queued is refused here.
    pub(super) fn close(&self) {
        self.file.lock().take();
        let mut queue = self.queue.lock();
        queue.is_closed = true;
        let left = mem::take(&mut queue.commits);
        drop(queue);
        for Commit { promise, .. } in left {
            promise.resolve(Err(Error::Closed));
        }
    }
}

/// Does what creations and removals need first, and refuses those for which that fails.
fn refuse_unready(volume: &Volume, file: &mut ManifestFile, commits: &mut Vec<Commit>) {
    let mut prepare = |needs_it: fn(&Change) -> bool, prepare: &mut dyn FnMut() -> Result<()>| {
        if commits.iter().any(|commit| commit.has(needs_it))
            && let Err(error) = prepare()
        {
            for refused in commits.extract_if(.., |commit| commit.has(needs_it)) {
                refused.promise.resolve(Err(error.clone()));
            }
        }
    };
    prepare(|it| matches!(it, Change::Create(_)), &mut || {
        file.make_room()
    });
    let changes_root = |it: &Change| matches!(it, Change::Create(_) | Change::Removed(_));
    prepare(changes_root, &mut || volume.disk.sync_dir(&volume.root));
}
