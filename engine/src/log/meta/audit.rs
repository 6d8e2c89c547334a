//! Walks one segment from its start, checking each batch against the log's outline.

use super::outline::Outline;
use crate::config::LogConfig;
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::batch::BatchHeader;
use crate::ids::Offset;
use crate::log::segment::{Scanner, Segment};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Only what it takes to step from batch to batch.
    Headers,
    EveryByte,
}

/// The bytes and offsets that the manifest gives to one segment.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub base: Offset,
    pub len: u32,
    pub end: Offset,
    /// Whether a cut under way has yet to shorten the filler that it ends in.
    pub may_overhang: bool,
}

impl Extent {
    /// Checks the batch that starts `bytes`, once [`Outline::check_stored`] has found it in its
    /// place. The CRC comes first, as the other checks go by the end that it vouches for.
    #[inline]
    pub fn check_batch(
        self,
        header: &BatchHeader,
        bytes: &[u8],
        outline: &Outline,
    ) -> Result<(), Flaw> {
        header.verify(bytes).map_err(Flaw::Batch)?;
        outline.check_epoch(header)?;
        self.check_end(header, outline)
    }

    /// Whether a batch stops short of the next gap and of the segment's end.
    fn check_end(self, header: &BatchHeader, outline: &Outline) -> Result<(), Flaw> {
        let gap = outline.next_gap(header.base_offset());
        let end = gap.map_or(self.end, |gap| gap.min(self.end));
        let found = header.end_offset();
        let overhangs = self.may_overhang && header.is_filler() && end == self.end;
        if found > end && !overhangs {
            return Err(Flaw::Overrun { end, found });
        }
        Ok(())
    }
}

/// How much of a segment is sound.
pub(crate) struct Audit {
    /// The sound part, with an index built afresh.
    pub sound: Segment,
    /// The offset of the first batch after the sound part.
    pub next_base: Offset,
    /// What ended the walk early.
    pub damage: Option<Damage>,
}

impl Audit {
    /// Audits a segment, which should fill `extent` exactly.
    pub fn of(
        mut scanner: Scanner,
        extent: Extent,
        outline: &Outline,
        config: &LogConfig,
        depth: Depth,
    ) -> Result<Self> {
        let (mut sound, mut end) = (Segment::empty(extent.base), extent.base);
        let mut walk = || {
            while sound.len < extent.len || outline.skip_gap(end) < extent.end {
                let header = scanner
                    .header()?
                    .ok_or_else(|| scanner.damage(Flaw::Missing))?;
                outline
                    .check_stored(&header, end)
                    .map_err(|flaw| scanner.damage(flaw))?;
                let checked = match depth {
                    Depth::Headers => extent.check_end(&header, outline),
                    Depth::EveryByte => {
                        extent.check_batch(&header, scanner.ahead(header.size())?, outline)
                    }
                };
                checked.map_err(|flaw| scanner.damage(flaw))?;
                scanner.skip(&header);
                sound.push_stored(&header, config);
                end = header.end_offset();
            }
            Ok(())
        };
        let damage = Error::damage_in(walk())?;
        Ok(Self {
            sound,
            next_base: outline.skip_gap(end),
            damage,
        })
    }
}
