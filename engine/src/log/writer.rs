//! The right to append to a log, and to write its files.

use parking_lot::{Mutex, MutexGuard};

use super::pager::Pager;

/// The state of the active segment's file.
#[derive(Default)]
pub(crate) struct Writer {
    /// Space is reserved below this.
    pub reserved: u32,
}

/// An appender that writes to the segment lets go of the writer first, so that the other appenders
/// need not sleep behind its system calls. It holds the pager instead.
#[derive(Default)]
pub(crate) struct WriterLock {
    writer: Mutex<Writer>,
    /// Taken only by a holder of `writer`.
    pager: Mutex<Pager>,
}

impl WriterLock {
    /// Keeps out appends, and waits for any write to the files to end.
    pub fn lock(&self) -> MutexGuard<'_, Writer> {
        let writer = self.writer.lock();
        drop(self.pager.lock());
        writer
    }

    /// Keeps out other appends. Earlier ones may still be writing.
    pub(super) fn lock_to_append(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock()
    }

    pub(super) fn pager(&self, _held: &Writer) -> MutexGuard<'_, Pager> {
        self.pager.lock()
    }

    pub(super) fn try_pager(&self, _held: &Writer) -> Option<MutexGuard<'_, Pager>> {
        self.pager.try_lock()
    }
}
