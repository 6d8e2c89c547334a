//! Moving a log to another of the engine's disks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Log;
use crate::error::{Error, Result};
use crate::jobs;
use crate::ticket::Ticket;
use crate::volume::{Partition, Volume};

/// What a running log may reserve past its end.
const RESERVE_BYTES: u32 = 32 << 20;

/// Moving between [disks](crate::EngineBuilder::add_dir). It changes no record, so any handle may.
impl Log {
    /// Moves the log into `dir`, which is one of the engine's directories as it was given. Every
    /// handle keeps working, and appends wait only while the last few megabytes are copied.
    ///
    /// A crash or an error leaves the log whole, on one disk or the other. While it is being moved,
    /// another move and the creation of its name fail with [`Error::Busy`].
    pub fn move_to(&self, dir: impl AsRef<Path>) -> Ticket<()> {
        let started = self.start_move(dir.as_ref());
        started.unwrap_or_else(|error| Ticket::ready(Err(error)))
    }

    fn start_move(&self, dir: &Path) -> Result<Ticket<()>> {
        let target = self.shared.volumes().at(dir)?.clone();
        let moving = self.shared.begin_move(self.name())?;
        let log = Arc::clone(self.partition.current());
        let source = Arc::clone(log.volume());
        source.check_open().and(target.check_open())?;
        log.state().check_online()?;
        if Arc::ptr_eq(&source, &target) {
            return Ok(Ticket::ready(Ok(())));
        }
        if (target.free_space().bytes()).is_some_and(|free| free < size(&log)) {
            return Err(Error::NoSpace { path: dir.into() });
        }
        let (shared, name) = (Arc::clone(&self.shared), self.name().clone());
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

    /// A directory that would have more free space than this log's disk even after it had taken the
    /// log. There is none while the engine is moving a log, as that will change the answer.
    pub fn roomier_dir(&self) -> Option<PathBuf> {
        let log = self.partition.current();
        let free = |volume: &Volume| volume.free_space().bytes();
        let reserve = self.config().segment_bytes.min(RESERVE_BYTES);
        let needed = free(log.volume())? + 2 * size(log) + u64::from(reserve);
        let best = self.shared.volumes().sound().max_by_key(|it| free(it))?;
        (free(best)? > needed && !self.shared.is_moving()).then(|| best.root().to_owned())
    }
}

fn size(log: &Partition) -> u64 {
    let state = log.state();
    state.meta().segments().map(|it| u64::from(it.len)).sum()
}
