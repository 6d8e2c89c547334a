//! Turns the wake-ups of many partitions into one, and remembers whose they were.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use parking_lot::Mutex;

use super::poller::Key;

#[derive(Clone, Default)]
pub(super) struct Woken(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    keys: BTreeSet<Key>,
    listener: Option<Waker>,
}

impl Woken {
    /// A waker that adds `key`.
    pub fn waker(&self, key: Key) -> Waker {
        let woken = self.clone();
        Arc::new(Notifier { key, woken }).into()
    }

    pub fn take(&self) -> BTreeSet<Key> {
        mem::take(&mut self.0.lock().keys)
    }

    /// Ready if there is a key to take. If not, the next one wakes `listener`.
    pub fn poll(&self, listener: &Waker) -> Poll<()> {
        let mut inner = self.0.lock();
        if !inner.keys.is_empty() {
            return Poll::Ready(());
        }
        let replaced = inner.listener.replace(listener.clone());
        drop(inner);
        drop(replaced);
        Poll::Pending
    }
}

struct Notifier {
    key: Key,
    woken: Woken,
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        let mut inner = self.woken.0.lock();
        inner.keys.insert(self.key);
        let listener = inner.listener.take();
        drop(inner);
        listener.into_iter().for_each(Waker::wake);
    }
}
