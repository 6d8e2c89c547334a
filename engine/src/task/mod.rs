//! Runs the engine's async functions, on threads or one seeded step at a time.
//!
//! Work that waits for other work is an async function, so that it reads from top to bottom and a
//! simulator can interleave it with anything else. No runtime is needed.

mod executor;
mod supervisor;
mod timers;

pub(crate) use executor::{Executor, Threads};
pub(crate) use supervisor::Supervisor;
pub(crate) use timers::{Notify, Timers};

use std::future::poll_fn;
use std::task::Poll;

/// Ends a step of long work. Other tasks get their turn, and a throttled executor pauses.
pub(crate) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
