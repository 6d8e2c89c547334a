//! What `serve`, `backup` and `restore` share: a backup's catalog, and the way to ask a running
//! node for one.

mod catalog;
mod socket;

pub use catalog::{Catalog, Topics, is_backup, read_topics};
pub use socket::{Client, Made, Request, listen};
