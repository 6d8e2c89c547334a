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
use std::panic::resume_unwind;
use std::task::Poll;
use std::thread;

use parking_lot::Mutex;

/// Does blocking `work` for each of `items`, and returns the results in their order. With
/// `on_threads`, each item but the first gets a thread, if one can be had.
pub(crate) fn side_by_side<T: Send, R: Send>(
    on_threads: bool,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().map(|it| Mutex::new(Some(it))).collect();
    let span = tracing::Span::current();
    let run = |item: &Mutex<Option<T>>| span.in_scope(|| item.lock().take().map(&work));
    thread::scope(|scope| {
        let spawn = |(index, item)| {
            let builder = (on_threads && index > 0).then(thread::Builder::new)?;
            builder.spawn_scoped(scope, move || run(item)).ok()
        };
        let threads: Vec<_> = items.iter().enumerate().map(spawn).collect();
        let results = threads
            .into_iter()
            .zip(&items)
            .map(|(thread, item)| match thread {
                Some(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                None => run(item),
            });
        results.flatten().collect()
    })
}

/// Ends a step of long work. Other tasks get their turn, and a throttled executor pauses.
pub async fn yield_now() {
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
