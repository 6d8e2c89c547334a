//! Reads that may wait for the disk, done where that holds up nobody else.

use super::{Node, Task};
use crate::error::{Cause, Result};

pub type ReadJob = Box<dyn FnOnce() + Send>;

impl Node {
    /// Queues `read` for a reader thread, which skips it if the future has been dropped.
    pub fn read_aside<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let (sender, receiver) = oneshot::channel();
        self.driver.schedule(Task::Read(Box::new(move || {
            if !sender.is_closed() {
                drop(sender.send(read()));
            }
        })));
        async move {
            receiver
                .await
                .map_err(|_| match self.engine.read().is_some() {
                    true => Cause::Busy.into(),
                    false => Cause::Closed.into(),
                })
        }
    }
}
