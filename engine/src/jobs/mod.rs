//! Everything but appending and reading. Each job is one async function, to be read from top to
//! bottom. A log's jobs run one at a time, in the order asked, and no acknowledgement waits for one.

pub(crate) mod cleaner;
mod close;
mod create;
mod delete;
mod maintenance;
mod queue;
mod relocate;
mod reopen;
mod repair;
mod retention;
mod salvage;
pub(crate) mod scrub;
mod small;
mod truncate;

pub(crate) use close::close;
pub(crate) use create::create;
pub(crate) use delete::delete;
pub(crate) use maintenance::Maintenance;
pub(crate) use queue::{Appends, IfMoved, JobQueue};
pub(crate) use relocate::{relocate, suspend_if_arriving};
pub(crate) use reopen::reopen;
pub(crate) use repair::{repair, survey};
pub(crate) use retention::delete_before;
pub(crate) use salvage::salvage;
pub(crate) use small::{edit_meta, flush, make_replica, probe, roll};
pub(crate) use truncate::{reset, truncate};
