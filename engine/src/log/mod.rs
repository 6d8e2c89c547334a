//! A running log: what it holds in memory, appending to it, and reading from it.

mod agenda;
mod append;
mod budget;
mod core;
mod isolation;
mod read;
mod readers;
mod shared;
mod state;
mod tail;
mod write_out;

pub(crate) use self::core::{LogCore, Rouse, Writer};
pub(crate) use agenda::{Edit, Request};
pub use isolation::Isolation;
pub use read::Records;
pub(crate) use read::Visibility;
pub(crate) use readers::Reader;
pub(crate) use shared::Shared;
pub use state::{Appended, Bounds, Health};
pub(crate) use tail::runs;
