//! Brings an offline log back by recovering it again, as the next opening of the engine would.
//!
//! No failed sync is tried again. Recovery writes all past the recovery point afresh, from the
//! journal or the page cache, and syncs that.

use std::sync::Arc;

use super::truncate::{Heals, install};
use crate::error::{Error, Result};
use crate::fs::{Access, BLOCK};
use crate::log::meta::{LogMeta, Loss};
use crate::recovery;
use crate::volume::{Partition, journal};

pub(crate) async fn reopen(log: Arc<Partition>) -> Result<()> {
    if log.state().check_online().is_ok() {
        return Ok(());
    }
    // It fails, once no write or sync is under way.
    let _ = log.flush().await;
    log.volume().check_open()?;
    drop((log.lock_files(), log.allocator()));

    let recovered = recover(&log).inspect_err(|error| {
        if let Error::Damaged(damage) = error {
            log.update(|state| state.note_damage(damage));
        }
    });
    install(&log, recovered?, Heals::No).await?;
    tracing::warn!(log = %log.name(), "the log is back online");
    Ok(())
}

fn recover(log: &Partition) -> Result<LogMeta> {
    let (disk, root, dir) = (log.disk(), log.volume().root(), log.dir().path());
    let state = log.state();
    let (meta, acknowledged) = (state.snapshot(), state.ends().durable().offset());
    drop(state);
    // A log that fails while it runs has entries saved only if it has acknowledged more than it has
    // synced. So this one has been offline since the opening, and nobody knows what it acknowledged.
    let is_unjudged = meta.saved_entries.is_some() && acknowledged == meta.offsets.end;
    let entries = match meta.saved_entries {
        Some(_) => Vec::new(),
        None => journal::entries_of(log)?,
    };
    let loss = meta.loss;
    let mut meta = recovery::recover_again(disk, root, dir, &meta, &entries)?;
    if log.state().health().damage.is_some() {
        check_appendable(log, &meta)?;
    }
    if meta.offsets.end < acknowledged {
        meta.note_loss(Loss::Worse);
    } else if !is_unjudged {
        // Whatever was torn had not been acknowledged.
        meta.loss = loss;
    }
    Ok(meta)
}

/// The next append writes the rest of the last block. If that is unreadable, it would only take the
/// log offline again.
fn check_appendable(log: &Partition, meta: &LogMeta) -> Result<()> {
    let len = u64::from(meta.active.len);
    let last_block = len - len % BLOCK as u64..len;
    if !last_block.is_empty() {
        let path = log.dir().log_path(meta.active.base);
        log.dir().open(&path, Access::Read)?.read(last_block)?;
    }
    Ok(())
}
