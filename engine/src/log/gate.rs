//! Lets all the blocking writers of one round go with a single system call.
//!
//! Woken one by one, each finds the other cores idle again, and costs an interrupt to start one.
//! A gate only saves time: the ticket still has the answer, and is waited for if it has none yet.

use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

/// Opens when one round is over, however it ended.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<OnceLock<()>>);

impl Gate {
    pub fn wait(&self) {
        self.0.wait();
    }
}

/// Opens its gate when it is dropped.
pub(crate) struct Opener(Gate);

impl Drop for Opener {
    fn drop(&mut self) {
        self.0.0.get_or_init(|| ());
    }
}

/// The gate of the round that has not been gathered yet.
#[derive(Default)]
pub(crate) struct NextGate(Mutex<Gate>);

impl NextGate {
    /// Whoever means to wait at it must see to it that a round is gathered after this call.
    pub fn join(&self) -> Gate {
        self.0.lock().clone()
    }

    /// Those who join from now on get another.
    pub fn take(&self) -> Option<Opener> {
        let mut gate = self.0.lock();
        (Arc::strong_count(&gate.0) > 1).then(|| Opener(mem::take(&mut gate)))
    }
}
