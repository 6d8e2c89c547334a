//! Has a partition's leader do something, whichever node that is.
//!
//! [`ask`] finds the leader and tries again through failovers. [`perform`] is what the leader does,
//! for its own node and, through [`serve`], for the others.

mod perform;
mod route;
mod server;

pub(super) use self::perform::{confirm_leadership, fetch};
pub(super) use self::route::{Backoff, ask, deadline};
pub(super) use self::server::serve;

const SERVICE: &str = "strandline.leader";
