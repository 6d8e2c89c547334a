//! Finds how much of one segment is sound, and indexes that afresh.

use super::offsets::LogOffsets;
use super::walker::{Depth, Extent, Walker};
use crate::config::LogConfig;
use crate::error::{Damage, Error, Result};
use crate::ids::Offset;
use crate::log::segment::{Scanner, Segment};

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
        offsets: &LogOffsets,
        config: &LogConfig,
        depth: Depth,
    ) -> Result<Self> {
        let (mut sound, mut walker) = (Segment::empty(extent.base), Walker::new(extent, depth));
        let mut walk = || {
            while let Some(header) = walker.scan(&mut scanner, offsets)? {
                scanner.skip(&header);
                sound.push_stored(&header, config);
            }
            Ok(())
        };
        let damage = Error::damage_in(walk())?;
        Ok(Self {
            sound,
            next_base: offsets.skip_gap(walker.end()),
            damage,
        })
    }
}
