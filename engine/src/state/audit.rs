//! Walks one segment from its start, checking each batch against the log's outline.

use super::outline::Outline;
use crate::config::LogConfig;
use crate::error::{Damage, Error, Flaw, Result};
use crate::ids::Offset;
use crate::segment::{Scanner, Segment};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Only what it takes to step from batch to batch.
    Headers,
    EveryByte,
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
    /// Audits the segment named `base`, which should have `len` bytes.
    pub fn of(
        mut scanner: Scanner,
        (base, len): (Offset, u32),
        outline: &Outline,
        config: &LogConfig,
        depth: Depth,
    ) -> Result<Self> {
        let (mut sound, mut end) = (Segment::empty(base), base);
        let mut walk = || {
            while sound.len < len {
                let header = scanner
                    .header()?
                    .ok_or_else(|| scanner.damage(Flaw::Missing))?;
                outline
                    .check_stored(&header, end)
                    .map_err(|flaw| scanner.damage(flaw))?;
                if depth == Depth::EveryByte {
                    scanner.verify(&header)?;
                    outline
                        .check_epoch(&header)
                        .map_err(|flaw| scanner.damage(flaw))?;
                }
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
