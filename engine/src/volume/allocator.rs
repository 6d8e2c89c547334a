//! Makes a log's segment files, and reserves their space.

use std::path::PathBuf;
use std::sync::Arc;

use super::partition::Partition;
use crate::error::{Error, Result};
use crate::fs::{Access, File};
use crate::log::segment::spare_path;
use crate::log::{Ahead, LogState, Reservation};

/// Its methods take the log that it belongs to.
#[derive(Default)]
pub(crate) struct Allocator {
    /// An empty file that is to be the next segment, and how much is reserved in it.
    spare: Option<(PathBuf, u32)>,
    /// Whether the active segment may have space or padding past its end.
    has_reserved: bool,
}

impl Allocator {
    /// For an append that is waiting.
    pub(super) fn reserve(&mut self, log: &Arc<Partition>, space: &Reservation) -> Result<()> {
        let end = match space.is_new {
            true => self.make_segment(log, space)?,
            false => {
                self.undo_roll(log);
                let files = log.state().segment_files(space.segment);
                self.has_reserved = true;
                reserve_in(&files.file(Access::Write)?, space)?
            }
        };
        log.update(|state| state.set_reserved(Some((space.segment, end))));
        Ok(())
    }

    /// Does what will soon be needed. A failure is left for the append that needs it to meet.
    pub(super) fn prepare(&mut self, log: &Arc<Partition>) {
        let state = log.state();
        let (ahead, base) = (state.space_ahead(), state.meta().active.base);
        let has_room = state.reserved().is_some() && ahead.is_none();
        drop(state);
        match ahead {
            Some(Ahead::Reserve(space)) => {
                let files = log.state().segment_files(space.segment);
                let range = space.needed.start.into()..space.wanted_end.into();
                if (files
                    .file(Access::Write)
                    .and_then(|file| file.reserve(range)))
                .is_ok()
                {
                    log.update(|state| state.set_reserved(Some((base, space.wanted_end))));
                }
            }
            Some(Ahead::NextSegment(bytes)) if self.spare.is_none() => {
                let path = spare_path(log.dir().path(), base);
                let file = log.disk().create_anew(&path);
                match file.and_then(|file| file.reserve(0..bytes.into())) {
                    Ok(()) => self.spare = Some((path, bytes)),
                    Err(_) => drop(log.disk().remove_file(&path)),
                }
            }
            // An append has been quicker.
            None if has_room => log.update(|state| state.set_reserved(state.reserved())),
            _ => {}
        }
    }

    /// Returns where its space ends.
    fn make_segment(&mut self, log: &Partition, space: &Reservation) -> Result<u32> {
        let path = log.dir().log_path(space.segment);
        let spare = self.spare.take().filter(|(spare, _)| {
            let renamed = log.disk().rename(spare, &path);
            (renamed.inspect_err(|_| drop(log.disk().remove_file(spare)))).is_ok()
        });
        self.has_reserved = true;
        let made = log.dir().open(&path, Access::Create).and_then(|file| {
            let ready = spare.map_or(0, |(_, bytes)| bytes);
            match ready >= space.needed.end {
                true => Ok(ready),
                false => reserve_in(&file, space),
            }
        });
        // If it stays, recovery passes over an empty file.
        made.inspect_err(|_| drop(log.disk().remove_file(&path)))
    }

    /// Removes a file that was made for a batch which the log has then refused.
    pub(super) fn undo_roll(&mut self, log: &Arc<Partition>) {
        let unused = log.update(|state| {
            // Space in an earlier segment is from before another appender's roll, and that file stays.
            let (base, _) = (state.reserved()).filter(|it| it.0 > state.meta().active.base)?;
            state.set_reserved(None);
            Some(base)
        });
        if let Some(base) = unused {
            let _ = log.disk().remove_file(&log.dir().log_path(base));
        }
    }

