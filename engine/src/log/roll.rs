//! Changes where and how appends land, between two of them.

use std::sync::Arc;

use super::core::LogCore;
use super::shared::Shared;
use super::writer::Writer;
use crate::config::LogConfig;
use crate::disk::Access;
use crate::error::{Error, Result};
use crate::segment::{index_path, log_path, time_index_path};

impl LogCore {
    /// Seals the active segment, unless it is empty. The next flush makes that durable.
    pub fn roll(self: &Arc<Self>, shared: &Shared) -> Result<()> {
        let mut writer = self.writer.lock();
        self.write_out(shared, &mut writer)?;
        let end = self.state().record.end();
        if end.position == 0 {
            return Ok(());
        }
        self.release_reservation(shared, &mut writer);
        let path = log_path(&self.dir, end.offset);
        shared.files.open(&path, Access::Create)?;
        *writer = Writer::default();
        self.change(shared, |state| {
            state.record.roll(end.offset);
            (state.written, state.changed) = (state.record.end(), true);
        });
        Ok(())
    }

    /// Rolls a segment that is about to be deleted. A full disk may refuse even an empty file, and
    /// then the segment's indexes make way, as they can be rebuilt.
    pub fn roll_to_delete(self: &Arc<Self>, shared: &Shared) -> Result<()> {
        match self.roll(shared) {
            Err(Error::NoSpace { .. }) if self.state().offline.is_none() => {}
            rolled => return rolled,
        }
        let state = self.state();
        let segment = self.segment(state.record.generation, state.record.active.base);
        drop(state);
        shared.files.forget(segment);
        for path in [index_path, time_index_path].map(|path| path(&self.dir, segment.base)) {
            shared.disk.remove_file(&path)?;
        }
        self.roll(shared)
    }

    /// Has later appends follow `config`. What is stored stays as it is.
    pub fn reconfigure(self: &Arc<Self>, shared: &Shared, config: LogConfig) {
        let mut writer = self.writer.lock();
        self.state().record.config = config;
        // The segment would be sealed with that space still reserved.
        if writer.reserved > config.segment_bytes && self.write_out(shared, &mut writer).is_ok() {
            self.release_reservation(shared, &mut writer);
        }
    }
}
