//! An engine's volumes: which of them has a log, which gets a new one, and what they record alike.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::ids::{DiskId, PartitionName};
use crate::ticket::{self, Ticket};
use crate::volume::manifest::Ownership;
use crate::volume::{Partition, Volume};

/// Free space counts as alike when it differs by less than one part in this many.
const ALIKE: u64 = 10;

/// One of an engine's directories, from [`Engine::disks`](crate::Engine::disks).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DiskStatus {
    /// The directory, as it was given.
    pub dir: PathBuf,
    /// Why it is out of use, until the engine is opened again.
    pub failure: Option<Error>,
    /// How many logs it is known to hold.
    pub logs: usize,
    /// Its free space within the last second. Only an engine with several directories measures it.
    pub free_bytes: Option<u64>,
}

pub(super) struct Volumes {
    /// Every directory in the order given, with the reason if it could not be opened.
    dirs: Vec<(PathBuf, Option<Error>)>,
    /// Never empty.
    opened: Vec<Arc<Volume>>,
    disk_id: DiskId,
    /// For a name that is on several volumes, the one that serves it.
    serving: Mutex<BTreeMap<PartitionName, DiskId>>,
    ownership: Mutex<Ownership>,
}

impl Volumes {
    pub fn new(
        dirs: Vec<(PathBuf, Option<Error>)>,
        opened: Vec<Arc<Volume>>,
        disk_id: DiskId,
        ownership: Ownership,
    ) -> Self {
        Self {
            dirs,
            opened,
            disk_id,
            serving: Mutex::default(),
            ownership: ownership.into(),
        }
    }

    pub fn all(&self) -> &[Arc<Volume>] {
        &self.opened
    }

    /// Those that have not failed. They may be closed.
    pub fn sound(&self) -> impl Iterator<Item = &Arc<Volume>> {
        self.opened.iter().filter(|volume| !volume.has_failed())
    }

    /// One that has not failed, if there is any.
    pub fn any(&self) -> &Arc<Volume> {
        self.sound().next().unwrap_or(&self.opened[0])
    }

    /// The one that was given as `dir`.
    pub fn at(&self, dir: &Path) -> Result<&Arc<Volume>> {
        self.opened
            .iter()
            .find(|it| it.root() == dir)
            .ok_or_else(|| {
                let given = self.dirs.iter().find(|(given, _)| given == dir);
                let refusal = given.and_then(|(_, refusal)| refusal.clone());
                refusal.unwrap_or(Error::UnknownDirectory { dir: dir.into() })
            })
    }

    pub fn first_dir(&self) -> &PathBuf {
        &self.dirs[0].0
    }

    pub fn disk_id(&self) -> DiskId {
        self.disk_id
    }

    /// Why all of them have stopped, if they have.
    pub fn failure(&self) -> Option<&Error> {
        self.any().failure()
    }

    /// Whether `volume` has failed while another goes on.
    pub fn is_out(&self, volume: &Volume) -> bool {
        volume.has_failed() && self.any().check_open().is_ok()
    }

    /// Whether `log` [lacks a disk](lacks_disk) while the engine goes on.
    pub fn is_log_out(&self, log: &Partition) -> bool {
        lacks_disk(log) && self.any().check_open().is_ok()
    }

    pub fn statuses(&self) -> Vec<DiskStatus> {
        let status = |(dir, refusal): &(PathBuf, Option<Error>)| {
            let volume = self.opened.iter().find(|volume| volume.root() == dir);
            let failure = volume
                .filter(|it| it.has_failed())
                .and_then(|it| it.failure());
            DiskStatus {
                dir: dir.clone(),
                failure: refusal.as_ref().or(failure).cloned(),
                logs: volume.map_or(0, |volume| volume.manifest().log_count()),
                free_bytes: volume.and_then(|volume| volume.free_space().bytes()),
            }
        };
        self.dirs.iter().map(status).collect()
    }
}

/// Whether `log` is of no use until a disk is back: its own, or the one that it was moved from.
pub(super) fn lacks_disk(log: &Partition) -> bool {
    // An arriving log is online while its move goes on.
    let is_offline = log.state().check_online().is_err();
    log.volume().has_failed()
        || (is_offline && log.volume().manifest().meta().is_arriving(log.id()))
}

/// Finding and placing logs.
impl Volumes {
    /// The copy that is served. That stays so when its volume fails, as another copy may be older.
    pub fn log(&self, name: &PartitionName) -> Option<Arc<Partition>> {
        if let [only] = self.all() {
            return only.log(name);
        }
        let serving = self.serving.lock().get(name).copied();
        let copies = self.opened.iter().filter_map(|volume| volume.log(name));
        copies.min_by_key(|log| {
            (
                Some(log.volume().id()) != serving,
                log.volume().has_failed(),
            )
        })
    }

