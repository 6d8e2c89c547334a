//! Counts the tasks of several executors, and hears of their panics.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Condvar, Mutex};

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Supervisor {
    tasks: Mutex<usize>,
    is_idle: Condvar,
    has_panicked: AtomicBool,
    on_panic: Box<dyn Fn() + Send + Sync>,
}

/// Counts as one unfinished task until it is dropped.
pub(super) struct Running(Arc<Supervisor>);

impl Supervisor {
    pub fn new(on_panic: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            tasks: Mutex::new(0),
            is_idle: Condvar::new(),
            has_panicked: false.into(),
            on_panic: Box::new(on_panic),
        })
    }

    pub(super) fn enter(self: &Arc<Self>) -> Running {
        *self.tasks.lock() += 1;
        Running(Arc::clone(self))
    }

    /// Reports the first panic, so that nobody is left waiting for what it has cut short.
    pub fn guard(&self, work: impl FnOnce()) {
        let was_guarded = IS_GUARDED.replace(true);
        let has_failed = panic::catch_unwind(AssertUnwindSafe(work)).is_err();
        IS_GUARDED.set(was_guarded);
        if has_failed && !self.has_panicked.swap(true, SeqCst) {
            (self.on_panic)();
        }
    }

    /// Whether this thread is within a [`guard`](Self::guard), as it is in every task.
    pub fn is_guarding() -> bool {
        IS_GUARDED.get()
    }

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(SeqCst)
    }

    /// Blocks until every task has finished.
    pub fn wait_until_idle(&self) {
        let mut tasks = self.tasks.lock();
        self.is_idle.wait_while(&mut tasks, |tasks| *tasks > 0);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut tasks = self.0.tasks.lock();
        *tasks -= 1;
        if *tasks == 0 {
            self.0.is_idle.notify_all();
        }
    }
}
