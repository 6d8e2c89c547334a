//! A volume's free space. It is measured in the background, so nobody waits for a disk to learn it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Volume;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct FreeSpace(Mutex<Option<u64>>);

impl FreeSpace {
    pub fn bytes(&self) -> Option<u64> {
        *self.0.lock()
    }
}

/// Measures it now, and then for as long as the volume is open.
pub(super) fn watch(volume: &Arc<Volume>) {
    measure(volume);
    let own = Arc::clone(volume);
    volume.io().events().detach(async move {
        while own.check_open().is_ok() {
            let measured = Arc::clone(&own);
            let mut ticket = own.io().blocking().spawn(async move {
                measure(&measured);
                Ok(())
            });
            own.io().timers().sleep(INTERVAL).await;
            if ticket.try_take().is_none() {
                // A disk that hangs shows no room, and so gets no new logs.
                *own.free_space.0.lock() = None;
                let _ = ticket.await;
            }
        }
    });
}

fn measure(volume: &Volume) {
    let bytes = volume.disk.backend().free_bytes(&volume.root);
    *volume.free_space.0.lock() = bytes.ok();
}