    /// One for each name, by name.
    pub fn logs(&self) -> Vec<Arc<Partition>> {
        let served = |mut copies: Vec<Arc<Partition>>| match copies.len() {
            1 => copies.pop(),
            _ => self.log(copies[0].name()),
        };
        self.copies().into_iter().filter_map(served).collect()
    }

    /// For each name, its log on every volume that has one.
    pub fn copies(&self) -> Vec<Vec<Arc<Partition>>> {
        let mut logs: Vec<_> = self.opened.iter().flat_map(|it| it.logs()).collect();
        logs.sort_by(|a, b| a.name().cmp(b.name()));
        let names = logs.chunk_by(|a, b| a.name() == b.name());
        names.map(<[_]>::to_vec).collect()
    }

    pub fn serve(&self, log: &Partition) {
        (self.serving.lock()).insert(log.name().clone(), log.volume().id());
    }

    /// The volume with the most free space. Among those that are alike in that, it is the one
    /// with the fewest logs, counting the `coming` ones. One that has a copy of `name` has no room.
    pub fn roomiest(
        &self,
        name: &PartitionName,
        coming: impl Fn(&Volume) -> usize,
    ) -> &Arc<Volume> {
        let free = |volume: &Volume| volume.free_space().bytes().unwrap_or(0);
        let vacant = self.sound().filter(|it| it.log(name).is_none());
        let measured: Vec<_> = vacant.map(|it| (it, free(it))).collect();
        let most = measured.iter().map(|&(_, free)| free).max().unwrap_or(0);
        let alike = (measured.into_iter()).filter(|&(_, free)| free >= most - most / ALIKE);
        let best = alike.min_by_key(|(it, _)| it.manifest().log_count() + coming(it));
        best.map_or(self.any(), |(volume, _)| volume)
    }
}

/// The owner and its memo, which every manifest repeats.
impl Volumes {
    pub fn ownership(&self) -> Ownership {
        self.ownership.lock().clone()
    }

    /// Blocks until every volume has recorded the change, or has failed.
    pub fn record_everywhere(&self, change: impl FnOnce(&mut Ownership)) -> Result<()> {
        let wait = |(volume, ticket): (&Arc<Volume>, _)| volume.executors().block_on(ticket);
        let outcomes = self.record(change)?.into_iter().map(wait);
        outcomes.reduce(Result::or).unwrap_or(Err(Error::Closed))
    }

    /// Resolves once one volume has recorded the change, so a disk that hangs holds nobody up.
    pub fn record_anywhere(&self, change: impl FnOnce(&mut Ownership)) -> Ticket<()> {
        match self.record(change) {
            Ok(tickets) => gather(tickets, Needs::Any),
            Err(error) => Ticket::ready(Err(error)),
        }
    }

    fn record(
        &self,
        change: impl FnOnce(&mut Ownership),
    ) -> Result<Vec<(&Arc<Volume>, Ticket<()>)>> {
        self.any().check_open()?;
        let mut ownership = self.ownership.lock();
        change(&mut ownership);
        ownership.set.iter_mut().for_each(|set| set.sequence += 1);
        let record = |volume: &Arc<Volume>| {
            volume.manifest().meta().ownership = ownership.clone();
            volume.record(Vec::new())
        };
        Ok(self.sound().map(|it| (it, record(it))).collect())
    }
}

/// How many of the volumes must succeed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    Any,
    All,
}

/// Makes one ticket of one from each volume. Each is awaited on its own volume, as another may
/// hang or stop first. It has the first failure, unless enough succeed.
pub(super) fn gather(mut tickets: Vec<(&Arc<Volume>, Ticket<()>)>, needs: Needs) -> Ticket<()> {
    if tickets.len() == 1 {
        return tickets.remove(0).1;
    }
    let (promise, gathered) = ticket::pair();
    let shared = Arc::new(Mutex::new((tickets.len(), Ok(()), Some(promise))));
    for (volume, ticket) in tickets {
        let shared = Arc::clone(&shared);
        volume.io().events().detach(async move {
            let own = ticket.await;
            let mut guard = shared.lock();
            let (left, outcome, promise) = &mut *guard;
            let is_enough = needs == Needs::Any && own.is_ok();
            if is_enough || outcome.is_ok() {
                *outcome = own;
            }
            *left -= 1;
            if let Some(promise) = promise.take_if(|_| is_enough || *left == 0) {
                let outcome = outcome.clone();
                drop(guard);
                promise.resolve(outcome);
            }
        });
    }
    gathered
}
