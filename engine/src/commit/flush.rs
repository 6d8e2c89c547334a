//! Syncs the segments of several logs at once.

use std::sync::Arc;

use crate::disk::{Access, File};
use crate::error::Result;
use crate::ids::Offset;
use crate::log::{LogCore, Shared};
use crate::segment::Peak;
use crate::state::{Point, StateFile};

/// A log, and whether all that it held when the flush began is now synced and durable. After an
/// error it is offline, unless the process was merely out of descriptors.
pub(super) type Flushed = (Arc<LogCore>, Result<()>);

/// Three steps: [`begin`](Self::begin), [`sync`](Self::sync), [`finish`](Self::finish). Appends go
/// on meanwhile, and get no credit from this flush.
pub(super) struct Flush {
    parts: Vec<(Arc<LogCore>, Result<Extent>)>,
}

/// What one log has written and not synced.
struct Extent {
    generation: u64,
    end: Point,
    peak: Option<Peak>,
    /// The segments that have new bytes.
    segments: Vec<Offset>,
    has_new_file: bool,
}

impl Extent {
    fn write_out(shared: &Shared, log: &Arc<LogCore>) -> Result<Self> {
        let mut writer = log.writer.lock();
        log.write_out(shared, &mut writer)?;
        let state = log.state();
        let (from, end) = (state.synced, state.written);
        let touched = state
            .record
            .segments()
            .rev()
            .take_while(|segment| segment.base >= from.segment);
        let grown =
            touched.filter(|segment| (segment.base, segment.len) != (from.segment, from.position));
        Ok(Self {
            generation: state.record.generation,
            end,
            peak: state.record.active.peak,
            segments: grown.map(|segment| segment.base).collect(),
            has_new_file: end.segment != from.segment,
        })
    }

    fn file_count(&self) -> usize {
        self.segments.len() + usize::from(self.has_new_file)
    }

    fn open<'a>(
        &'a self,
        shared: &'a Shared,
        log: &'a LogCore,
    ) -> impl Iterator<Item = Result<File>> {
        let open = |&base| shared.files.file(log.segment(self.generation, base));
        let segments = self.segments.iter().map(open);
        let dir = self.has_new_file.then_some(&log.dir).into_iter();
        segments.chain(dir.map(|dir| shared.files.open(dir, Access::Directory)))
    }
}

impl Flush {
    pub fn begin(shared: &Shared, logs: impl IntoIterator<Item = Arc<LogCore>>) -> Self {
        let write_out = |log| {
            let extent = Extent::write_out(shared, &log);
            (log, extent)
        };
        Self {
            parts: logs.into_iter().map(write_out).collect(),
        }
    }

    pub fn sync(&mut self, shared: &Shared) {
        let written = self
            .parts
            .iter()
            .filter_map(|(log, extent)| Some((log, extent.as_ref().ok()?)));
        let files = written.flat_map(|(log, extent)| extent.open(shared, log));
        let mut results = shared.disk.sync_each(files).into_iter();
        for (log, extent) in &mut self.parts {
            let count = extent.as_ref().map_or(0, Extent::file_count);
            for error in results.by_ref().take(count).filter_map(Result::err) {
                if !error.is_out_of_descriptors() {
                    log.fail(shared, &error);
                }
                *extent = Err(error);
            }
        }
    }

    /// Fails only if the state cannot be written.
    pub fn finish(self, shared: &Shared, state_file: &mut StateFile) -> Result<Vec<Flushed>> {
        let mut must_record = false;
        for (log, extent) in &self.parts {
            let Ok(extent) = extent else { continue };
            let mut state = log.state();
            state.synced = extent.end;
            state.synced_peak = extent.peak;
            if state.has_unvouched_boundary() {
                let snapshot = state.snapshot();
                drop(state);
                state_file.stage(&snapshot);
                must_record = true;
            }
        }
        if must_record {
            state_file.commit()?;
        }
        let credit = |(log, extent): (Arc<LogCore>, Result<Extent>)| {
            let result = extent.and_then(|extent| {
                log.change(shared, |state| {
                    state.credit(extent.end.offset);
                    state.check_online()
                })
            });
            (log, result)
        };
        Ok(self.parts.into_iter().map(credit).collect())
    }
}
