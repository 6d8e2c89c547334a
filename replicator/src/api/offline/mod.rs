//! Work on a metadata store while its nodes are stopped: moving it, rebuilding it, and reading it.

mod closed;
mod moving;
mod rebuild;
mod recovered;
mod replicas;
#[cfg(test)]
mod tests;

pub use rebuild::Rebuild;
pub use recovered::RecoveredPartition;
pub use replicas::Replicas;

use crate::store::StoreError;

type Result<T> = std::result::Result<T, StoreError>;

fn refused(reason: impl Into<String>) -> StoreError {
    StoreError::Refused(reason.into())
}
