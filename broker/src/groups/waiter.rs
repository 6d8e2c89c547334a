//! An answer that comes later.

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

pub type Outcome<T> = Result<T, ResponseError>;

/// The coordinator's end. Dropping it answers `NOT_COORDINATOR`, so that a coordinator that steps
/// down has only to drop its state.
pub struct Waiter<T>(oneshot::Sender<Outcome<T>>);

/// The request's end.
pub struct Pending<T>(oneshot::Receiver<Outcome<T>>);

impl<T> Waiter<T> {
    pub fn new() -> (Self, Pending<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), Pending(receiver))
    }

    pub fn answer(self, outcome: Outcome<T>) {
        // The client may have gone.
        let _ = self.0.send(outcome);
    }
}

impl<T> Pending<T> {
    pub fn ready(value: T) -> Self {
        let (waiter, answer) = Waiter::new();
        waiter.answer(Ok(value));
        answer
    }

    pub async fn wait(self) -> Outcome<T> {
        self.0.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    #[cfg(test)]
    pub fn peek(&mut self) -> Option<Outcome<T>> {
        self.0.try_recv().ok()
    }
}
