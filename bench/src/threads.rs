//! The outcomes of the benchmarks' threads.

use anyhow::{Result, anyhow};

/// A panic becomes an error, so that servers are stopped and files removed as after any other.
pub fn joined<T>(outcome: std::thread::Result<Result<T>>) -> Result<T> {
    outcome.map_err(|_| anyhow!("a thread panicked"))?
}
