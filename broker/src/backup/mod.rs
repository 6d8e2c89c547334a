//! What `serve`, `backup` and `restore` share: a backup's catalog, and the way to ask a running
//! node for one.

mod catalog;
mod socket;

pub use catalog::{
    Access, Catalog, Saved, SavedTopic, Topics, is_backup, merge_topics, read_saved,
};
pub use socket::{Client, LeftOut, Made, Request, listen};
