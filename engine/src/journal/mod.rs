//! One preformatted, recycled file that makes the small appends of all logs durable at once.
//!
//! It is an endless sequence of numbered sectors, wrapped around the file. A *round* is a run of
//! whole blocks written together, and its sectors carry a stream of entries.

mod entry;
mod reader;
mod saved;
mod sector;
mod writer;

pub(crate) use entry::{ENTRY_HEADER_BYTES, Entry, Place};
pub(crate) use reader::{Contents, read};
pub(crate) use saved::{SAVED_PREFIX, load_saved, save, saved_path};
pub(crate) use sector::{JOURNAL_FILE, Ring};
pub(crate) use writer::{Writer, format};
