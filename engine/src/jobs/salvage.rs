//! Brings a failed or damaged log back, at the price of all from its first bad batch on.

use std::sync::Arc;

use super::truncate::{Heals, install};
use crate::error::{Error, Result};
use crate::log::meta::{LogMeta, Loss};
use crate::recovery::{self, Checked};
use crate::task::yield_now;
use crate::volume::{Partition, journal};

pub(crate) async fn salvage(log: Arc<Partition>) -> Result<()> {
    let (disk, dir) = (log.disk(), log.dir().path());
    if let Err(error) = log.flush().await {
        // Only a lack of descriptors leaves it online, and is no reason to lose anything.
        log.state().check_online().err().ok_or(error)?;
    }
    let (was_online, damage) = log.update(|state| {
        let name = log.name().clone();
        state.edit_meta().note_loss(Loss::Worse);
        state.go_offline(Error::Salvaging { name });
        let health = state.health();
        let was_online = matches!(health.offline, Some(Error::Salvaging { .. }));
        (was_online, health.damage)
    });
    log.record().await?;
    drop((log.lock_files(), log.allocator()));

    let mut meta = log.state().snapshot();
    recovery::finish_swap(disk, dir, &mut meta)?;
    log.update(|state| state.edit_meta().compacted = meta.compacted);

    // A failed write or sync is no reason to truncate a last copy at some old flaw.
    let is_in_doubt = match &damage {
        Some(damage) if !was_online => {
            recovery::casts_doubt(disk, log.volume().root(), dir, &meta, damage)?
        }
        _ => was_online,
    };
    let (recovery_point, mut is_whole) = (meta.end(), true);
    if is_in_doubt {
        let check = check_segments(Arc::clone(&log), meta);
        (meta, is_whole) = log.volume().executors().bulk().spawn(check).await?;
    }
    let entries = journal::entries_of(&log)?;
    if !is_whole {
        recovery::set_entries_aside(disk, dir, recovery_point, &entries)?;
    }
    let salvaged = recovery::salvage(disk, dir, meta, is_whole.then_some(&entries))?;
    install(&log, salvaged, Heals::Yes).await
}

/// Ends `meta` at its first flaw. Returns it, and whether it had none.
async fn check_segments(log: Arc<Partition>, mut meta: LogMeta) -> Result<(LogMeta, bool)> {
    let step_bytes = log.volume().settings().checkpoint_bytes / 16;
    let (disk, dir, mut from) = (log.disk(), log.dir().path(), meta.first_base());
    loop {
        match recovery::truncate_at_first_flaw(disk, dir, &mut meta, from, step_bytes)? {
            Checked::Sound => return Ok((meta, true)),
            Checked::Truncated(_) => return Ok((meta, false)),
            Checked::UpTo(base) => from = base,
        }
        yield_now().await;
        log.volume().check_open()?;
    }
}