    /// Seals the active segment, unless it is empty. The next flush makes that durable.
    pub fn roll(&mut self, log: &Arc<Partition>) -> Result<()> {
        let end = log.update(|state| {
            // Appends now wait for the allocator, so the end stays where it is.
            state.set_reserved(None);
            state.check_online().map(|()| state.meta().end())
        })?;
        if end.position > 0 {
            let space = Reservation {
                segment: end.offset,
                is_new: true,
                needed: 0..0,
                wanted_end: 0,
            };
            self.roll_into(log, &space, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Makes the segment of `space` the active one, if `check` passes once its file is there.
    fn roll_into(
        &mut self,
        log: &Arc<Partition>,
        space: &Reservation,
        check: impl FnOnce(&LogState) -> Result<()>,
    ) -> Result<()> {
        let end = self.make_segment(log, space)?;
        // In one update, or an appender that found the space would roll as well.
        let rolled = log.update(|state| {
            check(state)?;
            state.roll();
            state.set_reserved((end > 0).then_some((space.segment, end)));
            Ok(())
        });
        rolled.inspect_err(|_| drop(log.disk().remove_file(&log.dir().log_path(space.segment))))
    }

    /// Makes the space for a batch of `size` bytes, and rolls if the active segment is too full for it.
    pub(super) fn reserve_for(&mut self, log: &Arc<Partition>, size: usize) -> Result<()> {
        let space = log.update(|state| {
            log.check_open(state)?;
            // A batch that will be refused must not cost a segment, or that much of the disk.
            let config = &state.meta().config;
            let is_taken = size <= config.max_batch_bytes.min(config.segment_bytes) as usize;
            let space = state.missing_space(size).filter(|_| is_taken);
            if space.as_ref().is_some_and(|space| space.is_new) {
                // The new file is named for the log's end, which must stay where it is.
                state.set_reserved(None);
            }
            Ok::<_, Error>(space)
        })?;
        match space {
            // A job that excludes appends may begin while the file is made.
            Some(space) if space.is_new => self.roll_into(log, &space, |it| log.check_open(it)),
            Some(space) => self.reserve(log, &space),
            None => Ok(()),
        }
    }

    /// Fails as an append of `size` bytes would for want of space, and appends nothing.
    pub fn probe(&mut self, log: &Arc<Partition>, size: usize) -> Result<()> {
        let space = log.update(|state| state.check_online().map(|()| state.missing_space(size)))?;
        match space {
            Some(space) if space.is_new => {
                self.make_segment(log, &space)?;
                log.disk().remove_file(&log.dir().log_path(space.segment))
            }
            Some(space) => self.reserve(log, &space),
            None => Ok(()),
        }
    }

    /// Ends the active segment's file with its last batch, and gives back all reserved space.
    /// The log is flushed, and takes no appends.
    pub fn release(&mut self, log: &Arc<Partition>) -> Result<()> {
        self.release_unless_within(log, 0)
    }

    /// The same, but space past the end of the file stays if it is no more than `kept_bytes`.
    pub(super) fn release_unless_within(
        &mut self,
        log: &Arc<Partition>,
        kept_bytes: u32,
    ) -> Result<()> {
        if let Some((spare, _)) = self.spare.take() {
            log.disk().remove_file(&spare)?;
        }
        let (reserved, end) = log.update(|state| {
            let reserved = state.reserved();
            state.set_reserved(None);
            (reserved, state.meta().end())
        });
        let is_little = reserved.is_some_and(|(segment, to)| {
            segment == end.segment && (1..=kept_bytes).contains(&to.saturating_sub(end.position))
        });
        if self.has_reserved {
            let files = log.state().segment_files(end.segment);
            let file = files.file(Access::Write)?;
            let is_padded = file.len()? > end.position.into();
            if is_little && !is_padded {
                return Ok(());
            }
            file.trim_padding(end.position.into())?;
            if is_padded {
                log.disk().sync(&file)?;
            }
            self.has_reserved = false;
        }
        Ok(())
    }
}

/// Takes what is wanted, or else what is needed. Returns where that ends.
fn reserve_in(file: &File, space: &Reservation) -> Result<u32> {
    let reserve = |end: u32| (file.reserve(space.needed.start.into()..end.into())).map(|()| end);
    reserve(space.wanted_end).or_else(|_| reserve(space.needed.end))
}
