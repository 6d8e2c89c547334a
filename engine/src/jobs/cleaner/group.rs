//! Adjoining segments on their way to becoming one.

use super::files::{Files, Setback};
use super::output::Output;
use super::plan::Piece;
use super::record_filter::{RecordFilter, Tally, Verdict};
use crate::error::Result;
use crate::format::batch::StoredBatch;
use crate::fs::{BLOCK, File};
use crate::ids::Offset;
use crate::log::meta::Replacement;

pub(super) struct Group {
    /// There is at least one.
    pieces: Vec<Piece>,
    output: Output,
    /// A lone segment is first sifted without one, as it may need no change.
    draft: Option<File>,
    has_changed: bool,
    pub tally: Tally,
}

impl Group {
    pub fn new(pieces: &[Piece], output: Output, draft: Option<File>, tally: Tally) -> Self {
        Self {
            pieces: pieces.to_vec(),
            output,
            draft,
            has_changed: false,
            tally,
        }
    }

    pub fn len(&self) -> usize {
        self.pieces.len()
    }

    pub fn end(&self) -> Offset {
        self.pieces[self.len() - 1].extent.end
    }

    /// Whether it has to be sifted again, this time into a draft.
    pub fn lacks_draft(&self) -> bool {
        self.has_changed && self.draft.is_none()
    }

    pub fn sift(&mut self, filter: &RecordFilter, batch: &StoredBatch) -> Result<()> {
        if let Some(abort) = filter.lasting_abort(batch.header(), &self.tally) {
            self.output.note_abort(abort);
        }
        let verdict = filter.judge(batch, &mut self.tally)?;
        self.has_changed |= !matches!(verdict, Verdict::Keep) && !batch.header().is_filler();
        match verdict {
            Verdict::Keep => self.output.push(batch),
            Verdict::Replace(batch) => self.output.push(&batch),
            Verdict::Drop => self.output.push_dropped(batch.header()),
        }
    }

    /// Follows the last batch.
    pub fn pad(&mut self) -> Result<()> {
        self.output.pad_to(self.end())?;
        // Fillers have been joined, or gaps filled.
        self.has_changed |= self.output.len() != self.pieces[0].extent.len;
        self.write_out()
    }

    pub fn write_out(&mut self) -> Result<()> {
        let (bytes, position) = self.output.take_bytes();
        if let Some(draft) = self.draft.as_ref().filter(|_| !bytes.is_empty()) {
            draft.write(&bytes, position)?;
            // Little by little, or the last sync would hold the device against those of appends.
            let page = |position: u64| position - position % BLOCK as u64;
            let pages = page(position)..page(position + bytes.len() as u64);
            if !pages.is_empty() {
                draft.start_writeback(pages);
            }
        }
        Ok(())
    }

    /// Makes the new segment's files durable, if it has any. Its aborted transactions go into
    /// the state, and from there to their file with the next checkpoint.
    pub fn seal(&mut self, files: &Files) -> Result<Option<Replacement>, Setback> {
        let Some(draft) = self.draft.take() else {
            return Ok(None);
        };
        let mut replacement = self.output.replacement();
        let (segment, pieces) = (&mut replacement.segment, self.pieces.iter());
        segment.first_written = pieces.clone().filter_map(|old| old.first_written).min();
        segment.last_written = pieces.filter_map(|old| old.last_written).max();
        files.finish_draft(draft, segment)?;
        Ok(Some(replacement))
    }
}
