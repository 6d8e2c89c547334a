//! One shard's wakers, each to be woken at a time.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use strandline_engine::cork;

use super::driver::{Driver, Task};

pub struct Timers {
    shard: usize,
    driver: Arc<dyn Driver>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    wakers: BTreeMap<Timer, Waker>,
    count: u64,
    /// When the driver means to fire next.
    next_firing: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub at: Duration,
    number: u64,
}

impl Timers {
    pub fn new(driver: Arc<dyn Driver>, shard: usize) -> Self {
        Self {
            shard,
            driver,
            queue: Mutex::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.driver.now()
    }

    /// Runs `wait`, which blocks this thread until the node has done something.
    pub fn block<T>(&self, wait: impl FnOnce() -> T) -> T {
        assert!(
            !self.driver.is_simulated(),
            "a simulated node cannot run while its caller blocks: use `.await`"
        );
        cork::lifted(wait)
    }

    pub fn set(&self, at: Duration, waker: Waker, replacing: Option<Timer>) -> Timer {
        let mut queue = self.queue.lock();
        let replaced = replacing.and_then(|timer| queue.wakers.remove(&timer));
        queue.count += 1;
        let timer = Timer {
            at,
            number: queue.count,
        };
        queue.wakers.insert(timer, waker);
        if at < queue.next_firing {
            queue.next_firing = at;
            self.driver.schedule(Task::Advance(self.shard));
        }
        // Dropping a caller's waker can drop a ticket, which comes back here.
        drop(queue);
        drop(replaced);
        timer
    }

    pub fn sleep_until(&self, at: Duration) -> Sleep<'_> {
        Sleep {
            timers: self,
            at,
            timer: None,
        }
    }

    pub fn cancel(&self, timer: Timer) {
        let waker = self.queue.lock().wakers.remove(&timer);
        drop(waker);
    }

    /// Wakes those due by `now`, and says when to fire again, `latest` at the latest.
    pub fn fire(&self, now: Duration, latest: Duration) -> Duration {
        loop {
            let mut queue = self.queue.lock();
            match queue.wakers.first_entry() {
                Some(first) if first.key().at <= now => {
                    let waker = first.remove();
                    drop(queue);
                    waker.wake();
                }
                first => {
                    let next = first.map_or(latest, |first| first.key().at.min(latest));
                    queue.next_firing = next;
                    return next;
                }
            }
        }
    }
}

/// Ready from a moment on. Dropping it takes its timer away.
pub struct Sleep<'a> {
    timers: &'a Timers,
    at: Duration,
    timer: Option<Timer>,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.timers.now() >= self.at {
            return Poll::Ready(());
        }
        self.timer = Some(
            self.timers
                .set(self.at, context.waker().clone(), self.timer),
        );
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            self.timers.cancel(timer);
        }
    }
}
