//! Writes that are durable when they return.

use std::fs::File;
use std::io;

use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::{Errno, pwrite, retry_on_intr};

use super::direct;
use super::file::open;

use super::stopwatch::Stopwatch;
use crate::fs::seam::check_aligned;
use crate::fs::{BLOCK, DurableWriter};

pub(super) struct DurableFile {
    file: File,
    is_direct: bool,
    stopwatch: Stopwatch,
}

impl DurableFile {
    pub fn open(path: &Path, stopwatch: Stopwatch) -> io::Result<Self> {
        // This makes every write durable. Some sandboxes refuse `RWF_DSYNC`, which does it for one.
        let flags = OFlags::RDWR | OFlags::DSYNC;
        let (file, is_direct) = match open(path, flags | OFlags::DIRECT) {
            Err(Errno::INVAL) => (open(path, flags)?, false),
            direct => (direct?, true),
        };
        Ok(Self {
            file,
            is_direct,
            stopwatch,
        })
    }
}

impl DurableWriter for DurableFile {
    fn write_at(&mut self, blocks: &[u8], position: u64) -> io::Result<usize> {
        check_aligned(blocks, position)?;

        let mut result = self
            .stopwatch
            .time(|| retry_on_intr(|| pwrite(&self.file, blocks, position)));
        if self.is_direct && result == Err(Errno::INVAL) {
            direct::use_cache(&self.file)?;
            self.is_direct = false;
            tracing::warn!("O_DIRECT is refused, so durable writes go through the page cache");
            result = retry_on_intr(|| pwrite(&self.file, blocks, position));
        }
        // Whole blocks only, so that the rest of a short write is aligned too.
        Ok(result? / BLOCK * BLOCK)
    }

    fn is_direct(&self) -> bool {
        self.is_direct
    }
}
