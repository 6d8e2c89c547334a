//! The handles of a running log's segments, and its files with unsynced writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::ends::LogEnd;
use super::segment::{DirtyFile, LogDir, SegmentFiles};
use super::tail::Piece;
use crate::ids::Offset;

/// The next write of one segment.
pub(crate) struct SegmentWrite {
    pub files: Arc<SegmentFiles>,
    /// Its file, if that is held open already.
    pub dirty: Option<DirtyFile>,
    pub buffered: Piece,
    pub direct: Piece,
    pub end: LogEnd,
}

/// One segment's part in a sync.
pub(crate) struct SegmentSync {
    pub files: Arc<SegmentFiles>,
    pub dirty: Option<DirtyFile>,
    pub len: u32,
    /// If so, this is its last sync, and nothing may be left past `len`.
    pub is_sealed: bool,
}

pub(super) struct OpenSegments {
    dir: Arc<LogDir>,
    /// Each is made when it is first asked for.
    handles: RefCell<BTreeMap<Offset, Arc<SegmentFiles>>>,
    /// The segments whose files are being replaced.
    closed: Range<Offset>,
    /// Linux may forget a failed writeback once its file is closed, so these stay open until they
    /// are synced.
    dirty: Vec<(Offset, DirtyFile)>,
}

impl OpenSegments {
    pub fn new(dir: Arc<LogDir>) -> Self {
        Self {
            dir,
            handles: RefCell::default(),
            closed: Range::default(),
            dirty: Vec::new(),
        }
    }

    /// While its files are being replaced, a segment has only retired handles.
    pub fn get(&self, base: Offset) -> Arc<SegmentFiles> {
        let new = || SegmentFiles::new(&self.dir, base);
        if self.closed.contains(&base) {
            let files = new();
            files.retire();
            return files;
        }
        Arc::clone(self.handles.borrow_mut().entry(base).or_insert_with(new))
    }

    /// The caller drops the handles once the log's lock is released, as that closes files.
    pub fn retire(&mut self, bases: Range<Offset>) -> Vec<Arc<SegmentFiles>> {
        let retired = self.handles.get_mut().extract_if(bases, |_, _| true);
        let retired: Vec<_> = retired.map(|(_, files)| files).collect();
        retired.iter().for_each(|files| files.retire());
        retired
    }

    /// Like [`retire`](Self::retire), and gives out no new handle until [`reopen`](Self::reopen).
    pub fn close(&mut self, bases: Range<Offset>) -> Vec<Arc<SegmentFiles>> {
        self.closed = bases.clone();
        self.retire(bases)
    }

    pub fn reopen(&mut self) {
        self.closed = Range::default();
    }

    pub fn is_any_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    pub fn dirty(&self, base: Offset) -> Option<DirtyFile> {
        let found = self.dirty.iter().find(|(own, _)| *own == base);
        found.map(|(_, file)| file.clone())
    }

    pub fn note_dirty(&mut self, base: Offset, file: DirtyFile) {
        if self.dirty.iter().all(|(own, _)| *own != base) {
            self.dirty.push((base, file));
        }
    }

    /// Lets go of the files below `base`; with `None`, of all.
    pub fn note_clean(&mut self, below: Option<Offset>) {
        (self.dirty).retain(|(base, _)| below.is_some_and(|below| *base >= below));
    }
}
