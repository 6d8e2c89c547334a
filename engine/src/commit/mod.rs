//! Makes appends durable, and keeps the state up to date.
//!
//! Two workers do this, each a sequence of steps that a thread or a simulator drives. The
//! [`Committer`] writes journal rounds. [`Upkeep`] does everything that syncs a segment or writes
//! the state, so no two syncs of one file ever race for its error.

mod checkpoint;
mod create;
mod edit;
mod flush;
mod maintenance;
mod publish;
mod requests;
mod round;
mod salvage;
mod sequel;
mod side_files;
mod swap;
mod unlinking;
mod upkeep;

pub(crate) use round::Committer;
pub(crate) use upkeep::Upkeep;
