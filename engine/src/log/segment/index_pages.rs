//! An offset index that has been checked, and is searched a page at a time.
//!
//! A view of the whole file could lose any page to eviction, and to fault it all in for each read
//! would cost more than the read. So memory says which page to fetch.

use std::ops::Range;

use bytes::Bytes;

use super::index::{ENTRY_BYTES, Index, IndexEntry};
use super::source::Source;
use crate::error::Result;
use crate::fs::BLOCK;

pub(super) enum IndexPages {
    /// The whole of a file of one page.
    One(Vec<u8>),
    Many {
        /// The first entry of each page.
        firsts: Vec<u8>,
        len: u64,
        /// `None` where plain reads serve.
        mapped: Option<Source>,
    },
}

impl IndexPages {
    pub fn new(file: Vec<u8>, map: impl FnOnce() -> Option<Source>) -> Self {
        if file.len() <= BLOCK {
            return Self::One(file);
        }
        let firsts = file
            .chunks(BLOCK)
            .flat_map(|page| page.iter().take(ENTRY_BYTES));
        Self::Many {
            firsts: firsts.copied().collect(),
            len: file.len() as u64,
            mapped: map(),
        }
    }

    /// The last entry at or below `offset`. `read` serves if the file is not mapped.
    pub fn seek(
        &self,
        offset: u64,
        read: impl FnOnce(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Option<IndexEntry>> {
        let (firsts, len, mapped) = match self {
            Self::One(file) => return Ok(Index::seek(file, offset)),
            Self::Many {
                firsts,
                len,
                mapped,
            } => (firsts, *len, mapped),
        };
        let Some(number) = Index::count_up_to(firsts, offset).checked_sub(1) else {
            return Ok(None);
        };
        let start = (number * BLOCK) as u64;
        let range = start..len.min(start + BLOCK as u64);
        let page = match mapped.clone() {
            Some(mut source) => source.fetch(range)?,
            None => Bytes::from(read(range)?),
        };
        Ok(Index::seek(&page, offset))
    }
}
