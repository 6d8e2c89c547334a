//! One contender's turn at one row: its folder and its bounds.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use strandline_engine::IoMode;
use tempfile::TempDir;

use crate::scratch;

/// Room for a journal, and for space reserved past a log's end.
const SLACK_BYTES: u64 = 512 << 20;

pub struct Trial {
    dir: TempDir,
    pub duration: Duration,
    /// Writing stops here, even if there is time left.
    pub max_bytes: u64,
    pub io: IoMode,
}

impl Trial {
    pub fn new(parent: &Path, duration: Duration, max_bytes: u64, io: IoMode) -> Result<Self> {
        // A small log reserves about as much space as it fills.
        scratch::require_free(parent, 2 * max_bytes + SLACK_BYTES)?;
        Ok(Self {
            dir: scratch::folder(parent)?,
            duration,
            max_bytes,
            io,
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// For a single log that is written in batches, on either side.
    pub fn segment_bytes(&self) -> u32 {
        (self.max_bytes / 4).min(256 << 20) as u32
    }

    pub fn goes_on(&self, started: Instant, bytes: u64) -> bool {
        bytes < self.max_bytes && started.elapsed() < self.duration
    }

    /// Waits for the file system, so that what comes next pays for no earlier write.
    pub fn settle(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.dir())?)?)
    }

    /// Removes the files, and settles.
    pub fn clean_up(self) -> Result<()> {
        let handle = File::open(self.dir())?;
        self.dir.close()?;
        Ok(rustix::fs::syncfs(handle)?)
    }
}
