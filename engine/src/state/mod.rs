//! The checksummed state that safety rests on, kept in two copies.

mod aside;
mod audit;
mod changes;
mod compacted;
mod file;
mod outline;
mod record;
mod retention;
#[cfg(test)]
mod tests;

pub(crate) use aside::ASIDE_AGE_MAX;
pub(crate) use audit::{Audit, Depth, Extent};
pub(crate) use changes::State;
pub(crate) use compacted::{Progress, Replacement, Swapping};
pub(crate) use file::{Found, STATE_FILES, StateFile};
pub(crate) use outline::Outline;
pub use record::Loss;
pub(crate) use record::{EngineRecord, LogRecord, Ownership, Point, Quarantine};
