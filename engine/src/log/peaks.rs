//! Works a segment's time index and greatest timestamp out again from its batches. A timestamp
//! counts only once the CRC has vouched for it.

use std::ops::Range;
use std::sync::Arc;

use super::core::LogCore;
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::record::Batches;
use crate::segment::{Peak, Scanner, TimeIndex};
use crate::state::{Audit, Depth, LogRecord};

impl LogCore {
    /// Indexes the segment afresh, for the next checkpoint to store. The caller keeps the files
    /// in place.
    pub(super) fn rebuild_time_index(
        self: &Arc<Self>,
        shared: &Shared,
        base: Offset,
    ) -> Result<TimeIndex> {
        tracing::warn!(log = %self.name, segment = %base, "rebuilding a bad time index");
        let state = self.state();
        let record = &state.record;
        let extent = state.written_extent(record.segment_of(base));
        let (generation, outline, config) =
            (record.generation, record.outline.clone(), record.config);
        drop(state);

        let source = shared
            .files
            .source(self.segment(generation, base), extent.len)?;
        let scanner = Scanner::new(source, 0..extent.len, 1 << 20);
        let audit = Audit::of(scanner, extent, &outline, &config, Depth::EveryByte)?;
        if let Some(damage) = audit.damage {
            self.note_damage(shared, &damage.into());
        }
        let rebuilt = audit.sound.time_index;
        let _writer = self.writer.lock();
        self.change(shared, |state| {
            if let Some(segment) = state.record.segment_mut(base) {
                segment.time_index.replace_stored(rebuilt.clone(), base);
            }
            state.changed = true;
        });
        Ok(rebuilt)
    }

    /// Takes the dropped batches out of the time index and the peak of `cut`, which is this
    /// log's record with a lower end.
    pub(super) fn cut_peaks(self: &Arc<Self>, shared: &Shared, cut: &mut LogRecord) -> Result<()> {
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
