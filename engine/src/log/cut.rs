//! Works out what a cut leaves of a log's record. Nothing here changes a file.

use std::ops::Range;
use std::sync::Arc;

use super::core::LogCore;
use super::search::Search;
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::record::Batches;
use crate::segment::Peak;
use crate::state::{LogRecord, Point};

impl LogCore {
    /// The record of this log without the batch that holds `offset` and all after it.
    /// A filler keeps its part below `offset`.
    /// Everything has been written out, and no append is under way.
    pub fn record_cut_at(self: &Arc<Self>, shared: &Shared, offset: Offset) -> Result<LogRecord> {
        let state = self.state();
        let mut record = state.record.clone();
        let target = record.outline.skip_gap(offset.max(record.outline.start));
        if target >= record.outline.end {
            record.cut(target, record.active.base, record.active.len);
            return Ok(record);
        }
        let search = Search::new(&state, target);
        drop(state);
        let found = self
            .seek(shared, &search, 0)
            .and_then(|(mut scanner, header)| {
                // The index vouches for where a batch ends, and only its CRC for where it starts.
                scanner
                    .verify(&header)
                    .map(|()| (header, scanner.position()))
            });
        let (header, position) = found.inspect_err(|error| self.note_damage(shared, error))?;

        // The search may have rebuilt the index.
        record = self.state().record.clone();
        let clips = header.is_filler() && header.base_offset().max(record.outline.start) < target;
        if clips {
            record.rewind(Point {
                offset: target,
                epoch: header.epoch(),
                segment: search.segment.base,
                position,
            });
        } else {
            record.cut(header.base_offset(), search.segment.base, position);
        }
        self.cut_peaks(shared, &mut record)?;
        let active = &mut record.active;
        let file = shared.files.index(
            self.segment(search.generation, active.base),
            active.index.stored(),
        );
        active.index.cut(&file?.unwrap_or_default(), active.len);
        if clips {
            active.push(target, header.size(), None, &record.config);
            record.compacted.cut(target);
            record.compacted.cut_in_filler = Some(target);
        }
        Ok(record)
    }

    /// Takes the dropped batches out of the time index and the peak of `cut`, which is this
    /// log's record with a lower end.
    fn cut_peaks(self: &Arc<Self>, shared: &Shared, cut: &mut LogRecord) -> Result<()> {
        let (active, end) = (&mut cut.active, cut.outline.end);
        let Some(dropped) = active.peak.filter(|peak| peak.end > end) else {
            return Ok(());
        };
        let segment = self.segment(cut.generation, active.base);
        let file = shared
            .files
            .time_index(segment, active.time_index.stored())?;
        let last = (active.time_index).cut(&file.unwrap_or_default(), active.base, end);
        let rest = last.map_or(active.base, |last| last.end)..end;
        active.peak = match self.raise_peak(shared, last, rest) {
            // A cut must work beside damage. With too high a peak, a search meets that damage.
            Err(Error::Damaged(_)) => Some(Peak { end, ..dropped }),
            peak => peak?,
        };
        Ok(())
    }

    /// What `peak` is after the batches of `offsets`, which lie in one segment.
    fn raise_peak(
        self: &Arc<Self>,
        shared: &Shared,
        mut peak: Option<Peak>,
        mut offsets: Range<Offset>,
    ) -> Result<Option<Peak>> {
        while let Some((bytes, next)) = self.read_synced(shared, offsets.clone())? {
            for batch in Batches::new(bytes) {
                let header = *batch?.header();
                peak = Peak::after(peak, header.end_offset(), header.newest_timestamp());
            }
            offsets.start = next;
        }
        Ok(peak)
    }
}
