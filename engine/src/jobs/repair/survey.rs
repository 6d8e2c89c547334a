//! Finds which batches of a damaged segment are bad.

use std::collections::VecDeque;
use std::sync::Arc;

use super::draft_path;
use crate::error::{Error, Result};
use crate::format::batch::BatchHeader;
use crate::fs::{Access, File, if_present};
use crate::ids::Offset;
use crate::log::meta::{Extent, LogMeta, LogOffsets, Walker};
use crate::log::segment::{Scanner, Source, header_within};
use crate::log::{Hole, Holes};
use crate::task::yield_now;
use crate::volume::Partition;

/// How much is read between two chances for other work.
const STEP_BYTES: u32 = 1 << 20;

/// Notes the holes in the segment that has the log's damage, or forgets the damage if there are
/// none. Fails with that damage if no batches could repair it.
pub(crate) async fn survey(log: Arc<Partition>) -> Result<()> {
    if let Err(error) = log.flush().await {
        log.state().check_online().err().ok_or(error)?;
    }
    let (meta, health) = {
        let state = log.state();
        (state.snapshot(), state.health())
    };
    let Some(damage) = health.damage else {
        return Ok(());
    };
    let is_damaged = |extent: &Extent| {
        log.dir().log_path(extent.base) == damage.path && damage.position < extent.len.into()
    };
    let found = meta.extents().find(is_damaged);
    let is_settled = meta.quarantine.is_none() && !log.state().is_changing_files();
    let Some(extent) = found.filter(|_| is_settled) else {
        return Err(damage.into());
    };
    if health.offline.is_some() && !has_whole_active_segment(&log, &meta)? {
        return Err(damage.into());
    }
    log.disk().remove_file(&draft_path(&log, extent.base))?;

    let (own, offsets) = (Arc::clone(&log), meta.offsets.clone());
    let find = async move {
        // The scrub finds what is bad on the device, and a reader what is bad in the page cache.
        match find_holes(&own, extent, &offsets, Access::Device).await? {
            none if none.is_empty() => find_holes(&own, extent, &offsets, Access::Read).await,
            holes => Ok(holes),
        }
    };
    let holes = log.volume().executors().bulk().spawn(find).await?;
    if (holes.iter()).any(|hole| hole.bytes.is_empty() || hole.offsets.is_empty()) {
        return Err(damage.into());
    }
    match Holes::new(&meta, extent.base, holes) {
        Some(holes) => log.update(|state| state.edit_damage().set_holes(Some(holes))),
        None if log.update(|state| state.edit_damage().dismiss()) => {
            tracing::warn!(%damage, "a second look has found no damage");
        }
        None => return Err(damage.into()),
    }
    Ok(())
}

/// An offline log may have acknowledged more than its recovery point shows. If its last segment is
/// short, filling that up to the recovery point would hide the loss of the rest.
fn has_whole_active_segment(log: &Partition, meta: &LogMeta) -> Result<bool> {
    let path = log.dir().log_path(meta.active.base);
    match if_present(log.dir().open(&path, Access::Read))? {
        Some(file) => Ok(file.len()? >= meta.active.len.into()),
        None => Ok(false),
    }
}

async fn find_holes(
    log: &Partition,
    extent: Extent,
    offsets: &LogOffsets,
    access: Access,
) -> Result<VecDeque<Hole>> {
    let (mut position, mut end) = (0, extent.base);
    let Some(file) = if_present(log.dir().open(&log.dir().log_path(extent.base), access))? else {
        return Ok([Hole {
            bytes: position..extent.len,
            offsets: offsets.skip_gap(end)..extent.end,
        }]
        .into());
    };
    let segment = Surveyed {
        log,
        file,
        extent,
        offsets,
    };
    let mut holes = VecDeque::new();
    loop {
        (position, end) = segment.pass_sound(position, end).await?;
        let first = offsets.skip_gap(end);
        if position == extent.len && first >= extent.end {
            return Ok(holes);
        }
        let next = segment.next_sound(position, first).await?;
        let (next_position, next_base) = next.unwrap_or((extent.len, extent.end));
        holes.push_back(Hole {
            bytes: position..next_position,
            offsets: first..next_base,
        });
        if next.is_none() {
            return Ok(holes);
        }
        (position, end) = (next_position, next_base);
    }
}

struct Surveyed<'a> {
    log: &'a Partition,
    file: File,
    extent: Extent,
    offsets: &'a LogOffsets,
}

impl Surveyed<'_> {
    /// Goes from the batch at `position`, which follows the offset `end`, to the first bad one.
    async fn pass_sound(&self, position: u32, end: Offset) -> Result<(u32, Offset)> {
        let mut walker = Walker::at(self.extent, position, end);
        let (mut scanner, mut rested_at) = (self.scanner(position, STEP_BYTES), position);
        while let Some(header) = if_sound(walker.scan(&mut scanner, self.offsets))? {
            scanner.skip(&header);
            if walker.position() - rested_at >= STEP_BYTES {
                rested_at = walker.position();
                self.rest().await?;
            }
        }
        Ok((walker.position(), walker.end()))
    }

    /// The position and base offset of the first sound batch after the bad one at `bad`, whose
    /// base should have been `base`.
    ///
    /// It can be wrong, as no CRC covers a base offset, and a record may hold a batch of its own.
    /// That is safe: no replica's batches will then fit the hole.
    async fn next_sound(&self, bad: u32, base: Offset) -> Result<Option<(u32, Offset)>> {
        let sound_at = |position| {
            let mut scanner = self.scanner(position, 0);
            let found = if_sound(scanner.header())?.map(|header| header.base_offset());
            let Some(found) = found.filter(|&found| self.may_follow(base, found)) else {
                return Ok::<_, Error>(None);
            };
            let checked = Walker::at(self.extent, position, found).scan(&mut scanner, self.offsets);
            Ok(if_sound(checked)?.map(|_| (position, found)))
        };
        // Mostly the bad batch still knows its own length.
        if let Ok(Some(header)) = self.scanner(bad, 0).header()
            && let Some(found) = sound_at(bad + header.size() as u32)?
        {
            return Ok(Some(found));
        }
        let len = self.file.len()?.min(self.extent.len.into()) as u32;
        for start in (bad + 1..len).step_by(STEP_BYTES as usize) {
            let end = len.min(start + STEP_BYTES + BatchHeader::LEN as u32 - 1);
            let bytes = self.file.read_or_zeros(start.into()..end.into())?;
            for (position, window) in (start..).zip(bytes.windows(BatchHeader::LEN)) {
                if let Ok(header) = header_within(window, len - position)
                    && self.may_follow(base, header.base_offset())
                    && let Some(found) = sound_at(position)?
                {
                    return Ok(Some(found));
                }
            }
            self.rest().await?;
        }
        Ok(None)
    }

    fn may_follow(&self, base: Offset, next: Offset) -> bool {
        base < next && next < self.extent.end && self.offsets.skip_gap(next) == next
    }

    fn scanner(&self, position: u32, read_ahead: u32) -> Scanner {
        let source = Source::Copied(self.file.clone());
        Scanner::new(source, position..self.extent.len, read_ahead)
    }

    async fn rest(&self) -> Result<()> {
        yield_now().await;
        self.log.volume().check_open()
    }
}

/// Takes a bad batch for none.
fn if_sound(header: Result<Option<BatchHeader>>) -> Result<Option<BatchHeader>> {
    match header {
        Err(Error::Damaged(_)) => Ok(None),
        header => header,
    }
}
