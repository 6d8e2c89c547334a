//! A file's bytes, in pages that copies share until one of them writes.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use crate::fs::BLOCK;

type Page = [u8; BLOCK];

static ZEROS: Page = [0; BLOCK];

/// Missing pages, and all bytes past the length, are zeros.
#[derive(Clone, Default)]
pub(super) struct Pages {
    pages: Arc<Vec<Option<Arc<Page>>>>,
    len: usize,
}

/// Splits `range` into the pages that it touches, each with its share of the range.
pub(super) fn spans(range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut position = range.start;
    iter::from_fn(move || {
        (position < range.end).then(|| {
            let (index, start) = (position / BLOCK, position % BLOCK);
            let end = BLOCK.min(range.end - index * BLOCK);
            position += end - start;
            (index, start..end)
        })
    })
}

impl Pages {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn page(&self, index: usize) -> &Page {
        self.pages
            .get(index)
            .and_then(Option::as_deref)
            .unwrap_or(&ZEROS)
    }

    /// For changes past the length, [`set_len`](Self::set_len) must follow.
    pub fn page_mut(&mut self, index: usize) -> &mut Page {
        Arc::make_mut(self.slot(index).get_or_insert_with(|| Arc::new(ZEROS)))
    }

    fn slot(&mut self, index: usize) -> &mut Option<Arc<Page>> {
        let pages = Arc::make_mut(&mut self.pages);
        if pages.len() <= index {
            pages.resize(index + 1, None);
        }
        &mut pages[index]
    }

    /// Takes over a page of `other` without copying it.
    pub fn share(&mut self, other: &Self, index: usize) {
        *self.slot(index) = other.pages.get(index).cloned().flatten();
    }

    /// The pages that are not holes.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        (0..self.pages.len()).filter(|&index| self.pages[index].is_some())
    }

    pub fn slices(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        spans(range).map(|(index, span)| &self.page(index)[span])
    }

    pub fn to_vec(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        self.read(&mut bytes, range.start);
        bytes
    }

    pub fn read(&self, buffer: &mut [u8], position: usize) {
        let mut done = 0;
        for slice in self.slices(position..position + buffer.len()) {
            buffer[done..][..slice.len()].copy_from_slice(slice);
            done += slice.len();
        }
    }

    pub fn write(&mut self, bytes: &[u8], position: usize) {
        let mut done = 0;
        for (index, span) in spans(position..position + bytes.len()) {
            let piece = &bytes[done..][..span.len()];
            self.page_mut(index)[span].copy_from_slice(piece);
            done += piece.len();
            self.len = self.len.max(position + done);
        }
    }

    pub fn set_len(&mut self, len: usize) {
        let (index, tail) = (len / BLOCK, len % BLOCK);
        if self.pages.len() > len.div_ceil(BLOCK) {
            Arc::make_mut(&mut self.pages).truncate(len.div_ceil(BLOCK));
        }
        if self.page(index)[tail..] != ZEROS[tail..] {
            self.page_mut(index)[tail..].fill(0);
        }
        self.len = len;
    }
}
