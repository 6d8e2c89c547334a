//! Async work that a node does on its own, such as retrying a write. It ends with the node.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::driver::{Driver, Task};

pub struct Tasks {
    driver: Arc<dyn Driver>,
    table: Arc<Mutex<Table>>,
}

#[derive(Default)]
struct Table {
    /// Dropping one cancels it.
    running: BTreeMap<u64, async_task::Task<()>>,
    count: u64,
    is_closed: bool,
}

impl Tasks {
    pub(super) fn new(driver: Arc<dyn Driver>) -> Self {
        let table = Arc::default();
        Self { driver, table }
    }

    /// Runs `work` to its end, or drops it when the node stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(work));
    }

    /// Not generic, as the code of a task would otherwise be compiled again for each kind.
    fn spawn_boxed(&self, work: BoxFuture<'static, ()>) {
        let mut table = self.table.lock();
        if table.is_closed {
            return;
        }
        table.count += 1;
        let (id, own, driver) = (table.count, self.table.clone(), self.driver.clone());
        let tracked = async move {
            work.await;
            let handle = own.lock().running.remove(&id);
            handle.into_iter().for_each(async_task::Task::detach);
        };
        let schedule = move |ready| driver.schedule(Task::Poll(ready));
        let (ready, handle) = async_task::spawn(tracked, schedule);
        table.running.insert(id, handle);
        drop(table);
        ready.schedule();
    }

    pub(super) fn close(&self) {
        let mut table = self.table.lock();
        table.is_closed = true;
        let _cancelled_unlocked = mem::take(&mut table.running);
        drop(table);
    }
}
