//! Reads that may wait for the disk, done where that holds up nobody else.

use super::{Node, Task};
use crate::error::{Cause, Result};

pub type ReadJob = Box<dyn FnOnce() + Send>;

impl Node {
    /// Has a reader thread run `read`, unless the future is dropped first.
    pub async fn read_aside<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let result = self.start_read(Task::Read, read).await;
        result.map_err(|_| match self.engine() {
            Some(_) => Cause::Busy.into(),
            None => Cause::Closed.into(),
        })
    }

    pub(super) fn start_read<T: Send + 'static>(
        &self,
        task: fn(ReadJob) -> Task,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        self.counters.cold_reads.add(1);
        self.driver.schedule(task(Box::new(move || {
            if !sender.is_closed() {
                drop(sender.send(read()));
            }
        })));
        receiver
    }
}
