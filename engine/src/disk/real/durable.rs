//! Writes that are durable when they return.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::{Errno, pwrite, retry_on_intr};

use super::direct;
use super::file::open;
use super::ring::Ring;
use super::stopwatch::Stopwatch;
use crate::disk::seam::check_aligned;
use crate::disk::{BLOCK, DurableWriter, Route};

pub(super) struct DurableFile {
    file: File,
    is_direct: bool,
    ring: Option<Ring>,
    stopwatch: Stopwatch,
}

impl DurableFile {
    pub fn open(path: &Path, ring: Option<Ring>, stopwatch: Stopwatch) -> io::Result<Self> {
        // This makes every write durable. Some sandboxes refuse `RWF_DSYNC`, which does it for one.
        let flags = OFlags::RDWR | OFlags::DSYNC;
        let (file, is_direct) = match open(path, flags | OFlags::DIRECT) {
            Err(Errno::INVAL) => (open(path, flags)?, false),
            direct => (direct?, true),
        };
        Ok(Self {
            file,
            is_direct,
            ring,
            stopwatch,
        })
    }

    fn write(&mut self, blocks: &[u8], position: u64, route: Route) -> rustix::io::Result<usize> {
        // Through the page cache, the ring would only add a hand-over to a kernel worker.
        if route == Route::Ring
            && self.is_direct
            && let Some(ring) = &mut self.ring
            && let Some(result) = ring.write(self.file.as_fd(), blocks, position)
        {
            return result;
        }
        pwrite(&self.file, blocks, position)
    }
}

impl DurableWriter for DurableFile {
    fn write_at(&mut self, blocks: &[u8], position: u64, route: Route) -> io::Result<usize> {
        check_aligned(blocks, position)?;
        let stopwatch = self.stopwatch.clone();
        let mut result = stopwatch.time(|| retry_on_intr(|| self.write(blocks, position, route)));
        if self.is_direct && result == Err(Errno::INVAL) {
            direct::use_cache(&self.file)?;
            self.is_direct = false;
            tracing::warn!("O_DIRECT is refused, so durable writes go through the page cache");
            result = retry_on_intr(|| self.write(blocks, position, route));
        }
        // Whole blocks only, so that the rest of a short write is aligned too.
        Ok(result? / BLOCK * BLOCK)
    }

    fn is_direct(&self) -> bool {
        self.is_direct
    }
}
