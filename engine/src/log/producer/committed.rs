//! What the manifest holds of a log's producers.

use std::sync::{Arc, Weak};

use super::history::{History, ProducerStatus};
use super::table::Table;
use crate::format::batch::BatchHeader;
use crate::format::schema;
use crate::ids::Offset;

/// The producers as of the high watermark or the mark, whichever is lower. So no ordinary cut
/// reaches it, and retention and compaction remove nothing that it lacks. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CommittedProducers {
    pub(super) table: Arc<Table>,
    /// No batch before this has a producer and is missing from the table. `None` says so of the
    /// whole log, which then need not be read.
    pub(super) resume_at: Option<Offset>,
}

/// Tells whether a table has changed, without keeping it alive or making a change copy it:
/// `Arc::make_mut` moves a table that only a `Weak` shares to another address.
#[derive(Default)]
pub(crate) struct TableVersion(Weak<Table>);

impl CommittedProducers {
    pub fn load(table: schema::Producers, resume_at: Option<Offset>) -> Self {
        let table = Arc::new(table.into());
        Self { table, resume_at }
    }

    /// The end of the last batch that the table has taken in.
    pub fn end(&self) -> Offset {
        self.table.end()
    }

    pub fn has_forgotten(&self) -> bool {
        self.table.has_forgotten()
    }

    pub fn resume_at(&self) -> Option<Offset> {
        self.resume_at
    }

    /// Its producers in order of their ids, unless the table is still that of `seen`, which is
    /// brought up to date.
    pub fn if_changed(
        &self,
        seen: &mut TableVersion,
    ) -> Option<impl Iterator<Item = (i64, &History)>> {
        let before = std::mem::replace(&mut seen.0, Arc::downgrade(&self.table));
        (!before.ptr_eq(&seen.0)).then(|| self.table.iter())
    }

    /// Where the oldest transaction starts that has no marker yet.
    pub fn oldest_open(&self) -> Option<Offset> {
        self.table.oldest_open()
    }

    pub fn statuses(&self) -> impl Iterator<Item = ProducerStatus> {
        self.table.iter().map(|(id, history)| history.status(id))
    }

    /// Notes a batch found at the log's end.
    pub fn pass(&mut self, header: &BatchHeader) {
        if header.producer_id().is_some() {
            self.resume_at.get_or_insert(header.base_offset());
        }
    }

    /// Has the log read again, on top of what is known from before its `start`.
    pub fn read_again(&mut self, start: Offset) {
        Arc::make_mut(&mut self.table).rewind(start);
        self.resume_at = Some(self.resume_at.map_or(start, |offset| offset.min(start)));
    }

    /// Follows a log that now reaches only from `start` to `end`. A table cannot be undone, so if
    /// it has passed `end`, the log is read again.
    pub fn rewind(&mut self, start: Offset, end: Offset) {
        if self.table.end() > end {
            self.read_again(start);
        }
        self.resume_at.take_if(|offset| *offset >= end);
    }

    pub fn is_sound(&self, log_end: Offset) -> bool {
        self.table.is_sound() && self.table.end() <= log_end && self.resume_at <= Some(log_end)
    }
}
