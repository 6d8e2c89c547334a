//! The answer to work that has been accepted and is not done yet.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::timers::{Timer, Timers};
use crate::error::{Cause, Error, Result};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Resolves when an operation is done, or after 30 s unless given another
/// [`timeout`](Self::timeout). Await it on any runtime, or call [`blocking`](Self::blocking).
/// Neither a timeout nor dropping it cancels the operation.
#[must_use = "only the ticket says whether the operation succeeded"]
pub struct Ticket<T> {
    source: Source<T>,
    /// What a timeout says of the operation.
    on_timeout: fn(Cause) -> Error,
    timers: Arc<Timers>,
    /// `None` if it was issued with no timeout, and so without a look at the clock.
    issued: Option<Duration>,
    deadline: Duration,
    timer: Option<Timer>,
}

enum Source<T> {
    Promised(oneshot::Receiver<Result<T>>),
    Awaited(Pin<Box<dyn Future<Output = Result<T>> + Send>>),
    Taken,
}

/// The node's end of a [`Ticket`].
pub struct Promise<T>(oneshot::Sender<Result<T>>);

impl<T> Promise<T> {
    pub fn resolve(self, result: Result<T>) {
        // The caller is free to drop its ticket.
        let _ = self.0.send(result);
    }
}

impl<T> Ticket<T> {
    fn new(timers: &Arc<Timers>, source: Source<T>, on_timeout: fn(Cause) -> Error) -> Self {
        Self {
            source,
            on_timeout,
            timers: timers.clone(),
            issued: None,
            deadline: Duration::MAX,
            timer: None,
        }
    }

    pub(crate) fn promised(timers: &Arc<Timers>) -> (Promise<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (
            Promise(sender),
            Self::new(timers, Source::Promised(receiver), Error::Unconfirmed)
                .timeout(DEFAULT_TIMEOUT),
        )
    }

    pub(crate) fn ready(timers: &Arc<Timers>, result: Result<T>) -> Self {
        let (promise, ticket) = Self::promised(timers);
        promise.resolve(result);
        ticket
    }

    /// `future` must only wait, since the ticket may never be polled.
    pub(crate) fn awaiting(
        timers: &Arc<Timers>,
        on_timeout: fn(Cause) -> Error,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        Self::untimed(timers, on_timeout, future).timeout(DEFAULT_TIMEOUT)
    }

    /// The same, for a `future` that has a deadline of its own.
    pub(crate) fn untimed(
        timers: &Arc<Timers>,
        on_timeout: fn(Cause) -> Error,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        Self::new(timers, Source::Awaited(Box::pin(future)), on_timeout)
    }

    /// Gives up with [`Cause::TimedOut`] this long after the ticket was issued. For
    /// `send` and `append_at` the time counts from this call. `Duration::MAX` waits for good.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        let issued = self.issued.get_or_insert_with(|| self.timers.now());
        self.deadline = issued.saturating_add(timeout);
        self
    }

    /// Blocks this thread until the ticket resolves.
    pub fn blocking(mut self) -> Result<T> {
        thread_local! {
            static UNPARK: Waker = Arc::new(Unpark(thread::current())).into();
        }
        UNPARK.with(|waker| {
            loop {
                match self.check(&mut Context::from_waker(waker)) {
                    Ok(result) => return result,
                    Err(left) => self.timers.block(|| thread::park_timeout(left)),
                }
            }
        })
    }

    /// The result, if there is one yet. It is given once.
    pub fn try_take(&mut self) -> Option<Result<T>> {
        if matches!(self.source, Source::Taken) {
            return None;
        }
        self.check(&mut Context::from_waker(Waker::noop())).ok()
    }

    /// The result, or else the time left.
    fn check(&mut self, context: &mut Context<'_>) -> Result<Result<T>, Duration> {
        let abandoned = || Err(Error::Unconfirmed(Cause::Closed));
        let polled = match &mut self.source {
            Source::Promised(receiver) => Pin::new(receiver)
                .poll(context)
                .map(|sent| sent.unwrap_or_else(|_| abandoned())),
            Source::Awaited(future) => future.as_mut().poll(context),
            Source::Taken => Poll::Ready(abandoned()),
        };
        let result = match polled {
            Poll::Ready(result) => result,
            Poll::Pending if self.deadline == Duration::MAX => return Err(Duration::MAX),
            Poll::Pending => match self.deadline.saturating_sub(self.timers.now()) {
                Duration::ZERO => Err((self.on_timeout)(Cause::TimedOut)),
                left => return Err(left),
            },
        };
        self.source = Source::Taken;
        Ok(result)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if let Ok(result) = self.check(context) {
            return Poll::Ready(result);
        }
        if self.deadline < Duration::MAX {
            let timer = self
                .timers
                .set(self.deadline, context.waker().clone(), self.timer);
            self.timer = Some(timer);
        }
        Poll::Pending
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            self.timers.cancel(timer);
        }
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
