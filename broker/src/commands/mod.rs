//! The operator's commands. Each writes its result to the `out` that it is given, and all else to
//! stderr.

mod add_user;
mod backup;
mod consent;
mod dump;
mod inspection;
mod location;
mod output;
mod remote;
mod repair;
mod restore;
mod stopped;
mod store;
mod verify;

pub use add_user::AddUser;
pub use backup::Backup;
pub use dump::Dump;
pub use remote::{Decommission, Describe, Elect, Rebalance, RestoreTopic};
pub use repair::Repair;
pub use restore::Restore;
pub use store::Store;
pub use verify::Verify;
