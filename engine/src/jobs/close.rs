//! Closes a volume cleanly, so that the next opening has nothing to recover.

use std::sync::Arc;

use crate::error::Result;
use crate::kafka::export;
use crate::volume::Volume;
use crate::volume::manifest::Change;

/// Blocks until the volume, which has begun closing, has finished all that it had accepted.
pub(crate) fn close(volume: &Arc<Volume>) -> Result<()> {
    volume.checkpoint_all()?;
    let closing = Arc::clone(volume);
    volume.executors().block_on(async move {
        export::last(Arc::clone(&closing)).await?;
        // A log that failed in this run has bytes past its recovery point for recovery to judge.
        for log in closing.logs() {
            let state = log.state();
            let is_half_truncated =
                state.meta().is_truncating && state.meta().saved_entries.is_none();
            if state.ends().synced().is_before(state.ends().end()) || is_half_truncated {
                return state.check_online();
            }
        }
        let closed = closing.record(vec![Change::Close]).await;
        closed.map_err(|error| error.cause().clone())
    })
}
