//! Rings for syncing, one for each thread that is syncing at the moment.

use std::io;

use parking_lot::Mutex;

use super::file::RealFile;
use super::ring::Ring;
use crate::disk::seam::SYNC_WIDTH;

/// The kernel runs this many at once on any machine.
const WORKERS_MIN: usize = 4;
/// Each ring holds a descriptor and locked memory, so a burst of threads must not leave many.
const IDLE_MAX: usize = 4;

pub(super) struct RingPool {
    idle: Mutex<Vec<Ring>>,
}

impl RingPool {
    pub fn new() -> io::Result<Self> {
        let mut ring = Ring::new(SYNC_WIDTH as u32)?;
        ring.probe()?;
        Ok(Self {
            idle: Mutex::new(vec![ring]),
        })
    }

    /// Gives results for the first of `files`: for up to [`SYNC_WIDTH`], unless the kernel is short
    /// of rings or refuses one. The others have not been touched.
    pub fn sync(&self, files: &[&RealFile]) -> Vec<io::Result<()>> {
        let idle = self.idle.lock().pop();
        let Some(mut ring) = idle.or_else(|| Ring::new_or_warn(SYNC_WIDTH as u32)) else {
            return Vec::new();
        };
        let wave = &files[..files.len().min(SYNC_WIDTH)];
        if wave.len() > WORKERS_MIN {
            ring.widen(wave.len() as u32);
        }
        let results = ring.sync(wave).collect();
        let mut idle = self.idle.lock();
        if !ring.is_retired() && idle.len() < IDLE_MAX {
            idle.push(ring);
        }
        results
    }
}
