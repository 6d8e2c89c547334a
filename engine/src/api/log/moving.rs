//! Moving a log to another of the engine's disks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::api::shared::Shared;
use crate::error::{Error, Result};
use crate::jobs;
use crate::ticket::Ticket;
use crate::volume::{Partition, Volume};

/// What a running log may reserve past its end.
const RESERVE_BYTES: u32 = 32 << 20;

pub fn start(shared: &Arc<Shared>, log: &Arc<Partition>, dir: &Path) -> Result<Ticket<()>> {
    let target = shared.volumes().at(dir)?.clone();
    let moving = shared.begin_move(log.name())?;
    let log = Arc::clone(log.current());
    let source = Arc::clone(log.volume());
    source.check_open().and(target.check_open())?;
    log.state().check_online()?;
    if Arc::ptr_eq(&source, &target) {
        return Ok(Ticket::ready(Ok(())));
    }
    if (target.free_space().bytes()).is_some_and(|free| free < size(&log)) {
        return Err(Error::NoSpace { path: dir.into() });
    }
    let (shared, name) = (Arc::clone(shared), log.name().clone());
    let (jobs, dir) = (Arc::clone(shared.jobs()), dir.to_owned());
    let moved = jobs::relocate(log, target, jobs, move |log| shared.volumes().serve(log));
    Ok(source.executors().bulk().spawn(async move {
        let (outcome, dir) = (moved.await, dir.display());
        drop(moving);
        match &outcome {
            Ok(()) => tracing::info!(log = %name, %dir, "moved the log"),
            Err(error) => tracing::warn!(log = %name, %dir, %error, "a move has failed"),
        }
        outcome
    }))
}

pub fn roomier_dir(shared: &Shared, log: &Partition) -> Option<PathBuf> {
    let free = |volume: &Volume| volume.free_space().bytes();
    let reserve = log.state().meta().config.segment_bytes.min(RESERVE_BYTES);
    let needed = free(log.volume())? + 2 * size(log) + u64::from(reserve);
    let best = shared.volumes().sound().max_by_key(|it| free(it))?;
    (free(best)? > needed && !shared.is_moving()).then(|| best.root().to_owned())
}

fn size(log: &Partition) -> u64 {
    let state = log.state();
    state.meta().segments().map(|it| u64::from(it.len)).sum()
}
