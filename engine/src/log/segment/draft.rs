//! The files of a segment that compaction is writing. Kafka, too, removes any that it finds.

use std::path::{Path, PathBuf};

use super::Segment;
use super::names::{index_path, log_path, time_index_path};
use crate::error::Result;
use crate::fs::{Disk, File};
use crate::ids::Offset;

/// The drafts of a segment's log, index and time index, each with the name that it is to have.
pub(crate) fn drafts(dir: &Path, base: Offset) -> [(PathBuf, PathBuf); 3] {
    let paths = [log_path, index_path, time_index_path].map(|path| path(dir, base));
    paths.map(|path| (path.with_added_extension("cleaned"), path))
}

impl Segment {
    /// Writes the whole indexes of a new segment as drafts. Returns the files to sync.
    pub fn draft_indexes(&mut self, disk: &Disk, dir: &Path) -> Result<Vec<File>> {
        self.index_peak();
        let [_, (index, _), (time_index, _)] = drafts(dir, self.base);
        let files = [
            self.index.store(disk, &index, self.len)?,
            (self.time_index).store(disk, &time_index, self.base, Offset::MAX)?,
        ];
        Ok(files.into_iter().flatten().collect())
    }
}
