//! How a worker's thread is woken.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Wakes one thread, now or when it next waits.
#[derive(Default)]
pub(crate) struct Bell {
    rung: Mutex<bool>,
    condvar: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        if !std::mem::replace(&mut *self.rung.lock(), true) {
            self.condvar.notify_one();
        }
    }

    pub fn wait(&self, timeout: Option<Duration>) {
        let mut rung = self.rung.lock();
        match timeout {
            _ if *rung => {}
            Some(timeout) => drop(self.condvar.wait_for(&mut rung, timeout)),
            None => self.condvar.wait(&mut rung),
        }
        *rung = false;
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}
