//! Makes the directories and empty files of new logs.
//!
//! Those that wait together are all made before any is synced. They share blocks of inodes, so
//! most of their syncs then find little left to write.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Volume;
use super::executors::CREATION_THREADS;
use crate::error::{Error, Result};
use crate::fs::Access;
use crate::ids::Offset;
use crate::log::segment::{Listing, LogDir, index_path, log_path, time_index_path};
use crate::ticket::{self, Promise, Ticket};

const GROUP_LOGS_MAX: usize = 512;

#[derive(Default)]
pub(super) struct Creations(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(NewDir, Promise<()>)>,
    is_running: bool,
}

struct NewDir {
    dir: LogDir,
    base: Offset,
    outcome: Result<()>,
}

impl Creations {
    pub fn add(&self, volume: &Arc<Volume>, dir: LogDir, base: Offset) -> Ticket<()> {
        let ((promise, ticket), mut queue) = (ticket::pair(), self.0.lock());
        let outcome = Ok(());
        queue
            .waiting
            .push_back((NewDir { dir, base, outcome }, promise));
        if !mem::replace(&mut queue.is_running, true) {
            drop(queue);
            volume.executors.creations().detach(run(Arc::clone(volume)));
        }
        ticket
    }

    fn take_group(&self) -> Option<(Vec<NewDir>, Vec<Promise<()>>)> {
        let mut queue = self.0.lock();
        let count = queue.waiting.len().min(GROUP_LOGS_MAX);
        queue.is_running = count > 0;
        (count > 0).then(|| queue.waiting.drain(..count).unzip())
    }
}

async fn run(volume: Arc<Volume>) {
    while let Some((group, promises)) = volume.creations.take_group() {
        let made = match take_step(&volume, group, 1, NewDir::make).await {
            Ok(group) => take_step(&volume, group, CREATION_THREADS, NewDir::sync).await,
            failed => failed,
        };
        for (index, promise) in promises.into_iter().enumerate() {
            let made = made.as_ref().map_err(Error::clone);
            promise.resolve(made.and_then(|group| group[index].outcome.clone()));
        }
    }
}

/// Takes `step` for each that has not failed, and keeps their order. It fails only after a panic.
async fn take_step(
    volume: &Arc<Volume>,
    mut group: Vec<NewDir>,
    threads: usize,
    step: fn(&NewDir, &Volume) -> Result<()>,
) -> Result<Vec<NewDir>> {
    let (share_len, mut shares) = (group.len().div_ceil(threads), Vec::new());
    while !group.is_empty() {
        let mut share = Vec::from_iter(group.drain(..share_len.min(group.len())));
        let own = Arc::clone(volume);
        shares.push(volume.executors.creations().call(move || {
            for new in share.iter_mut().filter(|new| new.outcome.is_ok()) {
                new.outcome = step(new, &own);
            }
            Ok(share)
        }));
    }
    for share in shares {
        group.extend(share.await?);
    }
    Ok(group)
}

impl NewDir {
    fn make(&self, volume: &Volume) -> Result<()> {
        let (disk, dir) = (volume.disk(), self.dir.path());
        if (Listing::of(disk, dir)?.logs.values()).any(|&len| len > 0) {
            let path = dir.to_owned();
            return Err(Error::Exists { path });
        }
        disk.ensure_dir(dir)?;
        for path in [log_path, index_path, time_index_path] {
            self.dir.open(&path(dir, self.base), Access::Create)?;
        }
        Ok(())
    }

    fn sync(&self, volume: &Volume) -> Result<()> {
        (volume.disk()).sync(&self.dir.open(self.dir.path(), Access::Directory)?)
    }
}
