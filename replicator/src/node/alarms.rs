//! Wakers to be woken at a time.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::driver::{Driver, Task};

pub struct Alarms {
    driver: Arc<dyn Driver>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    wakers: BTreeMap<Alarm, Waker>,
    count: u64,
    /// When the driver means to ring next.
    next_ring: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    pub at: Duration,
    number: u64,
}

impl Alarms {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self {
            driver,
            queue: Mutex::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.driver.now()
    }

    pub fn set(&self, at: Duration, waker: Waker, replacing: Option<Alarm>) -> Alarm {
        let mut queue = self.queue.lock();
        let replaced = replacing.and_then(|alarm| queue.wakers.remove(&alarm));
        queue.count += 1;
        let alarm = Alarm {
            at,
            number: queue.count,
        };
        queue.wakers.insert(alarm, waker);
        if at < queue.next_ring {
            queue.next_ring = at;
            self.driver.schedule(Task::Advance);
        }
        // Dropping a caller's waker can drop a ticket, which comes back here.
        drop(queue);
        drop(replaced);
        alarm
    }

    pub fn timer(&self, at: Duration) -> Timer<'_> {
        Timer {
            alarms: self,
            at,
            alarm: None,
        }
    }

    pub fn cancel(&self, alarm: Alarm) {
        let waker = self.queue.lock().wakers.remove(&alarm);
        drop(waker);
    }

    /// Wakes those due by `now`, and says when to ring again, `latest` at the latest.
    pub fn ring(&self, now: Duration, latest: Duration) -> Duration {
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
                    queue.next_ring = next;
                    return next;
                }
            }
        }
    }
}

/// Ready from a moment on. Dropping it takes its alarm away.
pub struct Timer<'a> {
    alarms: &'a Alarms,
    at: Duration,
    alarm: Option<Alarm>,
}

impl Future for Timer<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.alarms.now() >= self.at {
            return Poll::Ready(());
        }
        self.alarm = Some(
            self.alarms
                .set(self.at, context.waker().clone(), self.alarm),
        );
        Poll::Pending
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        if let Some(alarm) = self.alarm {
            self.alarms.cancel(alarm);
        }
    }
}
