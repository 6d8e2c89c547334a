//! Keeps work that blocks, or computes for long, off the threads that serve connections.

use std::panic::resume_unwind;
use std::sync::Arc;

use tokio::sync::Semaphore;

/// Runs a few jobs at a time, each on a thread, in the order that they came.
#[derive(Clone)]
pub struct BlockingPool(Arc<Semaphore>);

impl BlockingPool {
    pub fn new(width: usize) -> Self {
        Self(Arc::new(Semaphore::new(width)))
    }

    /// Dropping the future cancels a job that has not begun.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.0.clone().acquire_owned().await;
        let thread = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            job()
        });
        match thread.await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
