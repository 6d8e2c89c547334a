//! The answer to work that has been accepted and is not done yet.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::cork;
use crate::error::{Error, Result};

/// Resolves when an operation is done. Await it on any runtime, or call
/// [`blocking`](Self::blocking). Dropping it cancels nothing.
#[must_use = "only the ticket says whether the operation succeeded"]
pub struct Ticket<T> {
    receiver: oneshot::Receiver<Result<T>>,
    is_taken: bool,
}

/// The engine's end of a [`Ticket`].
pub(crate) struct Promise<T> {
    sender: oneshot::Sender<Result<T>>,
}

pub(crate) fn pair<T>() -> (Promise<T>, Ticket<T>) {
    let (sender, receiver) = oneshot::channel();
    (
        Promise { sender },
        Ticket {
            receiver,
            is_taken: false,
        },
    )
}

impl<T> Promise<T> {
    pub fn is_awaited(&self) -> bool {
        !self.sender.is_closed()
    }

    pub fn resolve(self, result: Result<T>) {
        // The caller is free to drop its ticket.
        let _ = self.sender.send(result);
    }
}

fn abandoned<T>() -> Result<T> {
    Err(Error::Closed.unconfirmed())
}

impl<T> Ticket<T> {
    pub(crate) fn ready(result: Result<T>) -> Self {
        let (promise, ticket) = pair();
        promise.resolve(result);
        ticket
    }

    /// Blocks this thread until the operation is done.
    pub fn blocking(self) -> Result<T> {
        cork::lifted(|| pollster::block_on(self))
    }

    /// Blocks this thread for at most `timeout`. After `None`, it can be waited for again.
    pub fn blocking_for(&mut self, timeout: Duration) -> Option<Result<T>> {
        let began = Instant::now();
        let waker = Arc::new(Unpark(thread::current())).into();
        loop {
            if let Poll::Ready(result) = Pin::new(&mut *self).poll(&mut Context::from_waker(&waker))
            {
                return Some(result);
            }
            let left = timeout.checked_sub(began.elapsed())?;
            cork::lifted(|| thread::park_timeout(left));
        }
    }

    /// The result, if the operation is done. It is given once.
    pub fn try_take(&mut self) -> Option<Result<T>> {
        let result = match self.receiver.try_recv() {
            Ok(result) => Some(result),
            Err(oneshot::TryRecvError::Disconnected) if !self.is_taken => Some(abandoned()),
            Err(_) => None,
        };
        self.is_taken |= result.is_some();
        result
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
        let received = Pin::new(&mut self.receiver).poll(context);
        self.is_taken |= received.is_ready();
        received.map(|result| result.unwrap_or_else(|_| abandoned()))
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_that_was_taken_does_not_turn_into_a_failure() {
        let (mut taken, mut awaited) = (Ticket::ready(Ok(())), Ticket::ready(Ok(())));
        assert!(matches!(taken.try_take(), Some(Ok(()))));
        assert!(matches!(awaited.blocking_for(Duration::ZERO), Some(Ok(()))));
        assert!(taken.try_take().is_none() && awaited.try_take().is_none());
    }
}
