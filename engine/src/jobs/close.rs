//! Closes a volume cleanly, so that the next opening has nothing to recover.

use std::sync::Arc;

use crate::error::Result;
use crate::kafka::export;
use crate::volume::Volume;
use crate::volume::manifest::Change;

/// Blocks until the volume, which has begun closing, has finished all that it had accepted.
pub(crate) fn close(volume: &Arc<Volume>) -> Result<()> {
    Volume::finish_work(std::slice::from_ref(volume));
    let closing = Arc::clone(volume);
    volume.executors().block_on(async move {
        // Side by side, as each mostly waits for the device.
        let epochs = (closing.io().events()).spawn(export::last_epochs(Arc::clone(&closing)));
        let checkpointed = closing.checkpoint_all().await;
        checkpointed.and(epochs.await)?;
        export::last_offsets(Arc::clone(&closing)).await?;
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
