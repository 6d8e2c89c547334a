//! The journal is an endless sequence of numbered sectors, wrapped around a preformatted file.
//! A *round* is a run of whole blocks written together, and its sectors carry a stream of entries.

mod entry;
mod sector;

pub(crate) use entry::{ENTRY_HEADER_BYTES, Entry, Place};
pub(crate) use sector::{
    BLOCK_SECTORS, HEADER_BYTES, JOURNAL_FILE, PAYLOAD_BYTES, ROUND_SECTORS_MAX, Ring, Stamp,
};
