//! A running log: what it holds in memory, appending to it, and reading from it.

mod aborts;
mod agenda;
mod append;
mod budget;
mod by_time;
mod core;
mod isolation;
mod orders;
mod peaks;
mod producers;
mod reach;
mod read;
mod readers;
mod records;
mod roll;
mod shared;
mod shedding;
mod state;
mod tail;
mod timestamps;
mod write_out;

pub(crate) use self::core::{LogCore, Rouse, Writer};
pub(crate) use agenda::{Edit, Request};
pub(crate) use by_time::TimeSearch;
pub use by_time::TimedOffset;
pub use isolation::Isolation;
pub(crate) use orders::Order;
pub(crate) use reach::Visibility;
pub(crate) use readers::Reader;
pub use records::Records;
pub(crate) use shared::Shared;
pub use shedding::Shedding;
pub(crate) use state::LogState;
pub use state::{Appended, Bounds, Health};
pub(crate) use tail::runs;
