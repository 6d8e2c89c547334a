//! Why a log refuses an append. Nothing here changes it.

use super::budget::Origin;
use super::incoming::Incoming;
use super::shared::Shared;
use super::state::LogState;
use crate::config::LogConfig;
use crate::error::{Error, Result};
use crate::ids::{Epoch, Offset};
use crate::state::Outline;

pub(super) fn check_size(size: usize, config: &LogConfig) -> Result<()> {
    match *config {
        LogConfig {
            max_batch_bytes: limit,
            ..
        } if size > limit as usize => Err(Error::BatchTooLarge { size, limit }),
        LogConfig {
            segment_bytes: limit,
            ..
        } if size > limit as usize => Err(Error::BatchExceedsSegment { size, limit }),
        _ => Ok(()),
    }
}

/// The limits are checked before an append, so each may be passed by one append a thread.
pub(super) fn check_room(shared: &Shared, state: &LogState, origin: Origin) -> Result<()> {
    state.check_online()?;
    if shared.is_closing() {
        return Err(Error::Closed);
    }
    let is_busy = state.cuts_pending > 0
        || state.usage.queued >= shared.settings.max_queued_bytes_per_log
        || !(shared.budget.total()).admits(origin, shared.settings.max_queued_bytes);
    if is_busy { Err(Error::Busy) } else { Ok(()) }
}

pub(super) fn check_epoch(outline: &Outline, epoch: Option<Epoch>) -> Result<()> {
    match outline.last_epoch {
        Some(latest) if outline.check_rises(outline.end, epoch).is_err() => {
            Err(Error::StaleEpoch { epoch, latest })
        }
        _ => Ok(()),
    }
}

pub(super) fn check_order(outline: &Outline, follows: Offset, batches: &[Incoming]) -> Result<()> {
    if follows != outline.end {
        return Err(Error::OutOfOrder {
            offset: follows,
            end: outline.end,
        });
    }
    let mut outline = outline.clone();
    for batch in batches {
        if batch.base < outline.end {
            return Err(Error::OutOfOrder {
                offset: batch.base,
                end: outline.end,
            });
        }
        check_epoch(&outline, batch.epoch)?;
        (outline.end, outline.last_epoch) = (batch.end, batch.epoch);
    }
    Ok(())
}
