//! Waiting for a time or a notification. Whoever runs the tasks says what time it is.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

/// Wakes one task, now or when it next waits.
#[derive(Default)]
pub(crate) struct Notify(Mutex<(bool, Option<Waker>)>);

impl Notify {
    pub fn notify(&self) {
        let (_, waker) = mem::replace(&mut *self.0.lock(), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }

    fn poll(&self, waker: &Waker) -> bool {
        let (was_notified, _) = mem::replace(&mut *self.0.lock(), (false, Some(waker.clone())));
        was_notified
    }
}

#[derive(Default)]
pub(crate) struct Timers(Mutex<State>);

#[derive(Default)]
struct State {
    now: Duration,
    last_id: u64,
    /// By deadline and id.
    waiting: BTreeMap<(Duration, u64), Waker>,
    is_cancelled: bool,
}

impl Timers {
    /// The time since the engine was opened, as of the last [`advance`](Self::advance).
    pub fn now(&self) -> Duration {
        self.0.lock().now
    }

    /// Wakes the tasks that are due at `now`. Returns the next deadline, if there is one.
    pub fn advance(&self, now: Duration) -> Option<Duration> {
        loop {
            let mut state = self.0.lock();
            state.now = now;
            let first = state.waiting.first_entry()?;
            match first.key().0 {
                Duration::MAX => return None,
                deadline if deadline > now => return Some(deadline),
                _ => {}
            }
            let waker = first.remove();
            drop(state);
            waker.wake();
        }
    }

    /// Ends every wait, and all later ones at once.
    pub fn cancel(&self) {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        let waiting = mem::take(&mut state.waiting);
        drop(state);
        waiting.into_values().for_each(Waker::wake);
    }

    pub async fn sleep(&self, span: Duration) {
        let deadline = self.now().saturating_add(span);
        self.wait(&Notify::default(), deadline).await;
    }

    /// Waits for `notify`, or until `deadline`. A deadline of `Duration::MAX` never comes.
    pub async fn wait(&self, notify: &Notify, deadline: Duration) {
        let key = {
            let mut state = self.0.lock();
            state.last_id += 1;
            (deadline, state.last_id)
        };
        poll_fn(|context| {
            let is_notified = notify.poll(context.waker());
            let mut state = self.0.lock();
            let is_due = deadline <= state.now && deadline < Duration::MAX;
            if is_notified || is_due || state.is_cancelled {
                state.waiting.remove(&key);
                return Poll::Ready(());
            }
            state.waiting.insert(key, context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
